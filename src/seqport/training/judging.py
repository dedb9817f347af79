"""The faithfulness of an evaluation's summaries, which needs no references."""

from typing import Any

import numpy as np

from seqport.errors import UsageError
from seqport.faithfulness import DEFAULT_JUDGE, Faithfulness
from seqport.inference.sources import example_at
from seqport.tokenization import decode_summaries
from seqport.training import datasets
from seqport.training.arguments import Seq2SeqTrainingArguments


class Judging:
    def __init__(self, args: Seq2SeqTrainingArguments, model: Any, tokenizer: Any) -> None:
        if tokenizer is None:
            raise UsageError("`faithfulness_model` judges text, so the trainer needs `processing_class`.")
        self.judge = Faithfulness(
            args.faithfulness_model or DEFAULT_JUDGE,
            backend=model.backend,
            prompt=args.faithfulness_prompt,
            answers=args.faithfulness_answers,
            batch_size=args.per_device_eval_batch_size,
            **args.hub_options,
        )
        self._model = model
        self._tokenizer = tokenizer

    def __call__(self, predictions: np.ndarray | None, dataset: Any) -> dict[str, Any]:
        if predictions is None:
            return {}
        mean = self.scores(predictions, dataset)["faithfulness"]
        return {"faithfulness": mean, "faithfulness_signature": self.judge.signature()}

    def scores(self, predictions: np.ndarray, dataset: Any) -> dict[str, Any]:
        if not datasets.is_indexed(dataset):
            raise UsageError("`faithfulness_model` needs to find each row's source again. Evaluate a list of rows.")
        texts = decode_summaries(self._tokenizer, predictions)
        sources = [example_at(dataset, place, self._model, self._tokenizer).text for place in range(len(dataset))]
        return self.judge.compute(predictions=texts, sources=sources, ranks=self._model.backend.ranks)
