"""A cell of any format as the text that was typed into it, without the marks that toolkits put between sentences."""

import ast
import datetime
import json
import re
import unicodedata
import warnings
from typing import Any

from seqport.data.tables import is_blank

_STRING = r"""(?:"[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*')"""
_WRITTEN_LIST = re.compile(rf"\[\s*(?:{_STRING}[\s,]*)*\]")


def as_text(value: Any) -> str:
    """A list is a document's sentences. An object has no one reading as text, and counts as missing."""
    if isinstance(value, str):
        text = value.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "").strip()
        return unicodedata.normalize("NFC", text)  # macOS stores an accent apart from its letter.
    if is_blank(value) or isinstance(value, dict):
        return ""
    if isinstance(value, list | tuple):
        return " ".join(filter(None, map(as_text, value)))
    if isinstance(value, bytes):
        return as_text(value.decode(errors="surrogateescape"))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():  # One missing value makes a column of years floats.
        return str(int(value))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(value)


def as_list_of_texts(value: Any) -> list[str]:
    """A list's items, also when it was written out into a cell of a CSV file."""
    if isinstance(value, str) and _WRITTEN_LIST.fullmatch(value.strip()):
        value = _parse_list(value)
    return [text for text in map(as_text, value if isinstance(value, list | tuple) else [value]) if text]


def as_references(value: Any, lists: str | None) -> list[str]:
    """A list holds several references, unless `lists` says that it holds the sentences of one."""
    texts = list(map(as_lines, as_list_of_texts(value)))
    return ["\n".join(texts)] if texts and lists == "sentences" else texts


def _parse_list(written: str) -> list[str] | str:
    try:
        return json.loads(written)
    except ValueError:
        pass
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of unknown escapes.
            # One by one: NumPy writes no commas, and Python would join the strings.
            return [ast.literal_eval(string) for string in re.findall(_STRING, written)]
    except (SyntaxError, ValueError):
        return written


_WRAPPED = re.compile(r"<([sStT])>((?:(?!</?\1>).)*)</\1>\s*", re.DOTALL)  # pointer-generator, arXiv, OpenNMT
_BETWEEN = re.compile(r"<q>|\[X_SEP\]")  # PreSumm, UniLM and ProphetNet


def as_lines(text: str) -> str:
    """One sentence a line. HTML's <s> and <q> stay: they mark a part of a text, and <q> is closed."""
    if text.startswith("<") and not _WRAPPED.sub("", text):
        sentences = [sentence for _, sentence in _WRAPPED.findall(text)]
    elif ("<q>" in text and "</q>" not in text) or "[X_SEP]" in text:
        sentences = _BETWEEN.split(text)
    else:
        return text
    return "\n".join(filter(None, map(str.strip, sentences)))
