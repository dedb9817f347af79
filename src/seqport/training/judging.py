"""The faithfulness of an evaluation's summaries, which needs no references."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from seqport.errors import UsageError
from seqport.faithfulness import Faithfulness
from seqport.inference import inputs
from seqport.tokenization import decode_summaries
from seqport.training import datasets
from seqport.training.arguments import Seq2SeqTrainingArguments


class Judging:
    def __init__(self, args: Seq2SeqTrainingArguments, model: Any, tokenizer: Any, hub: Mapping[str, Any]) -> None:
        if tokenizer is None:
            raise UsageError("`faithfulness_model` judges text, so the trainer needs `processing_class`.")
        self.judge = Faithfulness(
            args.faithfulness_model,
            backend=model.backend,
            prompt=args.faithfulness_prompt,
            answers=args.faithfulness_answers,
            batch_size=args.per_device_eval_batch_size,
            **hub,
        )
        self._ranks = model.backend.ranks
        self._tokenizer = tokenizer
        self._prefix = inputs.default_prefix(inputs.config_of(model), {})

    def __call__(self, predictions: np.ndarray, dataset: Any) -> dict[str, Any]:
        mean = self.scores(predictions, dataset)["faithfulness"]
        return {"faithfulness": mean, "faithfulness_signature": self.judge.signature()}

    def scores(self, predictions: np.ndarray, dataset: Any) -> dict[str, Any]:
        texts = decode_summaries(self._tokenizer, predictions)
        return self.judge.compute(predictions=texts, sources=self.sources(dataset), ranks=self._ranks)

    def sources(self, dataset: Any) -> Sequence[str]:
        """Whole and as they were written, where the data set has them. Otherwise, what the model read."""
        if hasattr(dataset, "examples"):
            texts = [example.text for example in dataset.examples]
        elif datasets.is_indexed(dataset) and "input_ids" in dataset[0]:
            texts = decode_summaries(self._tokenizer, [dataset[row]["input_ids"] for row in range(len(dataset))])
        else:
            raise UsageError("`faithfulness_model` needs to find each row's source again. Evaluate a list of rows.")
        return [text.removeprefix(self._prefix) for text in texts]
