"""ROUGE for any script, with no download and the same figures on every machine."""

from pathlib import Path

from seqport.metrics.base import Metric, Prediction
from seqport.metrics.intervals import Interval, mean_interval, paired_interval
from seqport.metrics.rouge import ROUGE_TYPES, Rouge
from seqport.metrics.sentences import lead_sentences

EVALUATE_MODULE = str(Path(__file__).with_name("evaluate_module.py"))

__all__ = [
    "EVALUATE_MODULE",
    "ROUGE_TYPES",
    "Interval",
    "Metric",
    "Prediction",
    "Rouge",
    "lead_sentences",
    "mean_interval",
    "paired_interval",
]
