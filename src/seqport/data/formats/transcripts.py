"""Subtitles, and the JSON of transcription tools, as one line for each speaker's turn."""

import contextlib
import html
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from seqport.data.cells import turns_of
from seqport.data.columns import ColumnRequest
from seqport.data.examples import Piece
from seqport.data.formats.records import values_in
from seqport.data.sources import Source
from seqport.errors import UsageError
from seqport.wording import counted

_VOICE = re.compile(r"<v(?:\.[\w.-]+)?\s+([^>]+)>")
# WebVTT's tags and the times of single words, and the formatting of SRT and of ASS.
_TAG = re.compile(r"</?(?:[bciuv]|font|lang|ruby|rt)\b[^<>]*>|<[\d:.]+>|\{\\[^{}]*\}", re.IGNORECASE)
_NAMED = re.compile(r"(?:- ?|>> ?)?((?:\w[\w.'’-]*,? ){0,5}?\w[\w.'’-]*(?: ?[(（][^()（）]{1,30}[)）])?)(?:: |：)")
_NEW_TURN = re.compile(r"- ?(?=\D)|>> ?")
_TIMES = re.compile(r"\s*[\d:.,]+\s*-->")
_ROLLING_SHARE = 0.25  # of the cues must repeat something
_ROLLING_GAP = 1  # second. The same words after a longer pause were said again.
_SEGMENT_LISTS = ("segments", "chunks", "transcription")  # Whisper, transformers' pipeline and whisper.cpp
_EXAMINED_SEGMENTS = 5
_CLOCK = re.compile(r"(?:\d+:){0,2}\d+(?:[.,]\d+)?")


class _Line(NamedTuple):
    speaker: str  # empty if none is named
    words: str


class _Cue(NamedTuple):
    start: float
    end: float
    lines: list[_Line]


def read_subtitles(source: Source, encoding: str | None) -> Iterator[Piece]:
    import webvtt

    lines = source.text(encoding).strip().split("\n")
    is_vtt = lines[0].startswith("WEBVTT")
    captions = webvtt.from_buffer(
        lines if is_vtt else map(str.strip, lines), format="vtt" if is_vtt else "srt"
    ).captions
    # The library passes over a cue that it cannot parse.
    timed = sum(bool(_TIMES.match(line) and below.strip()) for line, below in itertools.pairwise(lines))
    if lost := max(0, timed - len(captions)):
        example = "00:00:01.000 --> 00:00:04.000" if is_vtt else "00:00:01,000 --> 00:00:04,000, below a number"
        raise UsageError(f"{source.name} has {counted(lost, 'cue')} without sound times. Write them as {example}.")
    cues = [_Cue(_seconds(each.start), _seconds(each.end), list(_lines_of(each.raw_text))) for each in captions]
    plain = [(cue.start, line) for cue in cues for line in cue.lines]
    # In captions that do not roll, a cue that begins as the last one did was really said.
    once = list(_without_repeats(cues))
    changed = sum((Counter(plain) - Counter(once)).values())
    return _as_turns(once if changed >= _ROLLING_SHARE * len(captions) else plain)


def _without_repeats(cues: Iterable[_Cue]) -> Iterator[tuple[float, _Line]]:
    """Automatic captions roll: each cue shows the end of the last one again, and then adds to it."""
    shown: list[_Line] = []
    shown_until = 0.0
    for start, end, lines in cues:
        repeated = shown if start - shown_until <= _ROLLING_GAP else []
        for first in range(len(repeated)):
            if (rest := _beyond(repeated[first:], lines)) is not None:
                break
        else:
            rest = lines
        yield from ((start, line) for line in rest if line.words)
        shown, shown_until = lines or shown, end


def _beyond(old: list[_Line], new: list[_Line]) -> list[_Line] | None:
    """What follows the old lines in the new ones, or None if those begin otherwise. The last may have grown."""
    count = len(old)
    if len(new) < count or new[: count - 1] != old[:-1] or new[count - 1].speaker != old[-1].speaker:
        return None
    grown, words = new[count - 1], old[-1].words
    ends_a_word = not grown.words[len(words) :][:1].strip() or (not words.isascii() and len(words) > 2)
    if not (grown.words.startswith(words) and ends_a_word):
        return None
    return [grown._replace(words=grown.words[len(words) :].strip()), *new[count:]]


def _lines_of(cue: str) -> Iterator[_Line]:
    first, *voiced = _VOICE.split(cue)
    for speaker, text in [("", first), *zip(voiced[::2], voiced[1::2], strict=True)]:
        for line in filter(None, (" ".join(html.unescape(_TAG.sub("", x)).split()) for x in text.split("\n"))):
            named = None if speaker else _NAMED.match(line)
            if named and named.end() < len(line) and not named[1].islower():
                yield _Line(named[1], line[named.end() :])
            else:
                yield _Line(html.unescape(speaker).strip(), line)


def _as_turns(lines: Iterable[tuple[float | None, _Line]]) -> Iterator[Piece]:
    """A sentence may run over several cues, so those of one speaker share a line."""
    current = ""
    for time, (speaker, words) in lines:
        if speaker and speaker != current:
            yield Piece(f"{(current := speaker)}: {words}", time)
        elif mark := _NEW_TURN.match(words):
            current = ""
            yield Piece(words[mark.end() :], time)
        else:
            current = "" if _NAMED.match(words) else current  # It may be a name after all, such as "jdoe:".
            yield Piece(words, time, begins_line=False)


def segments_in(source: Source, encoding: str | None, request: ColumnRequest) -> Iterator[Mapping[str, Any]] | None:
    """None unless the file is a transcript: timed texts, with no summaries beside them."""
    # Whoever reads a broken file as a table reports what is wrong, unless it is plainly a transcript.
    is_plainly_one = re.search(rb'"segments"\s*:\s*\[', source.first_bytes(1 << 16))
    with contextlib.suppress(*[] if is_plainly_one else [UsageError]):
        head = list(itertools.islice(values_in(source, source.encoding(encoding)), _EXAMINED_SEGMENTS))
        if b"[" in source.first_bytes(4096).partition(b"{")[0]:
            return values_in(source, source.encoding(encoding)) if _are_segments(head, request) else None
        if len(head) == 1 and isinstance(head[0], dict) and not request.summaries_among([*head[0].keys() - {"title"}]):
            lists = (head[0][name] for name in _SEGMENT_LISTS if isinstance(head[0].get(name), list))
            return next((iter(each) for each in lists if _are_segments(each[:_EXAMINED_SEGMENTS], request)), None)
    return None


def read_segments(source: Source, encoding: str | None) -> Iterator[Piece]:
    segments = segments_in(source, encoding, ColumnRequest()) or ()
    spoken = ((_start_of(each), turn) for each in segments for turn in turns_of([each]))
    return _as_turns((time, _Line(turn.speaker, " ".join(turn.words.split()))) for time, turn in spoken)


def _are_segments(items: list[Any], request: ColumnRequest) -> bool:
    first = next(filter(_is_segment, items), None)
    return first is not None and not request.summaries_among(list(first))


def _is_segment(item: Any) -> bool:
    has_an_end = isinstance(item, dict) and item.keys() & {"end", "end_time", "duration", "timestamp", "timestamps"}
    return bool(has_an_end and isinstance(item.get("text"), str) and _CLOCK.fullmatch(str(_start_as_written(item))))


def _start_as_written(segment: Mapping[str, Any]) -> Any:
    match segment:
        case {"start": start} | {"start_time": start} | {"timestamp": [start, _]} | {"timestamps": {"from": start}}:
            return start
    return None


def _start_of(segment: Mapping[str, Any]) -> float | None:
    start = str(_start_as_written(segment))
    return _seconds(start) if _CLOCK.fullmatch(start) else None


def _seconds(clock: str) -> float:
    fields = reversed(clock.replace(",", ".").split(":"))
    return round(sum(float(field) * 60**power for power, field in enumerate(fields)), 3)
