"""The language of a page. English stands in the code and the templates, and zh.yaml has the Chinese for each string."""

LANGUAGES = ("auto", "en", "zh")
