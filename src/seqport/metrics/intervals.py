"""How far a mean over rows can be trusted: seeded percentile bootstrap intervals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seqport import seeding
from seqport.errors import UsageError

RESAMPLES = 1000


class Interval(NamedTuple):
    """The plain mean of the rows, and the bounds of its confidence interval."""

    mean: float
    low: float
    high: float


def mean_interval(values: Sequence[float], *, confidence: float = 0.95, seed: int = 0) -> Interval:
    if not 0 < confidence < 1:
        raise UsageError(f"`confidence` is {confidence}. Give a share between 0 and 1, such as 0.95.")
    rows = np.asarray(values, dtype=np.float64)
    if rows.size == 0:
        raise UsageError("An interval needs at least one score, and there are none.")
    # NumPy keeps raw bits stable across releases, but not the integers that it makes from them.
    bits = seeding.generator(seed, "bootstrap").bit_generator
    means = [rows[bits.random_raw(rows.size) % np.uint64(rows.size)].mean() for _ in range(RESAMPLES)]
    low, high = np.quantile(means, [(1 - confidence) / 2, (1 + confidence) / 2])
    return Interval(float(rows.mean()), float(low), float(high))


def paired_interval(
    first: Sequence[float], second: Sequence[float], *, confidence: float = 0.95, seed: int = 0
) -> Interval:
    """The interval of `second - first`, for two systems' scores on the same rows in the same order."""
    if len(first) != len(second):
        raise UsageError(f"A paired interval needs the same rows on both sides, not {len(first)} and {len(second)}.")
    differences = [b - a for a, b in zip(first, second, strict=True)]
    return mean_interval(differences, confidence=confidence, seed=seed)
