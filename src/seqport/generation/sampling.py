"""Sampling: one token at a time, with no going back."""

import numpy as np

from seqport.generation.candidates import Candidates
from seqport.generation.config import GenerationConfig


def sample(candidates: Candidates, config: GenerationConfig, draws: np.ndarray) -> list[np.ndarray]:
    """`draws` are uniform, [rows, longest, copies]."""
    rows, _, copies = draws.shape
    given = candidates.prompts.shape[1]
    sequences = np.zeros((rows, copies, config.longest), np.int64)
    sequences[:, :, :given] = candidates.prompts[:, None]
    lengths = np.full((rows, copies), config.longest)
    live = np.arange(rows)

    for length in range(given, config.longest):
        scores, tokens = candidates.best(sequences[live, :, :length], config.top_k)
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
