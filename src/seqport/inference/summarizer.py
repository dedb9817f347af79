"""Text in, summary out."""

import functools
import hashlib
import json
import logging
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np
from tqdm import tqdm

from seqport import hub
from seqport.backends import Backend, get_backend, memory, on_host
from seqport.collators import DataCollatorForSeq2Seq
from seqport.data import DataArguments, Example, TokenizedDataset
from seqport.data.cells import as_text
from seqport.data.inspection import cut_warning
from seqport.data.templates import Template
from seqport.errors import UsageError, check_counts
from seqport.flags import first_set
from seqport.generation import GenerationConfig
from seqport.inference import agreement, batches, generation_settings, inputs
from seqport.inference.loading import SavedModel
from seqport.inference.long_documents import Reading, resolve
from seqport.inference.results import Summary, as_summaries, with_reading
from seqport.inference.trimming import to_whole_sentences
from seqport.models import native
from seqport.models.config import task_settings
from seqport.models.protocol import OptionalMembers, generate_summaries, is_decoder_only
from seqport.tokenization.identity import tokenizer_digest

logger = logging.getLogger(__name__)

# A backend serves the whole process, and neither the frameworks nor the tokenizers promise to bear two callers.
TURN = threading.RLock()


Document = str | Mapping[str, Any] | Example  # a text, the fields of the model's template, or a row as it was read


class Summarizer:
    """Summarizes with the prefix, the source length and the generation settings that a model was saved with.

    The weights are prepared once, so make another after training the model further. Threads may share one.
    """

    @hub.asking_once()
    def __init__(
        self,
        model_name_or_path: str | Path | Any,
        *,
        backend: str | Backend = "auto",
        device: str = "auto",
        tokenizer: Any = None,
        source_prefix: str | None = None,
        source_template: str | None = None,
        system_prompt: str | None = None,
        max_source_length: int | None = None,
        long_documents: str | None = None,
        window_length: int | None = None,
        whole_sentences: bool | None = None,
        batch_size: int = 8,
        seed: int = 42,
        model_source: str | None = None,
        portable_kernels: bool = False,
        dtype: Any = None,
        cache_dir: str | Path | None = None,
        revision: str | None = None,
        token: str | None = None,
        local_files_only: bool = False,
        **settings: Any,
    ) -> None:
        """The model may also be one that is loaded already, with its `tokenizer`. `settings` are for generation."""
        check_counts(batch_size=batch_size, max_source_length=max_source_length)
        model = model_name_or_path
        self._run_settings: dict[str, Any] = {}
        if isinstance(model, str | Path):
            self._run_settings = SavedModel(str(model)).run_settings
            source = model_source or self._run_settings.get("model_source", "builtin")
            where = {"cache_dir": cache_dir, "revision": revision, "token": token, "local_files_only": local_files_only}
            saved = SavedModel(str(model), where, source)
            generation_settings.check(settings)
            chosen = get_backend(native.prepare(source, backend), device, portable_kernels=portable_kernels)
            tokenizer = saved.load_tokenizer() if tokenizer is None else tokenizer
            model = saved.load_to_use(chosen, chosen.dtype_named(dtype or "float32"))

        self.model = native.adopt(model, device)
        self._dtype = dtype and self.model.backend.dtype_named(dtype)
        self.tokenizer = tokenizer = inputs.prompting(tokenizer, inputs.config_of(self.model), system_prompt)
        self.batch_size = batch_size
        self.warns_of_cuts = True  # in each call. A caller that makes many may rather say so once.
        agreement.reconcile(self.model, tokenizer)
        self.generation_config: GenerationConfig = generation_settings.resolve(self.model, settings, tokenizer)
        self._source_prefix = source_prefix
        self._source_template = source_template
        saved_choice = task_settings(inputs.config_of(self.model)).get("whole_sentences")
        self._trims = saved_choice if whole_sentences is None else whole_sentences
        if self._trims and tokenizer is None:
            raise UsageError("`whole_sentences` needs the tokenizer. Pass it too.")
        self.reading = self._reading(long_documents, window_length, max_source_length)
        self.reading.check(self.model)
        self._settings = settings | {"max_length": self.generation_config.longest, "seed": seed}
        self._settings.pop("max_new_tokens", None)

    @overload
    def __call__(self, texts: Document) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, texts: Iterable[Document]) -> list[str]: ...
    def __call__(self, texts: Document | Iterable[Document]) -> str | list[str]:
        """The summary of a text, or those of several, in their order."""
        if isinstance(texts, str | Mapping | Example):
            return self.summarize([texts])[0].text
        return [summary.text for summary in self.summarize(texts)]

    def summarize(self, texts: Iterable[Document]) -> list[Summary]:
        rows, originals = self._tokenized(texts)
        return self.summarize_rows(rows, originals)

    def summarize_rows(self, rows: Any, originals: Sequence[Example] | None = None) -> list[Summary]:
        """Of a TokenizedDataset, or of a list of rows with `input_ids`."""
        return self._candidates(rows, originals, 1)[0]

    def candidates(self, texts: Iterable[Document], count: int) -> list[list[Summary]]:
        """For each text, so many samples or, if it does not sample, the best of at least so many beams."""
        check_counts(count=count)
        return list(map(list, zip(*self._candidates(*self._tokenized(texts), count), strict=True)))

    def sources(self, texts: Iterable[Document]) -> TokenizedDataset:
        """The rows from which `generate` or `search` writes these texts' summaries."""
        return self._last_sources(*self._tokenized(texts))

    def generate(
        self, input_ids: np.ndarray, attention_mask: np.ndarray | None = None, count: int = 1, images: Any = None
    ) -> np.ndarray:
        """The summaries of one padded batch, as token ids: `count` for each row."""
        batch = {"input_ids": input_ids, "attention_mask": attention_mask}
        batch |= {} if images is None else {"images": images}
        full = batches.filled(batch, self.batch_size, self.model.backend)
        ids = self.search(**{**full, **self._settings, **self._asking_for(count)})
        if len(ids) != len(full["input_ids"]) * count:
            raise UsageError(f"The model wrote {len(ids)} summaries for {len(full['input_ids'])} rows.")
        if self._trims:
            with TURN:
                ids = to_whole_sentences(ids, self.tokenizer, self.generation_config)
        return ids[: len(input_ids) * count]

    def search(self, input_ids: np.ndarray, attention_mask: np.ndarray | None, **settings: Any) -> np.ndarray:
        """The model's own `generate`, on the prepared weights and in its turn."""
        backend = self.model.backend
        cure = "Lower `batch_size`, `num_beams` or `max_source_length`, or read in `long_documents='windows'`."
        with TURN, backend.autocast(self._dtype or backend.compute_dtype), memory.advising(backend, cure):
            input_ids = agreement.readable(on_host(input_ids), self.model, self.tokenizer)
            generated = generate_summaries(self.model, input_ids, attention_mask, **settings, **self._prepared)
        return on_host(getattr(generated, "sequences", generated))

    def fingerprint(self) -> str:
        """A digest of all that decides a summary besides its text, short of rounding."""
        model, digest = self.model, hashlib.sha256()
        tensors = (
            model.named_parameters() if hasattr(model, "named_parameters") else model.trainable_parameters().items()
        )
        for _, tensor in tensors:
            digest.update(np.ascontiguousarray(model.backend.to_numpy(tensor)).data)
        config = {name: x for name, x in inputs.config_of(model).items() if not name.startswith("_")}
        settings = [config, self.generation_config.in_full(), self._settings["seed"], self._trims, self._dtype]
        settings += [self._tokenizing, self.reading, self.tokenizer is not None and tokenizer_digest(self.tokenizer)]
        settings += [model.fingerprint] if hasattr(model, "adapter_config") else []  # It holds the adapter's scale.
        digest.update(json.dumps(settings, sort_keys=True, default=str).encode())
        return digest.hexdigest()

    @functools.cached_property
    def template(self) -> Template | None:
        given = self._source_template
        text = inputs.default_template(inputs.config_of(self.model)) if given is None else given
        return Template(text) if text else None

    @functools.cached_property
    def _prepared(self) -> dict[str, Any]:
        members = OptionalMembers.of(self.model)
        prepared = {"prepared": members.prepare_weights()} if members.prepare_weights else {}
        is_its_own = self.reading.window_length == (members.window_length or 0)
        return prepared if is_its_own else prepared | {"window_length": self.reading.window_length}

    def _asking_for(self, count: int) -> dict[str, Any]:
        config = self.generation_config
        beams = {} if config.do_sample else {"num_beams": max(config.num_beams, count)}
        return {} if count == 1 else {"num_return_sequences": count, **beams}

    def _candidates(self, rows: Any, originals: Sequence[Example] | None, count: int) -> list[list[Summary]]:
        """Every row's first, then every row's second, and so on."""
        sources = self._last_sources(rows, originals)
        collate = DataCollatorForSeq2Seq(self.tokenizer)
        found: dict[int, list[Summary]] = {}
        planned = batches.longest_first(np.array([len(row["input_ids"]) for row in sources]), self.batch_size)
        for places in tqdm(planned, "Summarizing", unit=" batches", delay=2, leave=False, disable=None):
            with TURN:
                batch = collate([sources[place] for place in places])
                ids = self.generate(batch["input_ids"], batch["attention_mask"], count, batch.get("images"))
                written = as_summaries(ids, self.tokenizer, self.generation_config)
            found.update(zip(places, batches.chunks(written, count), strict=True))
        return [with_reading([found[place][rank] for place in range(len(rows))], rows) for rank in range(count)]

    def _reading(self, way: str | None, window_length: int | None, max_source_length: int | None) -> Reading:
        config = inputs.config_of(self.model)
        positions = None if is_decoder_only(self.model) else config.get("max_position_embeddings")  # or 131,072
        usual = positions or DataArguments.max_source_length
        usual = task_settings(config).get("max_source_length", usual)
        usual = self._run_settings.get("max_source_length", usual)
        return resolve(config, way, window_length, max_source_length, usual)

    @functools.cached_property
    def _tokenizing(self) -> dict[str, Any]:
        """How texts become rows, as `TokenizedDataset` takes it."""
        config, prefix = inputs.config_of(self.model), self._source_prefix
        template = self.template.text if self.template else None
        positions = None if self.reading.window_length else inputs.positions(config, "encoder")
        return {
            "prefix": first_set(prefix, inputs.default_prefix(config, self._run_settings, template)),
            "max_source_length": inputs.clamped("max_source_length", self.reading.max_source_length, positions),
            "max_target_length": DataArguments.max_target_length,
            "long_documents": self.reading.long_documents,
        }

    def _tokenized(self, texts: Iterable[Document]) -> tuple[TokenizedDataset, list[Example]]:
        """Tidied as a file's cells are, so that a text gets the summary that it would get in a file."""
        if self.tokenizer is None:
            raise UsageError("A model that is loaded already needs its tokenizer. Pass `tokenizer`.")
        originals = _documents(texts, self.template)
        tidied = [replace(row, text=as_text(row.text)) for row in originals]
        with TURN:
            if self.template:
                prefix, limit = self._tokenizing["prefix"], self._tokenizing["max_source_length"]
                inputs.check_room(self.tokenizer, prefix, self.template.text, limit)
            rows = TokenizedDataset(tidied, self.tokenizer, **self._tokenizing)
        lengths, limit = np.asarray(rows.sources.full_lengths), rows.sources.max_length
        if self.warns_of_cuts and rows.long_documents != "parts" and (lengths > limit).any():
            logger.warning("%s", cut_warning("the documents", lengths, limit, rows.long_documents))
        return rows, originals

    def _last_sources(self, rows: Any, originals: Sequence[Example] | None) -> Any:
        if getattr(rows, "long_documents", None) != "parts":
            return rows
        from seqport.inference.parts import condensed

        with TURN:
            return condensed(rows, lambda parts: [summary.text for summary in self.summarize_rows(parts)], originals)


def _documents(texts: Iterable[Document], template: Template | None) -> list[Example]:
    if isinstance(texts, bytes | dict | Path) or not isinstance(texts, Iterable):
        raise UsageError(f"A summarizer takes a text or a list of texts, not {type(texts).__name__}.")
    documents = []
    for place, text in enumerate(texts):
        start, tail, images = 0, 0, text.images if isinstance(text, Example) else ()
        if isinstance(text, Example):
            start, tail, text = text.start, text.tail, text.text
        elif template and isinstance(text, str | Mapping):
            text, start, tail = template.fill_and_locate(text)
        if not isinstance(text, str):
            raise UsageError(f"A summarizer takes texts, but item {place} is {text!r:.60}. Remove or replace it.")
        documents.append(Example(place, text.encode(errors="replace").decode(), (), {}, start, tail, images))
    return documents
