"""Ending a summary where a sentence ends, within a limit on its words or its sentences.

No stop is ever added, for only the model knows where a sentence may end. A row whose summary has no good ending in
time is searched again, more widely and only as far as the limit reaches. That asks nothing of a model but `generate`.
"""

import bisect
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from seqport.data.legibility import has_words
from seqport.generation import GenerationConfig
from seqport.metrics.flaws import breaks_off, runs_of, words_of
from seqport.metrics.length import Limit, length_of
from seqport.metrics.sentences import statement_spans
from seqport.metrics.terms import terms_of

# Chosen with t5-small on SciTLDR's validation rows and DeFacto's training rows.
_ENOUGH_USED = 0.7  # of the room. A summary that was shortened to less is worth a wider search.
_WIDER_SEARCHES = ((8, 1.0), (24, 2.0))  # Each is a number of candidates, and the penalty that keeps them apart.
_COST_OF_NEW_WORDING = 0.5
_LEAST_OF_A_TITLE = 0.4  # of the room, for a candidate of a wider search that has no stop

_NEXT = " Next"
_CLOSERS = "\"'”’»)\\]）」』】》*"
_STOPPED = re.compile(rf"[.!?。！？।؟][{_CLOSERS}]*\Z")
_LEADING_ON = "an?|the|and|or|but|of|to|with|from|by|for|at|into|as|than|that|which|because|its|their|is|are|was|were"
_DANGLING = re.compile(rf"(?:\s(?:{_LEADING_ON})|[,;:，、；：(（-])[\s.]*\Z")
_CLAUSE_END = re.compile(r"[,;:](?=\s)|[，、；：—]|\s(?=[-–(]|(?:and|but|which|who|while|because|after|when)\b)")

Texts = Callable[[np.ndarray], list[str]]
Search = Callable[[Sequence[int], int, dict[str, Any]], np.ndarray]  # for these rows, so many each, with these settings


class _Ending(NamedTuple):
    ids: np.ndarray  # from the start token on, without an end token
    text: str
    is_cut: bool = False
    is_all: bool = False  # that the model wanted to write


@dataclass(frozen=True)
class Endings:
    """It shortens the ids, so that metrics and files agree. A special token at the limit marks a row as cut."""

    config: GenerationConfig
    pad: int
    marks: Sequence[int]  # special tokens, which no text shows
    texts: Texts

    def whole_sentences(self, ids: np.ndarray) -> np.ndarray:
        """Without a last sentence that the limit on tokens has cut, unless it is the only one."""
        trimmed = ids.copy()
        for row in np.flatnonzero((ids[:, self.config.longest - 1 :] != self.pad).any(1)):
            if (ends := _sentence_ends(text := self._text(ids[row]))) and ends[-1] < len(text):
                trimmed[row, self._tokens_for(ids[row], ends[-1]) :] = self.pad
                trimmed[row, -1] = self._mark
        return trimmed

    def _text(self, ids: np.ndarray) -> str:
        return self.texts(ids[None])[0]

    def _tokens_for(self, ids: np.ndarray, characters: int) -> int:
        return bisect.bisect_left(range(len(ids)), characters, key=lambda length: len(self._text(ids[:length])))

    @property
    def _mark(self) -> int:
        return next((mark for mark in (*self.config.end_tokens, *self.marks) if mark != self.pad), self.pad)


@dataclass(frozen=True)
class Fitting(Endings):
    """The summaries of one batch, within a limit."""

    limit: Limit
    search: Search
    # It gives the settings for so many unlike candidates, if there are any.
    wider: Callable[[int, float], dict[str, Any] | None]
    sources: Sequence[np.ndarray]
    vocabulary: int

    def summaries(self, count: int) -> np.ndarray:
        rows, reach = range(len(self.sources)), self._reach(tokens_a_word=4)
        written = self.search(rows, count, {"max_length": reach}).reshape(len(rows), count, -1)
        own = [[self._whole(ids, reach) for ids in row] for row in written]
        kept = [[each for each in row if each and self._is_good(each)] for row in own]
        others = [[each for each in row if each and not self._is_good(each)] for row in own]
        wanting = [row for row in rows if len(kept[row]) < count]
        for width, penalty in _WIDER_SEARCHES:
            if wanting and (settings := self.wider(width, penalty)):
                reach = self._reach(tokens_a_word=2.5)
                found = self.search(wanting, width, settings | {"max_length": reach, "min_length": min(3, reach - 1)})
                for row, candidates in zip(wanting, found.reshape(len(wanting), width, -1), strict=True):
                    others[row] += self._on_the_subject([self._whole(ids, reach) for ids in candidates], row)
                wanting = [row for row in wanting if not (kept[row] or others[row])]
        chosen = []
        for row in rows:
            ranked = kept[row] + (self._ranked(others[row], row, written[row, 0]) if others[row] else [])
            ranked = ranked or [self._clause(ids) or self._anything(row) for ids in written[row]]
            chosen += (ranked * count)[:count]
        return self._as_rows(chosen)

    def _reach(self, tokens_a_word: float) -> int:
        """No search need go much further than the limit."""
        return min(self.config.longest, int(tokens_a_word * self.limit.words + 8 if self.limit.words else 1e9))

    def _is_good(self, ending: _Ending) -> bool:
        return ending.is_all or not self.limit.words or self.limit.used_by(ending.text) >= _ENOUGH_USED

    def _fits(self, text: str) -> bool:
        return has_words(text) and self.limit.admits(text)

    def _whole(self, ids: np.ndarray, reach: int) -> _Ending | None:
        """As many of its sentences as fit, if any does. A title that the model has ended needs no stop."""
        text, has_ended = self._text(ids), not (ids[reach - 1 :] != self.pad).any()
        if has_ended and self._fits(text) and not (breaks_off(text) or _DANGLING.search(text)):
            return _Ending(ids[: self._tokens_for(ids, len(text))], text, is_all=True)
        for end in reversed(_sentence_ends(text)):
            if self._fits(kept := text[:end]) and _STOPPED.search(kept) and not _DANGLING.search(kept):
                length = self._tokens_for(ids, end)
                if length < self.config.longest and self._text(ids[:length]) == kept:  # A token may reach past a stop.
                    return _Ending(ids[:length], kept)
        return None

    def _on_the_subject(self, endings: Sequence[_Ending | None], row: int) -> Iterator[_Ending]:
        """Beams that are kept far apart may wander off, and a chat model then greets or names itself."""
        known = set(terms_of(self._text(self.sources[row])))
        for ending in filter(None, endings):
            terms = set(terms_of(ending.text))
            is_substantial = _STOPPED.search(ending.text) or self.limit.used_by(ending.text) >= _LEAST_OF_A_TITLE
            if is_substantial and 2 * len(terms & known) >= len(terms):
                yield ending

    def _ranked(self, endings: Sequence[_Ending], row: int, first_choice: np.ndarray) -> list[_Ending]:
        """The best says most of what the model wrote first, uses its room, and keeps to the source's wording."""
        meant = terms_of(self._text(first_choice))
        room = self.limit.words or max(length_of(ending.text) for ending in endings)
        known = set(runs_of(words_of(self._text(self.sources[row]))))

        def merit(ending: _Ending) -> float:
            terms, runs = set(terms_of(ending.text)), runs_of(words_of(ending.text))
            said = len(terms.intersection(meant)) + len(terms.intersection(meant[: room * 2 // 3]))
            new = sum(run not in known for run in runs) / max(1, len(runs))
            return (said + length_of(ending.text)) / room - _COST_OF_NEW_WORDING * new

        return sorted({ending.text: ending for ending in endings}.values(), key=merit, reverse=True)

    def _clause(self, ids: np.ndarray) -> _Ending | None:
        """The longest start that fits: up to a clause's end, or failing that a word's."""
        text = self._text(ids)
        starts = list(self._starts(ids, text))
        clause_ends = {len(text[: found.start()].rstrip()) for found in _CLAUSE_END.finditer(text)}
        sound = [each for each in starts if text.startswith(each.text) and not _DANGLING.search(each.text)]
        words = [each for each in sound if not re.fullmatch(r"[A-Za-z\d]{2}", text[len(each.text) - 1 :][:2])]
        clauses = [
            each for each in words if len(each.text) in clause_ends and 3 * len(each.text) > len(starts[-1].text)
        ]
        return next((each[-1] for each in (clauses, words, starts) if each), None)

    def _starts(self, ids: np.ndarray, whole: str) -> Iterator[_Ending]:
        for length in range(2, min(self._tokens_for(ids, len(whole)), self.config.longest - 1) + 1):
            if not self.limit.admits(text := self._text(ids[:length])):
                return
            if has_words(text):
                yield _Ending(ids[:length], text, is_cut=True)

    def _anything(self, row: int) -> _Ending:
        """For a model that writes no word of its own accord. Its first token must then be one."""
        settings = {"max_length": self._reach(tokens_a_word=4), "begin_suppress_tokens": self._wordless}
        [ids] = self.search([row], 1, settings)
        return self._clause(ids) or _Ending(ids[:2] if self._fits(self._text(ids[:2])) else ids[:1], "", is_cut=True)

    @functools.cached_property
    def _wordless(self) -> list[int]:
        spellings = self.texts(np.arange(self.vocabulary)[:, None])
        return [token for token, text in enumerate(spellings) if not self._fits(text)]

    def _as_rows(self, endings: Sequence[_Ending]) -> np.ndarray:
        longest = self.config.longest
        width = max(longest if ending.is_cut else min(len(ending.ids) + 1, longest) for ending in endings)
        rows = np.full((len(endings), width), self.pad)
        for row, (ids, _, is_cut, _) in zip(rows, endings, strict=True):
            if is_cut or len(ids) + 1 < longest:
                row[-1 if is_cut else len(ids)] = self._mark
            row[: len(ids)] = ids
        return rows


def shortened(text: str, limit: Limit) -> tuple[str, bool]:
    """For a text that no search can mend: its sentences that fit or else, marked as cut, its words that do."""
    if limit.admits(text):
        return text, False
    starts = (text[:end] for end in reversed(_sentence_ends(text)))
    if whole := next((start for start in starts if limit.admits(start) and _STOPPED.search(start)), None):
        return whole, False
    ends = [found.end() for found in re.finditer(r"[!-~]+|\S", text)]
    fitting = ends[: max(1, bisect.bisect_left(ends, True, key=lambda end: not limit.admits(text[:end])))]
    sound = (text[:end] for end in reversed(fitting) if not _DANGLING.search(text[:end]))
    return next(sound, text[: fitting[-1]]), True


def _sentence_ends(text: str) -> list[int]:
    """Of those that are whole. The last one is whole if another could begin after it."""
    return [end for _, end in statement_spans(text + _NEXT)][:-1]
