"""Sentence splitting by fixed rules.

nltk's splitter needs a download, differs with the data installed, and knows no Chinese stops.
"""

import re
from collections.abc import Iterator
from itertools import islice

# The stops of Chinese, Japanese, Devanagari, Arabic, Urdu, Armenian, Ethiopic, Burmese and Khmer.
_SURE_STOPS = "。｡！？।॥؟۔։።။។"
_CLOSERS = "\"'”’»)\\]）」』】》"
_STOP = re.compile(rf"(?P<stop>[.!?{_SURE_STOPS}]+)[{_CLOSERS}]*")
_HAN = re.compile("[\u3400-\u9fff]")

# Only words that rarely end a sentence: "etc." and "Inc." often do.
_ABBREVIATION = re.compile(
    r"""(?<![\w'’.])(?:
        [A-Z]                                  # an initial
      | (?:[A-Za-z]\.)+[A-Za-z]                # e.g., U.S., p.m.
      | (?i:mrs?|dr|prof|st|mt|sr|jr|vs|cf|al|approx|capt|sgt|lt|gov|sen|ph\.d)
      | Ms|Gen|Col|Rep|Rev
    )$""",
    re.VERBOSE,
)
_ABBREVIATION_BEFORE_NUMBER = re.compile(
    r"\b(?:no|fig|eq|sec|vol|pp?|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)$", re.IGNORECASE
)
_NUMBER = re.compile(r"\s+\d")
_LONGEST_ABBREVIATION = 12


def split_sentences(text: str) -> Iterator[str]:
    """The sentences of a text, in order. A line break or Pegasus's `<n>` always ends one."""
    for line in text.replace("<n>", "\n").splitlines():
        start = 0
        for stop in _STOP.finditer(line):
            if _ends_sentence(stop):
                yield line[start : stop.end()].strip()
                start = stop.end()
        if rest := line[start:].strip():
            yield rest


def sentence_spans(text: str) -> Iterator[tuple[int, int]]:
    end = 0
    for sentence in split_sentences(text):
        start = text.index(sentence, end)
        end = start + len(sentence)
        yield start, end


def lead_sentences(text: str, count: int) -> str:
    """The first sentences of a text, one a line: the baseline that a summarizer should beat."""
    return "\n".join(islice(split_sentences(text), count))


def _ends_sentence(stop: re.Match[str]) -> bool:
    line = stop.string
    marks = stop["stop"]
    if marks.strip(".!?"):
        return True
    before = (max(stop.start() - _LONGEST_ABBREVIATION, 0), stop.start())
    following = line[stop.end() : stop.end() + 1]
    if not following.isspace():
        # Chinese typed with ASCII stops has no space after them. "1.引言" is a numbered heading.
        return bool(_HAN.match(following)) and not line[slice(*before)][-1:].isdigit()
    if marks != ".":
        return True
    if _NUMBER.match(line, stop.end()) and _ABBREVIATION_BEFORE_NUMBER.search(line, *before):
        return False
    return not _ABBREVIATION.search(line, *before)
