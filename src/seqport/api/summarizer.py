"""Text in, summary out."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np
from tqdm import tqdm

from seqport import citations, combining, hub, native
from seqport.api.loading import SavedModel, prompting
from seqport.backends import Backend
from seqport.backends.base import check_capture
from seqport.combining import Combination
from seqport.data import Example, cleaning, legibility
from seqport.data.cells import as_document, as_text
from seqport.data.cleaning import Preprocess
from seqport.data.converting import RowRequest, Template
from seqport.data.inspection import cut_warning
from seqport.data.reading import examples_from
from seqport.data.tables import as_rows
from seqport.errors import UsageError, check_counts
from seqport.flags import first_set
from seqport.generation import GenerationConfig
from seqport.generation.config import check_settings, overlaid
from seqport.inference import Task, Writer, batches, predict
from seqport.inference.predicting import AnyWriter
from seqport.inference.text_writer import TextWriter
from seqport.inference.writer import Weights
from seqport.long_documents import condensed
from seqport.metrics.base import Judge, Prediction
from seqport.metrics.length import Limit
from seqport.models.protocol import CanGenerate, as_model
from seqport.remote import RemoteModel, is_remote
from seqport.tokenization import Tokenizer

logger = logging.getLogger(__name__)

_READING = ["source_prefix", "source_template", "system_prompt", "max_source_length", "long_documents"]
_READING += ["window_length", "whole_sentences", "max_words", "sentences", "seed"]
_OF_A_REMOTE = ("source_prefix", "source_template", "max_words", "sentences")
Document = str | Mapping[str, Any] | Example  # a text, the fields of the model's template, or a row as it was read


class Summarizer:
    """Summarizes with the prefix, the lengths and the generation settings that a model was saved with.

    The weights are prepared once, so make another after training the model further. Threads may share one.
    """

    @hub.asking_once()
    def __init__(
        self,
        model_name_or_path: str | Path | CanGenerate,
        *,
        backend: str | Backend = "auto",
        device: str = "auto",
        tokenizer: Tokenizer | None = None,
        preprocess: Preprocess | str | None = None,
        source_prefix: str | None = None,
        source_template: str | None = None,
        system_prompt: str | None = None,
        max_source_length: int | None = None,
        long_documents: str | None = None,
        window_length: int | None = None,
        whole_sentences: bool | None = None,
        max_words: int | None = None,
        sentences: int | None = None,
        cite: bool = False,
        batch_size: int = 8,
        seed: int | None = None,
        model_source: str | None = None,
        portable_kernels: bool = False,
        dtype: Any = None,
        capture: str = "decoding",
        cache_dir: str | Path | None = None,
        revision: str | None = None,
        token: str | None = None,
        local_files_only: bool = False,
        **settings: Any,
    ) -> None:
        """The model may also be anything that can `generate`, with its `tokenizer`. `settings` are for generation."""
        check_counts(batch_size=batch_size, max_source_length=max_source_length)
        check_counts(max_words=max_words, sentences=sentences)
        check_capture(capture)
        self.batch_size = batch_size
        self._preprocess = preprocess
        self._cite = cite
        cleaning.load(preprocess, None)  # A wrong name is found before any model is loaded.
        self._given = {"source_prefix": source_prefix, "source_template": source_template, "seed": seed}
        self._given |= {"system_prompt": system_prompt, "max_source_length": max_source_length}
        self._given |= {"long_documents": long_documents, "window_length": window_length}
        self._given |= {"whole_sentences": whole_sentences, "max_words": max_words, "sentences": sentences, **settings}
        model = model_name_or_path
        if is_remote(model):
            self.model: Any = RemoteModel(str(model), cache_dir, batch_size)
            self.tokenizer: Any = None
            self._writer = self._writer_for(self._given, None)
            return
        if isinstance(model, str | Path):
            check_settings(settings)
            where = {"cache_dir": cache_dir, "revision": revision, "token": token, "local_files_only": local_files_only}
            saved = SavedModel(str(model), where).from_source(model_source, backend)
            check_cleaning(saved.config, preprocess)
            model = saved.load_to_use(backend, device, portable_kernels, dtype)
            tokenizer = saved.load_tokenizer() if tokenizer is None else tokenizer
        self.model = native.adopt(model, device)
        self._weights = Weights(members := as_model(self.model), capture)
        check_cleaning(members.config_values, preprocess)
        self._dtype = members.backend.dtype_named(dtype) if dtype and members.backend else None
        self._writer = self._writer_for(self._given, tokenizer)
        assert isinstance(self._writer, Writer)
        self.tokenizer = self._writer.tokenizer

    def __repr__(self) -> str:
        if isinstance(self.model, RemoteModel):
            return f"<Summarizer of {self.model.name!r} at {self.model.address}>"
        model, task, config = self._weights.model, self.task, self.generation_config
        name = model.name_or_path or type(self.model).__name__
        place = f" with {model.library}" if model.library else ""
        place = f" with {model.backend.name} on {model.backend.device}" if model.backend else place
        way = {"windows": " in windows", "parts": " at a time"}.get(task.long_documents, "")
        search = (
            "sampling" if config.do_sample else f"{config.num_beams} beams" if config.num_beams > 1 else "greedy search"
        )
        lengths = f"reads {task.max_source_length:,} tokens{way}, writes up to {config.longest:,}"
        return f"<Summarizer of {name!r}{place}: {lengths}, by {search}>"

    @property
    def task(self) -> Task:
        return self._writer.task

    @property
    def generation_config(self) -> GenerationConfig:
        return self.task.generation_config

    @overload
    def __call__(self, texts: Document, **settings: Any) -> str: ...
    @overload
    def __call__(self, texts: Iterable[Document], **settings: Any) -> list[str]: ...
    def __call__(self, texts: Document | Iterable[Document], **settings: Any) -> str | list[str]:
        """The summary of a text, or those of several in their order. `settings` hold for this call alone."""
        if settings.pop("cite", False):
            raise UsageError("Calling a summarizer gives only text. For citations, call its `summarize`.")
        found = [prediction.text for prediction in self.summarize(texts, cite=False, **settings)]
        return found[0] if isinstance(texts, str | Mapping | Example) else found

    def summarize(
        self,
        texts: Document | Iterable[Document],
        *,
        cite: bool | None = None,
        judge: Judge | None = None,
        **settings: Any,
    ) -> list[Prediction]:
        """A `judge`, such as a `Faithfulness`, scores each summary and its citations."""
        writer = self.writer(**settings)
        rows = self.examples([texts] if isinstance(texts, str | Mapping | Example) else texts, writer.task)
        found = [first for first, *_ in _predictions(writer, rows, judge=judge)]
        documents = [row or Example(place, "") for place, row in enumerate(rows)]
        return cited(found, documents, judge) if first_set(cite, self._cite) else found

    def candidates(self, texts: Iterable[Document], count: int, **settings: Any) -> list[list[Prediction]]:
        """For each text, so many samples or, if it does not sample, the best of at least so many beams."""
        check_counts(count=count)
        writer = self.writer(**settings)
        return _predictions(writer, self.examples(texts, writer.task), count)

    def combine(
        self, texts: Iterable[Document], *, cite: bool | None = None, judge: Judge | None = None, **settings: Any
    ) -> Prediction:
        """One summary of them all, in which each has its say."""
        documents = list(filter(None, self.examples(texts, self.writer(**settings).task)))
        combination = self.combination(documents, **settings)
        summaries = [first for first, *_ in _predictions(combination.writer, documents, judge=judge)]
        return combined(combination, summaries, first_set(cite, self._cite), judge)

    def combination(self, documents: Sequence[Example], **settings: Any) -> Combination:
        """A limit that was given is for the whole summary. One that the model was saved with is for each document."""
        given = overlaid(self._given, {name: value for name, value in settings.items() if value is not None})
        check_counts(**(limit := {name: given[name] for name in ("max_words", "sentences")}))
        batch_size = given.pop("batch_size", self.batch_size)
        writer = replace(self._writer_for(given | dict.fromkeys(limit), self.tokenizer), batch_size=batch_size)
        return Combination(writer, documents, Limit(*(count or 0 for count in limit.values())))

    def writer(self, **settings: Any) -> AnyWriter:
        """With these settings over its own."""
        given = {name: value for name, value in settings.items() if value is not None}
        check_counts(batch_size=(batch_size := given.pop("batch_size", self.batch_size)))
        writer = self._writer_for(overlaid(self._given, given), self.tokenizer) if given else self._writer
        return replace(writer, batch_size=batch_size)

    def examples(self, texts: Iterable[Document], task: Task, first: int = 0) -> list[Example | None]:
        """Each as the model is to see it, or None if `preprocess` has dropped it."""
        if isinstance(texts, str | bytes | dict | Path) or not isinstance(texts, Iterable):
            raise UsageError(f"A summarizer takes a text or a list of texts, not {type(texts).__name__}.")
        template = task.template
        rows = [_example(text, place, template) for place, text in enumerate(documents_in(texts, template), first)]
        if (preprocess := cleaning.load(self._preprocess, template)) is None:
            return list(rows)
        return [preprocess(_tidied(row)) for row in rows]

    def _writer_for(self, given: Mapping[str, Any], tokenizer: Tokenizer | None) -> AnyWriter:
        if isinstance(self.model, RemoteModel):
            if lacking := [name for name, value in given.items() if value is not None and name not in _OF_A_REMOTE]:
                raise UsageError(f"`{lacking[0]}` cannot be passed on to {self.model.name}. Leave it out.")
            return TextWriter(
                self.model, Task.resolve({}, **{name: given[name] for name in _OF_A_REMOTE}), self.batch_size
            )
        model = self._weights.model
        search = {name: value for name, value in given.items() if name not in _READING}
        task = Task.of(model, tokenizer, search, **{name: given[name] for name in _READING})
        tokenizer = prompting(tokenizer, model.config_values, given["system_prompt"])
        return writer_of(self._weights, tokenizer, task, self.batch_size, self._dtype)


def _predictions(
    writer: AnyWriter, rows: Sequence[Example | None], count: int = 1, judge: Judge | None = None
) -> list[list[Prediction]]:
    kept = [row for row in rows if row is not None]
    found: list[Prediction] = []
    with tqdm(desc="Summarizing", total=len(kept), unit=" rows", delay=2, leave=False, disable=None) as bar:
        for stretch in predict(writer, kept, judge=judge, candidates=count):
            found += stretch.predictions
            bar.update(stretch.rows)
    legibility.account(Counter(prediction.skipped for prediction in found[::count]))
    warn_of_cuts(list(map(length_if_cut, found[::count])), writer.task)
    by_row = batches.chunks(found, count)
    return [[Prediction(place, "")] * count if row is None else next(by_row) for place, row in enumerate(rows)]


def cited(summaries: Sequence[Prediction], documents: Sequence[Example], judge: Judge | None) -> list[Prediction]:
    """Each against its own document."""
    pairs = zip(summaries, documents, strict=True)
    found = [citations.cited(summary, [(summary.text, [document])]) for summary, document in pairs]
    return citations.with_support(found, judge) if judge else found


def combined(combination: Combination, summaries: Sequence[Prediction], cite: bool, judge: Judge | None) -> Prediction:
    """From each document's own summary."""
    shares = combination.shares(summaries, judge)
    whole = combining.joined([share for share, _ in shares], summaries)
    if cite:
        whole = citations.cited(whole, [(share.text, documents) for share, documents in shares])
    return citations.with_support([whole], judge)[0] if cite and judge else whole


def writer_of(
    weights: Weights, tokenizer: Tokenizer | None, task: Task, batch_size: int, dtype: str | None = None
) -> Writer:
    if (task.whole_sentences or task.limit) and tokenizer is None:
        raise UsageError(
            f"{'A limit on words' if task.limit else '`whole_sentences`'} needs the tokenizer. Pass it too."
        )
    return Writer(weights, tokenizer, task, batch_size, dtype, condensed)


def check_cleaning(config: Mapping[str, Any], preprocess: object) -> None:
    if preprocess is None and Task.resolve(config, can_grow=True).cleaned_by:
        raise UsageError(
            "This model was tuned on cleaned text, and would now get other text. Name the same cleaning with "
            "`preprocess='module:function'`, or pass `preprocess='none'` if these texts need none."
        )


def length_if_cut(row: Prediction) -> int:
    return row.source_tokens or 0 if row.read_tokens != row.source_tokens else 0


def warn_of_cuts(lengths_if_cut: Sequence[int], task: Task) -> None:
    if max(lengths_if_cut, default=0) > task.max_source_length:
        lengths = np.asarray(lengths_if_cut)
        logger.warning("%s", cut_warning("the documents", lengths, task.max_source_length, task.long_documents))


def documents_in(given: Any, template: Template | None) -> Iterable[Any]:
    """A DataFrame is read as a file is. A missing cell, there or in a Series, is an empty text."""
    if (rows := as_rows(given)) is given:
        return given
    if given.ndim == 1 or given.empty:
        return list(map(as_document, rows))
    if len(given.columns) == 1:
        return documents_in(given.iloc[:, 0], template)
    request = RowRequest(None, None, None, False, "references", template.text if template else None)
    try:
        return list(examples_from(rows, request))
    except UsageError as problem:
        raise UsageError(f"{problem} Here, choose a column by passing it alone, as in frame['body'].") from None


def _tidied(row: Example) -> Example:
    return replace(row, text=as_document(row.text), original=first_set(row.original, row.text))


def _example(document: Document, place: int, template: Template | None) -> Example:
    if isinstance(document, Example):
        row = document
    elif template and isinstance(document, str | Mapping):
        text, start, tail = template.fill_and_locate(document)
        cells = [document[name] for name in template.fields] if isinstance(document, Mapping) else [document]
        text = text if any(map(as_text, cells)) else ""  # A template's own words are no document.
        row = Example(place, text, (), document if isinstance(document, Mapping) else {}, start, tail)
    else:  # A cleaning may look for the text among the columns, as in a file's row.
        columns: Any = document if isinstance(document, Mapping) and "text" in document else {"text": document}
        row = Example(place, columns["text"], (), columns)
    if not isinstance(row.text, str):
        raise UsageError(f"A summarizer takes texts, but item {place} is {row.text!r:.60}. Remove or replace it.")
    return replace(row, text=row.text.encode(errors="replace").decode())
