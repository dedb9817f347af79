"""Summaries beside the rows that they were written for: their ROUGE, and the files that hold them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from seqport.data import Example
from seqport.inference.results import Summary
from seqport.metrics import Rouge
from seqport.tokenization import decode_summaries
from seqport.training.evaluation import EvalPrediction
from seqport.wording import CONTROLS, printable


def examples_of(dataset: Any, label_ids: Any, tokenizer: Any, count: int) -> Sequence[Example]:
    """The rows as they were written. Rows that came as token ids have only their labels to go by."""
    if hasattr(dataset, "examples"):
        return dataset.examples
    references = [""] * count if label_ids is None else decode_summaries(tokenizer, label_ids)
    return [Example(place, "", (text,) if text else ()) for place, text in enumerate(references)]


def rouge_metrics(prediction: EvalPrediction, tokenizer: Any, rouge: Rouge) -> dict[str, Any]:
    texts = decode_summaries(tokenizer, prediction.predictions)
    examples = examples_of(prediction.dataset, prediction.label_ids, tokenizer, len(texts))
    scored = [(text, row.references) for text, row in zip(texts, examples, strict=True) if row.references]
    summaries, references = zip(*scored, strict=True)
    scores = rouge.compute(predictions=summaries, references=references, use_stemmer=True)
    return {name: round(100 * score, 4) for name, score in scores.items()} | {
        "rouge_signature": rouge.signature(use_stemmer=True),
        "empty_predictions": summaries.count(""),
    }


def prediction_rows(summaries: Iterable[Summary], examples: Sequence[Example]) -> list[dict[str, Any]]:
    return [
        {"id": example.id, "prediction": summary.text, "hit_limit": summary.hit_limit}
        | _reading(summary)
        | ({"references": list(example.references)} if example.references else {})
        for summary, example in zip(summaries, examples, strict=True)
    ]


def with_faithfulness(rows: Sequence[dict[str, Any]], scores: Mapping[str, Any]) -> list[dict[str, Any]]:
    """`scores` are those of `Faithfulness.compute`."""
    judged = zip(rows, scores["rows"], scores["details"], strict=True)
    return [row | {"faithfulness": score, "sentences": sentences} for row, score, sentences in judged]


def _reading(summary: Summary) -> dict[str, Any]:
    found = {"source_tokens": summary.source_tokens, "read_tokens": summary.read_tokens}
    parts = {"parts": [part._asdict() for part in summary.parts]} if summary.parts else {}
    return {} if summary.source_tokens is None else found | parts


def as_json_lines(rows: Iterable[dict[str, Any]]) -> str:
    """With escapes for whatever else some readers take for a line's end, or a terminal for a command."""
    lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    return CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", "".join(lines))


def as_lines(rows: Iterable[dict[str, Any]]) -> str:
    return "".join(printable(" ".join(row["prediction"].splitlines())) + "\n" for row in rows)
