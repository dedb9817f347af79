"""Documents as other programs write them."""

import io
import json
from email.message import EmailMessage

import docx
from PIL import Image
from reportlab.lib.pdfencrypt import StandardEncryption
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import PageBreak, Paragraph, SimpleDocTemplate

SCAN, STAMPED = object(), ("Scanned with an app",)


def typeset(*pages, font="Helvetica"):
    """A PDF whose paragraphs the library wraps. Each page is a list of them."""
    pdfmetrics.registerFont(UnicodeCIDFont("STSong-Light"))
    style = ParagraphStyle("body", fontName=font, wordWrap="CJK" if "Song" in font else None)
    story = [part for page in pages for part in (*(Paragraph(text, style) for text in page), PageBreak())]
    SimpleDocTemplate(file := io.BytesIO()).build(story)
    return file.getvalue()


def drawn(*pages, passwords=None):
    """A PDF with these lines on each page."""
    canvas = Canvas(file := io.BytesIO(), encrypt=passwords and StandardEncryption(*passwords))
    for lines in pages:
        if lines in (SCAN, STAMPED):
            canvas.drawImage(ImageReader(Image.new("L", (8, 8))), 0, 0, 590, 840)
        for number, line in enumerate([] if lines is SCAN else lines):
            canvas.drawString(50, 780 - 14 * number, line)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def word(*paragraphs, edit=lambda document: None):
    document = docx.Document()
    for text in paragraphs:
        document.add_paragraph(text)
    edit(document)
    document.save(file := io.BytesIO())
    return file.getvalue()


def web_page(*paragraphs, head=""):
    article = "".join(f"<p>{text}</p>" for text in paragraphs)
    return (
        f"<!DOCTYPE html><html><head>{head}<script>track()</script></head><body>"
        f'<nav><a href="/">Front page</a> <a href="/sport">Sport</a></nav><article>{article}</article>'
        '<div id="comments"><p>First comment of a reader!</p></div><footer>All rights kept.</footer></body></html>'
    )


def mail(subject, text, html=None, **options):
    message = EmailMessage()
    message["From"], message["Subject"] = "desk@example.org", subject
    message.set_content(text, **options)
    if html:
        message.add_alternative(html, subtype="html")
    message.add_attachment("Words of an attachment.", filename="note.txt")
    return message.as_bytes()


def subtitles(*cues, kind="vtt"):
    """A cue every ten seconds."""
    point, blocks = ("." if kind == "vtt" else ","), ["WEBVTT"] * (kind == "vtt")
    for number, cue in enumerate(cues):
        tens = "00:{:02}:{}".format(*divmod(number, 6))
        blocks.append(f"{number + 1}\n{tens}0{point}000 --> {tens}9{point}500\n{cue}")
    return "\n\n".join(blocks) + "\n"


def one_of_each(first, second):
    """Files that read as these two sentences, by their names."""
    segments = [
        {"id": n, "start": 10.0 * n, "end": 10.0 * n + 9, "text": f" {x}"} for n, x in enumerate((first, second))
    ]
    contents = {
        "a.pdf": typeset([first], [second]),
        "a.docx": word(first, second),
        "a.html": web_page(first, second),
        "a.vtt": subtitles(first, second),
        "a.srt": subtitles(first, second, kind="srt"),
        "a.json": json.dumps({"text": f" {first} {second}", "segments": segments, "language": "en"}),
        "a.eml": mail(first, second, f"<p>{second}</p>", cte="base64"),
    }
    return {name: content if isinstance(content, bytes) else content.encode() for name, content in contents.items()}
