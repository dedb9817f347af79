"""The starting model's summaries of a sample, for the report to set beside the tuned one's."""

from collections.abc import Sequence
from typing import Any

from seqport import seeding
from seqport.data import Example, TokenizedDataset
from seqport.generation.config import settings_of
from seqport.inference import Summarizer, batches
from seqport.summarization import summaries
from seqport.training.datasets import is_indexed
from seqport.training.trainer import Seq2SeqTrainer


def can_score(dataset: Any, examples: Sequence[Example]) -> bool:
    return any(example.references for example in examples) and is_indexed(dataset) and "input_ids" in dataset[0]


def as_in_the_run(model: Any, tokenizer: Any, trainer: Seq2SeqTrainer) -> Summarizer:
    args = trainer.args
    settings: dict[str, Any] = {"seed": args.seed, "whole_sentences": args.whole_sentences}
    settings |= settings_of(trainer.generation_config)
    return Summarizer(model, tokenizer=tokenizer, batch_size=args.per_device_eval_batch_size, **settings)


def prediction_rows(
    summarizer: Summarizer, dataset: Any, examples: Sequence[Example], most: int, seed: int
) -> list[dict[str, Any]]:
    """Of rows that have references, each with its place in the split."""
    shuffled = seeding.permutation(len(examples), "untuned sample", seed).tolist()
    places = sorted(next(batches.chunks((place for place in shuffled if examples[place].references), most), []))
    chosen = [examples[place] for place in places]
    if isinstance(dataset, TokenizedDataset):
        sample: Any = dataset.with_examples(chosen)
    else:
        sample = [{"input_ids": dataset[place]["input_ids"]} for place in places]
    rows = summaries.prediction_rows(summarizer.summarize_rows(sample), chosen)
    return [row | {"place": place} for row, place in zip(rows, places, strict=True)]
