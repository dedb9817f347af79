"""`pipeline("summarization")`, as transformers 4 had it."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from seqport import hub
from seqport.api.loading import AutoModel, SavedModel
from seqport.api.summarizer import Summarizer, documents_in, length_if_cut, warn_of_cuts
from seqport.backends import TENSOR_TYPES, Backend, device_named
from seqport.data import Example, legibility
from seqport.data.cleaning import Preprocess
from seqport.data.datasets import Dataset
from seqport.data.inspection import cut_warning
from seqport.errors import UsageError
from seqport.flags import first_set
from seqport.generation.config import SETTINGS, GenerationConfig, settings_of
from seqport.inference import Writer, batches, predict, special_tokens
from seqport.inference.predicting import Plan
from seqport.metrics.base import NO_TEXT
from seqport.models.config import positions, task_settings
from seqport.models.protocol import as_model
from seqport.tokenization import AutoTokenizer

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "sshleifer/distilbart-cnn-12-6"
_FOR_THE_MODEL = ("config", "revision", "token", "trust_remote_code", "device_map", "dtype", "torch_dtype")

Document = str | dict[str, Any]
Records = list[dict[str, Any]]


def pipeline(
    task: str = "summarization",
    model: Any = None,
    *,
    tokenizer: Any = None,
    backend: str | Backend = "auto",
    device: Any = None,
    framework: str | None = None,
    use_fast: bool = True,
    preprocess: Preprocess | str | None = None,
    model_kwargs: dict[str, Any] | None = None,
    **options: Any,
) -> "SummarizationPipeline":
    """`options` are those of `from_pretrained`, and defaults for each call."""
    if task != "summarization":
        raise UsageError(f"The only pipeline here is 'summarization'. For {task!r}, use transformers'.")
    if model is None:
        logger.warning("No `model` was given, so this is %s, as in transformers.", DEFAULT_MODEL)
        model = DEFAULT_MODEL
    loading = {name: options.pop(name) for name in _FOR_THE_MODEL if name in options} | (model_kwargs or {})
    where = {name: loading[name] for name in hub.OPTIONS if name in loading}
    device = device_named(first_set(device, loading.pop("device_map", None)))
    if isinstance(model, str | Path):
        backend = TENSOR_TYPES.get(framework or "", framework) or backend
        saved = SavedModel(str(model), where).from_source(None, backend)
        if saved.source == "builtin" and not saved.is_exported:
            model = AutoModel.from_pretrained(model, backend=backend, device=device, **loading)
        else:
            model = saved.load_to_use(backend, device)
        tokenizer = saved.load_tokenizer(use_fast=use_fast) if tokenizer is None else tokenizer
    if tokenizer is None:
        raise UsageError("A model that is loaded already needs its tokenizer. Pass `tokenizer`.")
    if isinstance(tokenizer, str | Path):
        tokenizer = AutoTokenizer.from_pretrained(tokenizer, use_fast=use_fast)
    summarizer = Summarizer(model, tokenizer=tokenizer, device=device, preprocess=preprocess)
    return SummarizationPipeline(summarizer, options)


class SummarizationPipeline:
    """A call's settings go over those it was made with, and those over the model's.

    A model that seqport tuned reads and writes as its run did. Any other does as in transformers 4.
    """

    task = "summarization"

    def __init__(self, summarizer: Summarizer, options: dict[str, Any]) -> None:
        self.model = summarizer.model
        self.tokenizer: Any = summarizer.tokenizer
        self.prefix = summarizer.task.source_prefix
        self.generation_config = summarizer.generation_config
        self._summarizer = summarizer
        self._options = options
        if not summarizer.task.is_tuned:
            own = special_tokens.corrected(model := as_model(self.model), self.tokenizer)[1]
            self.generation_config = GenerationConfig(num_beams=4, max_new_tokens=256).updated(**settings_of(own))
            self.generation_config.update(
                **{k: x for k, x in task_settings(model.config_values).items() if k in SETTINGS}
            )

    def __repr__(self) -> str:
        return f"<pipeline 'summarization' of {as_model(self.model).name_or_path or type(self.model).__name__!r}>"

    def __call__(self, texts: Document | Iterable[Document], **options: Any) -> Any:
        """A list of `{"summary_text": ...}`: one for each text or, if each has several, a list for each."""
        if isinstance(texts, str | dict):
            [only] = self._records([texts], **self._options | options)
            return only
        texts = documents_in(texts, self._summarizer.task.template)
        records = self._records(texts, **self._options | options)
        if not isinstance(texts, Sized):  # A generator is answered as it goes.
            return records
        found = list(records)
        return [each[0] for each in found] if isinstance(texts, list) and all(len(x) == 1 for x in found) else found

    def _records(
        self,
        texts: Iterable[Document],
        *,
        batch_size: int | None = None,
        truncation: Any = None,
        return_tensors: bool = False,
        clean_up_tokenization_spaces: bool = False,
        generation_config: Any = None,
        return_text: bool = True,  # It follows from return_tensors.
        num_workers: int | None = None,  # It changes no result.
        **settings: Any,
    ) -> Iterator[Records]:
        writer = self._summarizer.writer(batch_size=1 if batch_size is None else batch_size)
        if not isinstance(writer, Writer):
            raise UsageError("A pipeline needs a local model. Give a remote one to a Summarizer.")
        task = replace(writer.task, seed=settings.pop("seed", writer.task.seed))
        config = self.generation_config.updated(**settings_of(generation_config or GenerationConfig()))
        config = config.updated(**settings)
        count, is_tuned = config.num_return_sequences, task.is_tuned
        if count > config.num_beams:
            config.validate()
        writer = replace(
            writer, task=replace(task, search=settings_of(config)), is_seeded=is_tuned or task != writer.task
        )
        decoding = {"skip_special_tokens": True, "clean_up_tokenization_spaces": clean_up_tokenization_spaces}
        alphabet, obstacles = legibility.Alphabet(self.tokenizer), Counter[str]()
        for number, part in enumerate(batches.chunks(texts, writer.batch_size)):
            examples = self._summarizer.examples(part, task, number * writer.batch_size)
            for place, example in enumerate(examples):  # Token ids would not show as surely what a text lacks.
                with writer.weights.turn:
                    obstacles[obstacle := alphabet.obstacle(example) if example else NO_TEXT] += 1
                examples[place] = None if obstacle else example
            rows = self._rows([row for row in examples if row is not None], writer, truncation)
            records: Records = []
            for stretch in predict(writer, rows, candidates=count, plan=Plan(is_whole_job=False)):
                warn_of_cuts(list(map(length_if_cut, stretch.predictions[::count])), task)
                for ids, row in zip(stretch.ids["predictions"], stretch.predictions, strict=True):
                    is_as_in_its_run = is_tuned and not clean_up_tokenization_spaces
                    text = row.text if is_as_in_its_run else self.tokenizer.decode(ids, **decoding)
                    records.append({"summary_token_ids": ids} if return_tensors else {"summary_text": text})
            by_row = batches.chunks(records, count)
            nothing: dict[str, Any] = {"summary_token_ids": []} if return_tensors else {"summary_text": ""}
            yield from ([nothing] * count if row is None else next(by_row) for row in examples)
        legibility.account(obstacles)

    def _rows(self, examples: list[Example], writer: Writer, truncation: Any) -> Dataset:
        """transformers cuts a text only if it is asked to, and then at the tokenizer's length."""
        task, may_cut = writer.task, truncation not in (False, "do_not_truncate")
        is_as_in_its_run = task.is_tuned and may_cut
        is_read_whole = not task.cuts_rows or any(row.file for row in examples)
        if not examples or is_as_in_its_run or is_read_whole or writer.model.is_decoder_only:
            return examples
        sources = [self.prefix + row.text for row in examples]
        rows = [self.tokenizer(source, verbose=not truncation) for source in sources]
        limit = min(positions(writer.model.config_values, "encoder") or np.inf, self.tokenizer.model_max_length)
        lengths = np.array([len(row["input_ids"]) for row in rows])
        if truncation is None or not may_cut or lengths.max() <= limit:
            return rows
        task.check_room(self.tokenizer, int(limit))
        logger.warning("%s Both are arguments of Summarizer.", cut_warning("a batch's documents", lengths, int(limit)))
        return [self.tokenizer(source, truncation=truncation, max_length=limit) for source in sources]
