"""ROUGE of generated ids against the references as they were written, and the files that hold the summaries."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from seqport.data import Example
from seqport.errors import UsageError
from seqport.metrics import ROUGE_TYPES, Rouge
from seqport.tokenization import decode_summaries
from seqport.training.arguments import Seq2SeqTrainingArguments
from seqport.training.evaluation import EvalPrediction


def rouge_metrics(prediction: EvalPrediction, tokenizer: Any, rouge: Rouge) -> dict[str, Any]:
    """Decoded labels would be truncated, and lose whatever the tokenizer does not know."""
    pairs = zip(decode_summaries(tokenizer, prediction.predictions), prediction.dataset.examples, strict=True)
    summaries, references = zip(*((text, row.references) for text, row in pairs if row.references), strict=True)
    scores = rouge.compute(predictions=summaries, references=references, use_stemmer=True)
    return {name: round(100 * score, 4) for name, score in scores.items()} | {
        "rouge_signature": rouge.signature(use_stemmer=True),
        "empty_predictions": sum(not text for text in summaries),
    }


def check_watched_metric(args: Seq2SeqTrainingArguments) -> None:
    """Catch a misspelt metric now, and not at the first evaluation. A script's own metrics are left alone."""
    name = (args.metric_for_best_model or "loss").removeprefix("eval_")
    if name.lower().startswith("rouge") and name not in ROUGE_TYPES:
        raise UsageError(f"--metric_for_best_model {name} is not computed. Use one of: {', '.join(ROUGE_TYPES)}.")
    if name in ROUGE_TYPES and not args.predict_with_generate:
        raise UsageError(f"--metric_for_best_model {name} needs summaries. Leave --predict_with_generate on.")


def prediction_rows(summaries: Sequence[str], examples: Sequence[Example], cut_off: np.ndarray) -> list[dict[str, Any]]:
    return [
        {"id": example.id, "prediction": summary, "hit_limit": bool(hit)}
        | ({"references": list(example.references)} if example.references else {})
        for summary, example, hit in zip(summaries, examples, cut_off, strict=True)
    ]


def as_json_lines(rows: Sequence[dict[str, Any]]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def as_lines(summaries: Sequence[str]) -> str:
    return "".join(" ".join(summary.splitlines()) + "\n" for summary in summaries)
