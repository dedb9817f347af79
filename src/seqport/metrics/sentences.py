"""The one sentence splitter. It needs no download, and no word on the language.

sentencex knows each language's abbreviations, so it is asked about each full stop. It is not given whole texts: it
splits after a list's "1.", never within a quotation, and loses its way among straight quotation marks.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import islice

SPLITTER = "rules+sentencex"  # in signatures

# The stops of Chinese, Japanese, Devanagari, Arabic, Urdu, Armenian, Ethiopic, Burmese and Khmer.
_SURE_STOPS = "。｡！？।॥؟۔։።။។"
_CLOSERS = "\"'”’»)\\]）」』】》"
_STOP = re.compile(rf"(?P<stop>[.!?{_SURE_STOPS}]+)(?P<closers>[{_CLOSERS}]*)")
_HAN = re.compile("[\u3400-\u9fff]")
_LONGEST_WORD = 24
_WORD_BEFORE = re.compile(r"[\w.'’]*\Z")
_WORD_AFTER = re.compile(rf"\s+[\"'“‘«(\[]*(\w{{0,{_LONGEST_WORD}}})")
_LONGEST_SHORT_FORM = 4  # letters, as in "GmbH."
# sentencex takes these for abbreviations. Unless a number follows, they are far more often words.
_ALSO_WORDS = {"no", "me", "may", "miss", "art", "ill", "ok", "fed", "ore", "con", "id"}

# Common words that tell a language from the others here.
_COMMON_WORDS = {
    "en": "the and of is was to that with for it",
    "de": "der das und ist nicht für mit ein eine auf",
    "es": "el los las y es por una del pero",
    "fr": "le les et est une pour dans du des",
    "it": "il gli è che della di non sono",
    "nl": "het een niet voor zijn ook",
    "pl": "się nie jest że oraz",
    "pt": "não uma são foi com em",
    "ru": "и в на не что это с",
}
_LANGUAGE_OF = {word: language for language, words in _COMMON_WORDS.items() for word in words.split()}
_ENOUGH_TO_TELL = 2000  # characters

_LABEL = r"\d{1,3}(?:\.\d{1,2}){0,3}|[一二三四五六七八九十]{1,3}|(?i:[ivx]{1,5})|[^\W\d_\u3400-\u9fff]"
_MARKER = re.compile(
    rf"""
    (?: (?P<opens_line>(?:^|<n>)[ \t]*(?:[-*•+#>]{{1,6}}[ \t]*){{0,2}})
      | (?<=[.!?;])[ ] | (?<=[{_SURE_STOPS}；：，])[ ]? | (?<=:)[ ](?=\(?[1a]) | [ ](?=\(\w\)) | (?<=,)[ ](?=\w\)) )
    (?P<marker> [(（\[](?P<bracketed>{_LABEL})[)）\]]
      | (?P<label>{_LABEL}) (?: [.)](?=[ \t*\u3040-\u9fff]|\Z) | [）．、](?!\d) )
      | (?P<circled>[①-⒛❶-❿]) )
    """,
    re.VERBOSE | re.MULTILINE,
)


def split_sentences(text: str) -> Iterator[str]:
    """The sentences of a text, in order. A line break or Pegasus's `<n>` always ends one, and a list's marker never."""
    text = text.replace("<n>", "\n")
    language = _language_of(text)
    for line, bare in zip(text.splitlines(), without_markers(text).splitlines(), strict=True):
        start = 0
        for stop in _STOP.finditer(bare):
            if _ends_sentence(stop, start, language):
                yield line[start : stop.end()].strip()
                start = stop.end()
        if rest := line[start:].strip():
            yield rest


def statement_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each sentence lies, without the marker of a list that it begins with."""
    bare, end = without_markers(text), 0
    for sentence in split_sentences(text):
        end = text.index(sentence, end) + len(sentence)
        yield end - len(bare[end - len(sentence) : end].lstrip()), end


def lead_sentences(text: str, count: int) -> str:
    """The first sentences of a text, one a line: the baseline that a summarizer should beat."""
    return "\n".join(islice(split_sentences(text), count))


def without_markers(text: str, in_series_only: bool = False) -> str:
    """With spaces in place of the markers of its lists, such as "1.", "(b)", "三、" and "④"."""
    found = list(_MARKER.finditer(text))
    ranks = set(map(_rank, found))
    characters = list(text)
    for each in found:
        # A number within a line may be a quantity, and a capital an initial, unless the list goes on.
        is_in_series = not ranks.isdisjoint((_rank(each) - 1, _rank(each) + 1))
        may_be_initial = re.fullmatch(r"\w\.", each["marker"]) and each["marker"].isupper()
        opens_line = each["opens_line"] is not None and each.end() < len(text)
        may_stand_alone = opens_line and not in_series_only
        is_marker = (opens_line and is_in_series) if may_be_initial else (is_in_series or may_stand_alone)
        if each["circled"] or is_marker:
            characters[slice(*each.span("marker"))] = " " * len(each["marker"])
    return "".join(characters)


def _rank(marker: re.Match[str]) -> float:
    """One higher for each item of a list. Letters count by their place in Unicode."""
    label = (marker["bracketed"] or marker["label"] or marker["circled"]).rpartition(".")[2]
    return int(label) if label.isdecimal() else unicodedata.numeric(label[-1], 1000 + ord(label[-1]))


def _language_of(text: str) -> str:
    votes = Counter(filter(None, map(_LANGUAGE_OF.get, text[:_ENOUGH_TO_TELL].lower().split())))
    return max(_COMMON_WORDS, key=votes.__getitem__)


def _ends_sentence(stop: re.Match[str], start: int, language: str) -> bool:
    line = stop.string
    if stop["stop"].strip(".!?"):
        return True
    if not (after := _WORD_AFTER.match(line, stop.end())):
        # Chinese typed with ASCII stops has no space after them.
        return bool(_HAN.match(line, stop.end())) and not line[stop.start() - 1].isdigit()
    word, following = _WORD_BEFORE.findall(line, max(start, stop.start() - _LONGEST_WORD), stop.start())[0], after[1]
    if stop[0] != "." or not word:
        return True
    has_capitals = line[start : start + _LONGEST_WORD].lstrip()[:1].isupper()
    if has_capitals and following.islower() and word.isalpha() and len(word) <= _LONGEST_SHORT_FORM:
        return False
    if language == "en" and (word.lower() in _ALSO_WORDS or (len(word) == 1 and word.islower())):
        return not following.isdigit()
    import sentencex

    return len(sentencex.segment(language, f"{word}. {following or 'The'}")) > 1
