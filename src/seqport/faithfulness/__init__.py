"""Whether a summary says only what its source does, as a model judges it."""

from seqport.faithfulness.presets import DEFAULT_JUDGE
from seqport.faithfulness.score import Faithfulness

__all__ = ["DEFAULT_JUDGE", "Faithfulness"]
