"""The language of a page. English stands in the code and the templates, and zh.yaml has the Chinese for each string."""

import contextlib
import functools
import itertools
import re
import string
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from importlib import resources
from typing import Any

import yaml

from seqport.chinese import IDEOGRAPHS
from seqport.wording import counted

LANGUAGES = ("auto", "en", "zh")
NOUN = re.compile("[a-z ]{3,}")  # as a format: "{:row}" gives "1 row" or "1,200 rows"
_SAMPLE = 200  # texts, and characters of each
page_language = ContextVar("the language of the page that is being written", default="en")


class _Formatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        return counted(value, format_spec) if NOUN.fullmatch(format_spec) else format(value, format_spec)


def tr(english: str, /, *value: Any, **values: Any) -> str:
    """The string in the page's language, filled in as by str.format. It is plain text, which a template escapes."""
    text = catalogue().get(english, english) if page_language.get() == "zh" else english
    return _Formatter().format(text, *value, **values) if value or values else text


@functools.cache
def catalogue() -> dict[str, str]:
    return yaml.safe_load(resources.files("seqport.reports").joinpath("zh.yaml").read_text("utf-8"))


@contextlib.contextmanager
def written_in(language: str, texts: Iterable[str]) -> Iterator[None]:
    """For "auto", Chinese if most of the texts are. Outside this block, such as in a terminal, all is English."""
    if language == "auto":
        votes = [_is_chinese(text[:_SAMPLE]) for text in itertools.islice(filter(str.strip, texts), _SAMPLE)]
        language = "zh" if 2 * sum(votes) > len(votes) else "en"
    outer = page_language.set(language)
    try:
        yield
    finally:
        page_language.reset(outer)


def language_of(text: str) -> str | None:
    """Chinese and Japanese share characters but draw them differently, and a browser must be told which."""
    return "ja" if re.search("[ぁ-ヺ]", text) else "zh" if re.search("[一-鿿]", text) else None


def _is_chinese(text: str) -> bool:
    rest, characters = re.subn(f"[{IDEOGRAPHS}]", " ", text)
    return language_of(text) == "zh" and characters > len(re.findall(r"[^\W\d]+", rest))
