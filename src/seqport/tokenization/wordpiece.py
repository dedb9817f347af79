"""BERT's way of cutting text into words, and a readable way of joining its pieces again."""

import re
import string
import unicodedata

from seqport.chinese import IDEOGRAPHS

CONTINUATION = "##"

_IDEOGRAPH = re.compile(f"[{IDEOGRAPHS}]")
_SPACES_MADE_BY_JOINING = re.compile(
    r"""
      \ (?=[-+/=,.!?;:%)\]}”’…·])              # before a mark that closes or connects
    | (?<=[-+/=(\[{“‘…·])\                     # after one that opens or connects
    """,
    re.VERBOSE,
)
_SPLIT_DECIMAL = re.compile(r"(?<=\d\.) (?=\d)")
_SPLIT_CONTRACTION = re.compile(r" ?(['’]) (?=(?:s|t|m|d|re|ve|ll)\b)")


def basic_words(text: str, *, strip_accents: bool) -> list[str]:
    """Split at white space, and around each ideograph and punctuation mark."""
    text = _IDEOGRAPH.sub(r" \g<0> ", "".join(filter(_is_visible, text)))
    if strip_accents:
        text = "".join(c for c in unicodedata.normalize("NFD", text) if unicodedata.category(c) != "Mn")
    return "".join(f" {c} " if _is_punctuation(c) else c for c in text).split()


def close_up_punctuation(text: str) -> str:
    """The vocabulary records no spaces, so guess the usual ones: `( 6 . 5 % )` becomes `(6.5%)`."""
    text = _SPLIT_CONTRACTION.sub(r"\1", text)
    return _SPLIT_DECIMAL.sub("", _SPACES_MADE_BY_JOINING.sub("", text))


def _is_visible(character: str) -> bool:
    return character in "\t\n\r" or (character != "\ufffd" and unicodedata.category(character)[0] != "C")


def _is_punctuation(character: str) -> bool:
    return character in string.punctuation or unicodedata.category(character)[0] == "P"
