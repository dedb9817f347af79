from html.parser import HTMLParser


class Page(HTMLParser):
    """Markup as a browser's parser sees it."""

    def __init__(self, markup):
        super().__init__()
        self.elements, self._texts = [], []
        self.feed(markup)
        self.text = " ".join(self._texts)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.lasttag != "style" and data.strip():
            self._texts.append(data.strip())

    def lines(self):
        return [
            [tuple(map(float, point.split(","))) for point in attributes["points"].split()]
            for name, attributes in self.elements
            if name == "polyline"
        ]
