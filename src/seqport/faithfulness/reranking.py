"""Choosing the best supported of several summaries."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from seqport.faithfulness.score import Faithfulness
from seqport.inference.results import Summary


def best_supported(
    judge: Faithfulness, candidates: Sequence[Sequence[Summary]], sources: Sequence[str]
) -> tuple[list[Summary], dict[str, Any]]:
    """Each source's best candidate, and the judge's `rows` and `details` of those. A tie goes to the first."""
    count = len(candidates[0])
    summaries = [summary for row in candidates for summary in row]
    repeated = [source for source in sources for _ in range(count)]
    scores = judge.compute(predictions=[summary.text for summary in summaries], sources=repeated)
    best = np.reshape(scores["rows"], (-1, count)).argmax(1) + np.arange(0, len(summaries), count)
    return [summaries[n] for n in best], {name: [scores[name][n] for n in best] for name in ("rows", "details")}
