"""What counts as Chinese, where its spaces do not belong, and how it splits into words."""

import functools
import itertools
import re
import warnings
from collections.abc import Sequence
from typing import Any

# Character classes for regular expressions. The ideographs are those that BERT's tokenizer isolates.
IDEOGRAPHS = "\u4e00-\u9fff\u3400-\u4dbf\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f"
_WIDE_PUNCTUATION = "\u3001-\u303f\uff01-\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff65"
# Korean borrows ideographs, but writes spaces between words.
_HANGUL = "\uac00-\ud7a3"

CHINESE_CHARACTER = re.compile(f"[{IDEOGRAPHS}{_WIDE_PUNCTUATION}]")
_STRAY_SPACES = re.compile(
    f"(?<={CHINESE_CHARACTER.pattern}) +(?![ {_HANGUL}])|(?<![ {_HANGUL}]) +(?={CHINESE_CHARACTER.pattern})"
)


def remove_stray_spaces(text: str) -> str:
    """Drop the spaces that touch Chinese: `北 京 New York` becomes `北京New York`."""
    return _STRAY_SPACES.sub("", text)


def space_between(first: str, second: str) -> str:
    """What joins two lines of one paragraph."""
    return "" if CHINESE_CHARACTER.search(first[-1:] + second[:1]) else " "


def joined_lines(lines: Sequence[str]) -> str:
    return lines[0] + "".join(space_between(*pair) + pair[1] for pair in itertools.pairwise(lines))


def segment(text: str) -> list[str]:
    """The words of jieba's default dictionary. Characters that form no known word stay single."""
    return _segmenter().lcut(text, HMM=False)


@functools.cache
def _segmenter() -> Any:
    """An instance of our own: a word that the program adds to jieba's global one must move no id or score."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # jieba imports pkg_resources and has stale escapes
        import jieba

    segmenter = jieba.Tokenizer()
    # `initialize` would log to stderr, and trust a cache that anyone can write in the temporary folder.
    segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
    segmenter.initialized = True
    return segmenter
