"""Greedy search and sampling: one token at a time, with no going back."""

from collections.abc import Sequence

import numpy as np

from seqport import seeding
from seqport.generation.candidates import Candidates
from seqport.generation.config import GenerationConfig


def sample(candidates: Candidates, config: GenerationConfig, row_seeds: Sequence[int]) -> list[np.ndarray]:
    """`num_return_sequences` sequences for each row. Greedy search is sampling from the best token alone."""
    copies = config.num_return_sequences
    draws = np.stack([seeding.generator(seed).random((config.longest, copies)) for seed in row_seeds])
    given = candidates.prompts.shape[1]
    sequences = np.zeros((len(row_seeds), copies, config.longest), np.int64)
    sequences[:, :, :given] = candidates.prompts[:, None]
    lengths = np.full((len(row_seeds), copies), config.longest)
    live = np.arange(len(row_seeds))

    for length in range(given, config.longest):
        scores, tokens = candidates.best(sequences[live, :, :length], config.top_k if config.do_sample else 1)
        if config.do_sample:
            tokens = np.take_along_axis(tokens, _draw(scores, draws[live, length], config), 2)
        sequences[live, :, length] = tokens[:, :, 0]
        ended = np.isin(tokens[:, :, 0], config.end_tokens)
        lengths[live] = np.where(ended, np.minimum(lengths[live], length + 1), lengths[live])

        unfinished = lengths[live].max(1) > length + 1
        if not unfinished.any():
            break
        candidates.keep(unfinished)
        live = live[unfinished]

    return [row[:length] for row, length in zip(sequences.reshape(-1, config.longest), lengths.flat, strict=True)]


def _draw(scores: np.ndarray, uniform: np.ndarray, config: GenerationConfig) -> np.ndarray:
    """The place of the chosen token among scores that are sorted best first."""
    weights = np.exp((scores - scores[:, :, :1]).astype(np.float64) / config.temperature)
    totals = weights.cumsum(-1)
    last_kept = (totals < config.top_p * totals[:, :, -1:]).sum(-1, keepdims=True)
    return (totals < uniform[:, :, None] * np.take_along_axis(totals, last_kept, 2)).sum(-1, keepdims=True)
