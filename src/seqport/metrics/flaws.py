"""What can be seen to be wrong with a summary, with no model and no reference."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from seqport.metrics.rouge import Tokenizer
from seqport.metrics.sentences import split_sentences, without_markers

LOOPS, COPIES, EMPTY, CUT = "loops", "copies", "empty", "cut"
_WORDING = {
    LOOPS: ("repeats itself", "repeat themselves"),
    COPIES: ("copies its source", "copy their source"),
    EMPTY: ("is empty", "are empty"),
    CUT: ("was cut off", "were cut off"),
}

_WORDS = Tokenizer(chinese_words=False, stem=False)
_RUN = 3  # words, or Chinese characters
_LOOPING = 0.2  # of a summary's runs. A name that comes twice stays below this.
_COPIED = 0.8  # of a summary's runs
# To pick out a sentence is to summarize. A copy takes this share of its source's runs, or so many of them.
_MOST_OF_A_SOURCE, _LONG_COPY = 0.6, 60
_DANGLING = re.compile(r"(?:[,，、]|\b(?:an?|the|and|or|but|of|because))\Z")


def flaws(summary: str, source: str, hit_limit: bool) -> list[str]:
    """Which of LOOPS, COPIES, EMPTY and CUT apply. Where `hit_limit` was not recorded, `breaks_off` can guess it."""
    if not (words := words_of(summary)):
        return [EMPTY]
    found = {
        LOOPS: loops(words),
        COPIES: repeats_most_of(words_of(source), words, _LONG_COPY),
        CUT: hit_limit,
    }
    return [flaw for flaw, applies in found.items() if applies]


def wording(flaw: str, count: int = 1) -> str:
    """What is said of so many summaries with this flaw."""
    return _WORDING[flaw][count != 1]


def described(counts: Counter[str]) -> Iterator[str]:
    """A phrase for each flaw that occurs, such as "2 are empty"."""
    return (f"{counts[flaw]:,} {wording(flaw, counts[flaw])}" for flaw in _WORDING if counts[flaw])


def words_of(text: str) -> list[str]:
    """As ROUGE counts them, so each Chinese character is one."""
    return _WORDS.tokenize(text)


def runs_of(words: list[str], size: int = _RUN) -> list[tuple[str, ...]]:
    return list(zip(*(words[start:] for start in range(size)), strict=False))


def repeated_share(words: list[str]) -> float:
    runs = runs_of(words)
    return (len(runs) - len(set(runs))) / max(1, len(runs))


def loops(words: list[str]) -> bool:
    return repeated_share(words) > _LOOPING


def repeats_most_of(source: list[str], words: list[str], or_so_many: float = math.inf) -> bool:
    own, theirs = (set(runs_of(side, min(_RUN, len(words)))) for side in (words, source))
    return len(own & theirs) >= max(_COPIED * len(own), min(_MOST_OF_A_SOURCE * len(theirs), or_so_many))


def breaks_off(summary: str) -> bool:
    """A title or a list's item needs no stop, so a missing one counts only after a sentence that has one."""
    if not summary:
        return False
    sentences = list(split_sentences(summary.splitlines()[-1]))
    return bool(_DANGLING.search(summary)) or (len(sentences) > 1 and summary[-1].isalnum())


# Signs that a summary strays from its source, above all numbers that the source does not have

_ONES = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_ONES += " seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_DIGITS = {word: value for value, word in enumerate(_ONES.split())}
_DIGITS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_DIGITS |= {character: value for value, character in enumerate("零一二三四五六七八九")}
_DIGITS |= {"〇": 0, "两": 2, "兩": 2, "廿": 20, "卅": 30}
_SCALES = {"十": 10, "百": 100, "千": 10**3, "万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8}
_SCALES |= {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
# These may also be units, so such a number has two values.
_SUFFIXES = {"k": 10**3, "m": 10**6, "bn": 10**9, "b": 10**9}
_IMPLIED = {word: value for value, word in enumerate(_ORDINALS.split(), 1)} | {"both": 2, "twice": 2, "pair": 2}
_IMPLIED |= {"couple": 2, "俩": 2, "倆": 2, "仨": 3}
# The numerals of cheques and contracts. Some are also ordinary words, so only a run of them is read.
_FORMAL = str.maketrans("壹贰貳叁參肆伍陆陸柒捌玖拾佰仟", "一二二三三四五六六七八九十百千")
_FORMAL_RUN = re.compile(f"[{''.join(map(chr, _FORMAL))}零万萬亿億]{{2,}}")

_FIGURES = r"(?:\d{1,3}(?:,\d{3}){1,6}(?!\d)|\d{1,40})(?:\.\d{1,40})?"
_WORD = "|".join(word for word in (*_DIGITS, *_SCALES) if word.isascii())
_SCALE_WORD = "|".join(word for word in _SCALES if word.isascii())
_UNIT_WORD = "|".join(_ONES.split()[:10])
_TO_99 = rf"(?:(?:{'|'.join(_TENS.split())})[\ -](?:{_UNIT_WORD})|{_WORD})\b"
_NUMERALS = "".join(word for word in (*_DIGITS, *_SCALES) if not word.isascii())
_APIECE = "一[个個年月天次张張件人斤台套晚平]"  # 3千一个月 is 3,000 a month.
_NUMBER = re.compile(
    rf"""
      (?:{_FIGURES}\ ?[十百千万萬亿億]{{1,3}}){{1,4}} (?:\d{{1,4}}(?![\d.])|(?!{_APIECE})[{_NUMERALS}]{{1,8}})?
    | {_FIGURES} (?: [\ -]?(?:{_SCALE_WORD})\b | (?P<suffix>bn|[kmb])\b )?
    | \b(?P<century>nineteen|twenty)\ (?P<year>(?!(?:{_UNIT_WORD}|{_SCALE_WORD})\b){_TO_99})
    | \b(?: half\ a(?=\ (?:{_SCALE_WORD})\b) | {_TO_99} (?:\ and\ a\ half\b|\ point(?:\ (?:{_UNIT_WORD})\b){{1,6}})? )
      (?: [\ -](?:{_SCALE_WORD})\b (?:\ (?:and\ )?{_TO_99})? ){{0,6}}
    | (?![百千]分之)[{_NUMERALS}]{{1,24}} (?:[点點][零〇一二三四五六七八九]{{1,12}}(?![十刻分])[万萬亿億]?)?
      (?P<tenths>[块塊米][一二三四五六七八九](?![{_NUMERALS}]))?
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_PART = re.compile(rf"{_FIGURES}|(?:{_WORD})\b|[{_NUMERALS}]", re.ASCII)
_POINT = re.compile("[点點块塊米]| point ")
# A lone Chinese numeral is more often part of a word, as in 一般 and 十分, unless it counts something.
_COUNTED = re.compile("[个個名人位年月日天次倍家项項种種条條类類岁歲元件只台起场場例]")
_SAYINGS = ("one", "一", "万一", "千万", "一一", "百", "千", "万")


def missing_numbers(summary: str, source: str) -> list[str]:
    """The summary's numbers, as it spells them, whose value is nowhere in the source."""
    source = _plain(without_markers(source, in_series_only=True))  # A line may also begin with a date.
    known = {value for number in _NUMBER.finditer(source) for value in (*_values(number), *_parts(number))}
    known |= {Decimal(_IMPLIED[word]) for word in re.findall("[a-z]+|[俩倆仨]", source.lower()) if word in _IMPLIED}
    stated = filter(_is_surely_a_number, _NUMBER.finditer(_plain(without_markers(summary))))
    return list(dict.fromkeys(number[0] for number in stated if known.isdisjoint(_values(number))))


def _plain(text: str) -> str:
    """Full-width figures become ASCII's. A Chinese comma must not, or "1，000" would be one number."""
    text = _FORMAL_RUN.sub(lambda run: run[0].translate(_FORMAL), text)
    return unicodedata.normalize("NFKC", text.replace("，", " "))


def _is_surely_a_number(number: re.Match[str]) -> bool:
    if number[0].lower() in _SAYINGS:
        return False
    return number[0].isascii() or len(number[0]) > 1 or bool(_COUNTED.match(number.string, number.end()))


def _parts(number: re.Match[str]) -> Iterator[Decimal]:
    """The 3 of "3 million" also stands behind the 3 of "3 to 4 million"."""
    return (_value([part]) for part in _PART.findall(number[0].lower())[:1])


def _values(number: re.Match[str]) -> list[Decimal]:
    if number["year"]:
        return [100 * _DIGITS[number["century"].lower()] + _value(_PART.findall(number["year"].lower()))]
    spelling = number[0].lower().replace("half a", "0.5").replace("and a half", "0.5")
    whole, decimals = [*_POINT.split(spelling), ""][:2]
    parts, after_point = _PART.findall(whole), _PART.findall(decimals)
    if not whole.isascii():
        is_digit_by_digit = all(_DIGITS.get(part, 10) < 10 for part in parts)  # as a year is written
        parts = [_spelt_out(parts)] if is_digit_by_digit else _with_unspoken_scale(parts)
    value = _value(parts)
    if after_point:
        value = _value([f"{value:.0f}.{_spelt_out(after_point)}", *filter(_SCALES.__contains__, after_point)])
    if number["tenths"]:  # 三块五 is 3.5 yuan, but 三块五花肉 is three pieces of pork.
        return [value, _value(parts)]
    return [value, value * _SUFFIXES[number["suffix"].lower()]] if number["suffix"] else [value]


def _with_unspoken_scale(parts: list[str]) -> list[str]:
    """A last digit straight after a scale counts in the next lower one: 一万五 is 15,000, and 10,005 is 一万零五."""
    if len(parts) < 2 or parts[-2] not in _SCALES or parts[-1] in _SCALES or len(parts[-1]) > 1:
        return parts
    return [*parts[:-1], str(_value(parts[-1:]) * _SCALES[parts[-2]] / 10)]


def _spelt_out(parts: list[str]) -> str:
    return "".join(str(_DIGITS[part]) for part in parts if part in _DIGITS)


def _value(parts: list[str]) -> Decimal:
    """A scale multiplies the smaller terms before it."""
    terms: list[Decimal] = []
    for part in parts:
        if part not in _SCALES:
            terms.append(Decimal(_DIGITS.get(part, part.replace(",", ""))))
            continue
        factor = terms.pop() if terms else Decimal(1)
        while terms and terms[-1] < _SCALES[part]:
            factor += terms.pop()
        terms.append((factor or 1) * Decimal(_SCALES[part]))
    return sum(terms, Decimal(0))


@dataclass(frozen=True)
class Checks:
    missing_numbers: list[str]
    new_share: float  # of its pairs of words, or of Chinese characters, that the source lacks
    repeated_share: float  # of its runs of three that it has had before


def check(summary: str, source: str) -> Checks:
    words = words_of(summary)
    pairs, known = runs_of(words, 2), set(runs_of(words_of(source), 2))
    new_share = sum(pair not in known for pair in pairs) / max(1, len(pairs))
    return Checks(missing_numbers(summary, source), new_share, repeated_share(words))
