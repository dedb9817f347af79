"""The phrases and tables that messages and reports share."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(items: Sequence[object], most: int = 10) -> str:
    """Such as "3, 7, 12 and 40 more"."""
    shown = ", ".join(map(str, items[:most]))
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def printable(text: str) -> str:
    """With the characters that would steer a terminal, or start a line, spelt out. Line feeds and tabs stay."""
    return CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell + " " * (width - width_of(cell)) for cell, width in zip(row, widths, strict=True))
        yield "   ".join(cells).rstrip()


def width_of(text: str) -> int:
    """A Chinese character fills two cells of a terminal."""
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def wrapped(line: str, most: int) -> Iterator[str]:
    """textwrap counts characters, and would let Chinese run to twice the width."""
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    while width_of(line[: most + 1]) > most:
        end = next(end for end in range(most, 0, -1) if width_of(line[:end]) <= most)
        space = line.rfind(" ", most // 2, end + 1)
        end = end if space < 0 else space
        yield line[:end].rstrip()
        line = indent + line[end:].lstrip()
    yield line
