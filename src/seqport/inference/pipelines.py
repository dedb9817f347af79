"""`pipeline("summarization")`, as transformers 4 had it."""

import logging
from collections.abc import Iterable, Iterator, Sized
from pathlib import Path
from typing import Any

import numpy as np

from seqport import hub
from seqport.backends import TENSOR_TYPES, Backend, device_named, get_backend
from seqport.collators import DataCollatorForSeq2Seq
from seqport.data.inspection import cut_warning
from seqport.errors import UsageError, check_counts
from seqport.flags import first_set
from seqport.generation.config import SETTINGS, GenerationConfig, settings_of
from seqport.inference import batches, inputs
from seqport.inference.loading import AutoModel, SavedModel
from seqport.inference.summarizer import TURN, Summarizer
from seqport.models.config import task_settings
from seqport.models.protocol import is_decoder_only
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
        chosen = get_backend(TENSOR_TYPES.get(framework or "", framework) or backend, device)
        if tokenizer is None:
            tokenizer = SavedModel(str(model), where).load_tokenizer(use_fast=use_fast)
        model = AutoModel.from_pretrained(model, backend=chosen, **loading)
    if tokenizer is None:
        raise UsageError("A model that is loaded already needs its tokenizer. Pass `tokenizer`.")
    if isinstance(tokenizer, str | Path):
        tokenizer = AutoTokenizer.from_pretrained(tokenizer, use_fast=use_fast)
    return SummarizationPipeline(Summarizer(model, tokenizer=tokenizer, device=device), options)


class SummarizationPipeline:
    """A call's settings go over those it was made with, those over the model's for this task, and then its own."""

    task = "summarization"

    def __init__(self, summarizer: Summarizer, options: dict[str, Any]) -> None:
        self.model = summarizer.model
        self.tokenizer = summarizer.tokenizer
        self._summarizer = summarizer
        self._options = options
        config = inputs.config_of(self.model)
        self.prefix = inputs.default_prefix(config, {})
        for_the_task = {name: value for name, value in task_settings(config).items() if name in SETTINGS}
        self.generation_config = GenerationConfig(num_beams=4, max_new_tokens=256)
        self.generation_config.update(**settings_of(self.model.generation_config))
        self.generation_config.update(**for_the_task)

    def __call__(self, texts: Document | Iterable[Document], **options: Any) -> Any:
        """A list of `{"summary_text": ...}`: one for each text or, if each has several, a list for each."""
        if isinstance(texts, str | dict):
            return next(self._records([texts], **self._options | options))
        records = self._records(texts, **self._options | options)
        if not isinstance(texts, Sized):  # a generator is answered as it goes
            return records
        found = list(records)
        return [each[0] for each in found] if isinstance(texts, list) and all(len(x) == 1 for x in found) else found

    def _records(
        self,
        texts: Iterable[Document],
        *,
        batch_size: int | None = None,
        truncation: Any = False,
        return_tensors: bool = False,
        clean_up_tokenization_spaces: bool = False,
        generation_config: Any = None,
        return_text: bool = True,  # follows from return_tensors
        num_workers: int | None = None,  # changes no result
        **settings: Any,
    ) -> Iterator[Records]:
        check_counts(batch_size=batch_size)
        config = self.generation_config.updated(**settings_of(generation_config or GenerationConfig()))
        config.update(**settings)
        decoding = {"skip_special_tokens": True, "clean_up_tokenization_spaces": clean_up_tokenization_spaces}
        for part in batches.chunks(texts, batch_size or 1):
            with TURN:
                batch = DataCollatorForSeq2Seq(self.tokenizer)(self._rows(part, truncation))
                ids = self._summarizer.search(batch["input_ids"], batch["attention_mask"], **settings_of(config))
                if return_tensors:
                    records = [{"summary_token_ids": row} for row in ids]
                else:
                    records = [{"summary_text": self.tokenizer.decode(row, **decoding)} for row in ids]
            yield from batches.chunks(records, config.num_return_sequences)

    def _rows(self, texts: list[Document], truncation: Any) -> Any:
        if self._summarizer.reading.long_documents != "truncate" or is_decoder_only(self.model):
            return self._summarizer.sources(texts)
        sources = list(map(self._source, texts))
        rows = [self.tokenizer(source, verbose=not truncation) for source in sources]
        positions = inputs.positions(inputs.config_of(self.model), "encoder")
        limit = min(positions or np.inf, self.tokenizer.model_max_length)
        lengths = np.array([len(row["input_ids"]) for row in rows])
        if truncation in (False, None, "do_not_truncate") or lengths.max() <= limit:
            return rows
        template = self._summarizer.template
        inputs.check_room(self.tokenizer, self.prefix, template.text if template else None, int(limit))
        logger.warning("%s Both are arguments of Summarizer.", cut_warning("a batch's documents", lengths, int(limit)))
        return [self.tokenizer(source, truncation=truncation, max_length=limit) for source in sources]

    def _source(self, text: Document) -> str:
        if (template := self._summarizer.template) and isinstance(text, str | dict):
            text = template.fill(text)
        if not isinstance(text, str):
            raise UsageError(f"The pipeline takes a text or a list of texts, not {text!r:.60}.")
        return self.prefix + text
