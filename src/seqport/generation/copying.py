"""Greedy search that guesses ahead by copying from the source, and checks several guesses in one step.

With few rows, a CPU spends a step reading the weights, and more tokens cost little. Summaries repeat runs of their
source, so the guesses are often right. One is kept only if greedy search chooses it too, so the tokens are the same.
"""

from collections.abc import Sequence

import numpy as np

from seqport.generation.candidates import NO_TOKEN, Candidates
from seqport.generation.config import GenerationConfig

WIDTHS = (1, 2, 4, 8)  # tokens fed to each row in a step: its last, and the guesses
STEP_COST = 50  # of a step with no tokens, as the number of tokens that would double its time


class Draft:
    """A row's tokens so far, and where in its source it seems to be copying from."""

    def __init__(self, source: np.ndarray, prompt: np.ndarray, config: GenerationConfig) -> None:
        self.tokens: list[int] = prompt.tolist()
        self.is_finished = False
        self._source = source
        self._config = config
        self._runs = np.zeros(len(source) + 1, np.int64)  # how many of the last tokens precede each place

    def guess(self, count: int) -> list[int]:
        first = self._runs.argmax()
        return self._source.take(range(first, first + count), mode="clip").tolist()

    def extend(self, chosen: list[int], guesses: list[int]) -> int:
        """Append the chosen tokens up to the first that was not guessed, and return the place of that one."""
        for place, token in enumerate(chosen):
            self.tokens.append(token)
            self._runs[1:] = (self._runs[:-1] + 1) * (self._source == token)
            self.is_finished = token in self._config.end_tokens or len(self.tokens) == self._config.longest
            if self.is_finished or token != guesses[place]:
                break
        return place


def copying_search(candidates: Candidates, config: GenerationConfig, sources: Sequence[np.ndarray]) -> list[np.ndarray]:
    live = summaries = [Draft(*row, config) for row in zip(sources, candidates.prompts, strict=True)]
    width = 1
    hit_rate = 0.5
    while live:
        # The last guess is not fed, but it shows whether guessing would pay even while the width is 1.
        guesses = [summary.guess(width) for summary in live]
        chosen = candidates.best(_prefixes(live, guesses), 1, chained=True)[1][:, :, 0].tolist()
        lasts = np.array([summary.extend(*step) for summary, *step in zip(live, chosen, guesses, strict=True)])
        hits = sum(last + (row[last] == guess[last]) for last, row, guess in zip(lasts, chosen, guesses, strict=True))
        hit_rate += (hits / (lasts + 1).sum() - hit_rate) / 4

        unfinished = np.array([not summary.is_finished for summary in live])
        if live := [summary for summary in live if not summary.is_finished]:
            width = _best_width(len(live), hit_rate)
            candidates.keep(unfinished, np.repeat(lasts[:, None], width, 1))
    return [np.array(summary.tokens) for summary in summaries]


def _prefixes(summaries: list[Draft], guesses: list[list[int]]) -> np.ndarray:
    """[rows, width, length]: each summary followed by none of its guesses, by one, and so on, aligned on the right."""
    width = len(guesses[0])
    longest = max(len(summary.tokens) for summary in summaries) + width - 1
    prefixes = np.full((len(summaries), width, longest), NO_TOKEN)
    for row, summary, guess in zip(prefixes, summaries, guesses, strict=True):
        for count in range(width):
            row[count, -len(summary.tokens) - count :] = summary.tokens + guess[:count]
    return prefixes


def _best_width(rows: int, hit_rate: float) -> int:
    """The one that should yield the most tokens for its time."""
    return max(WIDTHS, key=lambda width: sum(hit_rate**place for place in range(width)) / (STEP_COST + rows * width))
