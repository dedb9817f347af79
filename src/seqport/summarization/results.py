"""A run's predictions: kept in its folder as they come, and set beside the untuned model's for the report."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from seqport import seeding
from seqport.api.summarizer import writer_of
from seqport.data import Example, TokenizedDataset, datasets
from seqport.data.datasets import Dataset
from seqport.data.examples import Mapped
from seqport.errors import UsageError
from seqport.inference import Task, batches, predict
from seqport.inference.predicting import Plan, Stretch
from seqport.inference.writer import Weights
from seqport.journal import Journal
from seqport.metrics.base import Prediction, as_json_lines, as_lines
from seqport.models.protocol import as_model
from seqport.runs import RunFolder, contents
from seqport.summarization import run_files
from seqport.summarization.settings import Settings
from seqport.summarization.teaching import Teaching
from seqport.tokenization import Tokenizer, decode_summaries
from seqport.training.evaluation import PredictionKeeper, PredictionOutput

logger = logging.getLogger(__name__)


class Results(PredictionKeeper):
    """As a callback of the trainer, it makes a long prediction resume, and writes its files as it goes."""

    def __init__(
        self, settings: Settings, folder: RunFolder, teaching: Teaching, on_data: Callable[[Iterable[Dataset]], None]
    ) -> None:
        self.documents: dict[str, Sequence[Example]] = {}  # of the splits that were summarized
        self.latest: Sequence[Prediction] = ()
        self._teaching = teaching
        self._settings = settings
        self._folder = folder
        self._on_data = on_data
        self._has_made_way = settings.training.do_train  # A run that trains does so as it starts.
        self._written: dict[str, list[Prediction]] = {}
        self._scored: dict[str, tuple[Any, Sequence[Prediction]]] = {}

    # For the trainer

    def on_data(self, *_: Any, datasets: Iterable[Dataset], **details: Any) -> None:
        self._on_data(datasets)

    def journal(self, prefix: str, job: Callable[[], Any]) -> Journal:
        journal = self._folder.journal(contents.PREDICTING.format(prefix), job())
        if self._folder.ranks.is_first and journal.is_of_another_job:
            logger.warning(
                "The unfinished %s results are of other data, weights or settings. Starting them over.", prefix
            )
        return journal

    def add(self, prefix: str, stretch: Stretch, total: int) -> None:
        if self._folder.ranks.is_first and prefix in ("eval", "predict"):
            self.make_way()
            self._written[prefix] = self._written[prefix] if stretch.first else []
            self._written[prefix] += stretch.predictions
            for name, text in _files_of(prefix, stretch.predictions).items():
                self._folder.append(name, text, stretch.first == 0, is_last=stretch.first + stretch.rows == total)

    # For the job

    def make_way(self) -> None:
        if not self._has_made_way:
            self._has_made_way = True
            run_files.make_way_for_evaluation(self._settings, self._folder)

    def keep(self, split: str, output: PredictionOutput, dataset: Dataset, tokenizer: Tokenizer, task: Task) -> None:
        """Write the files, unless they were written as the predictions came. A script may have edited the ids since."""
        assert output.predictions is not None
        texts = decode_summaries(tokenizer, output.predictions)
        if not (rows := output.rows):
            examples = datasets.examples_of(dataset, output.label_ids, len(texts), tokenizer)
            rows = [Prediction(example.id, "", example.references) for example in examples]
        self.latest = [dataclasses.replace(row, text=text) for row, text in zip(rows, texts, strict=True)]
        if self.latest != self._written.pop(split, None):
            for name, text in _files_of(split, self.latest).items():
                self._folder.write(name, text)
        if split == "eval" and self._teaching.predictions:
            self._write_rows(contents.OF_THE_TEACHER, self._teaching.predictions)
        if isinstance(dataset, TokenizedDataset):
            self.documents[split] = Mapped(
                lambda place: datasets.example_at(dataset, place, tokenizer, task.source_prefix), range(len(dataset))
            )
            sources = (as_json_lines([{"id": x.id, "text": x.text[slice(*x.span)]}]) for x in dataset.examples)
            self._folder.write_private(contents.sources_file(split), sources)
        if any(row.can_be_scored for row in rows) and datasets.is_indexed(dataset) and "input_ids" in dataset[0]:
            self._scored[split] = (dataset, self.latest)

    @property
    def can_score(self) -> bool:
        return bool(self._scored)

    def score_untuned(self, load: Callable[[], Any], tokenizer: Tokenizer, task: Task) -> None:
        """The starting model summarizes a sample of the rows that have references, as the tuned one did."""
        logger.info("Scoring the untuned model for the report. --no_score_untuned skips this.")
        args, most = self._settings.training, self._settings.script.max_untuned_samples
        try:
            weights = Weights(as_model(load()))
            writer = writer_of(weights, tokenizer, task, args.per_device_eval_batch_size, args.compute_dtype)
            for split, (dataset, tuned) in self._scored.items():
                shuffled = seeding.permutation(len(tuned), "untuned sample", task.seed).tolist()
                places = sorted(next(batches.chunks((n for n in shuffled if tuned[n].can_be_scored), most)))
                [stretch] = predict(writer, datasets.sample_of(dataset, places), plan=Plan(in_stretches=False))
                rows = (
                    dataclasses.replace(row, id=tuned[place].id, references=tuned[place].references, place=place)
                    for row, place in zip(stretch.predictions, places, strict=True)
                )
                self._write_rows(f"untuned_{contents.predictions_file(split)}", rows)
        except UsageError as problem:  # The run's own results must still be reported.
            logger.warning("The untuned model was not scored. %s", problem)

    def _write_rows(self, name: str, rows: Iterable[Prediction]) -> None:
        self._folder.write(name, as_json_lines(map(Prediction.as_row, rows)))


def _files_of(split: str, predictions: Sequence[Prediction]) -> dict[str, str]:
    rows = [prediction.as_row() for prediction in predictions]
    return {
        name: text(rows) for name, text in zip(contents.summary_files(split), (as_json_lines, as_lines), strict=False)
    }
