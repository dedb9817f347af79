"""A model with its tokenizer and its task, ready to turn one batch of sources into summaries."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from seqport import identity
from seqport.backends import memory, on_host
from seqport.collators.seq2seq import padded
from seqport.data import Example, TokenizedDataset
from seqport.data.cells import as_document
from seqport.data.datasets import Batch
from seqport.errors import UsageError
from seqport.generation import GenerationConfig
from seqport.generation.config import overlaid
from seqport.inference import batches, special_tokens
from seqport.inference.endings import Endings, Fitting, Texts
from seqport.inference.task import Task
from seqport.metrics.base import Part
from seqport.metrics.length import Limit
from seqport.models.parameters import HostView
from seqport.models.protocol import Model
from seqport.tokenization import Tokenizer, decode_summaries
from seqport.tokenization.saving import tokenizer_digest

_TO_SAVE_MEMORY = "Lower `batch_size`, `num_beams` or `max_source_length`, or read in `long_documents='windows'`."

Summarize = Callable[[TokenizedDataset], Sequence[str]]


class Condense(Protocol):
    def __call__(
        self, rows: TokenizedDataset, summarize: Summarize, originals: Sequence[Example]
    ) -> tuple[TokenizedDataset, list[list[Part]]]:
        """Rows that fit the model in place of those that do not, and each row's parts."""


@dataclass(eq=False)
class Weights:
    """What the writers of one model share. Its weights are prepared once, and threads take turns at it."""

    model: Model
    capture: str | None = None  # Without one, the caller's choice of steps to capture stands.
    turn: threading.RLock = field(default_factory=threading.RLock)

    @functools.cached_property
    def prepared(self) -> dict[str, Any]:
        return {"prepared": self.model.prepare_weights()} if self.model.prepare_weights else {}


@dataclass(frozen=True)
class Writer:
    weights: Weights
    tokenizer: Tokenizer | None
    task: Task
    batch_size: int = 8
    dtype: str | None = None  # Without one, it multiplies in the caller's dtype.
    condense: Condense | None = None  # Rows that are read in parts need this.
    is_seeded: bool = True  # If not, samples follow `set_seed`, as in transformers.

    @property
    def model(self) -> Model:
        return self.weights.model

    @functools.cached_property
    def generation_config(self) -> GenerationConfig:
        return self.task.generation_config

    @property
    def pad(self) -> int:
        pads = (getattr(owner, "pad_token_id", None) for owner in (self.generation_config, self.tokenizer))
        return next((pad for pad in pads if pad is not None), 0)

    def rows(self, examples: Sequence[Example]) -> TokenizedDataset:
        """A text that was not read from a file is tidied as a file's are, so that it gets the same summary."""
        if self.tokenizer is None:
            raise UsageError("A model that is loaded already needs its tokenizer. Pass `tokenizer`.")
        task = self.task
        tidied = (replace(row, text=as_document(row.text)) if row.original is None else row for row in examples)
        with self.weights.turn:
            task.check_room(self.tokenizer)
            return TokenizedDataset(
                [replace(row, references=()) for row in tidied],  # No loss is taken, so they need no tokens.
                self.tokenizer,
                prefix=task.source_prefix,
                prompt=task.prompt_for("predict"),
                max_source_length=task.max_source_length,
                max_target_length=task.val_max_target_length,
                long_documents=task.long_documents,
            )

    def within(self, limit: Limit) -> "Writer":
        return replace(self, task=self.task.within(limit).searching(self.model, self.tokenizer, {}))

    def generate(self, batch: Batch, count: int = 1) -> np.ndarray:
        """The summaries of one padded batch, as token ids: `count` for each row."""
        sources = {name: batch[name] for name in ("input_ids", "attention_mask", "images") if name in batch}
        if not self.task.limit:
            ids = self._search(sources, count, {})
            return Endings(*self._for_endings()).whole_sentences(ids) if self.task.whole_sentences else ids

        def search(rows: Sequence[int], count: int, changes: dict[str, Any]) -> np.ndarray:
            # Another library's samples depend on the rows beside them.
            groups = [[row] for row in rows] if "seed" in changes and not self.model.prepare_weights else [rows]
            found = [ids for group in groups for ids in self._search(batches.some(sources, group), count, changes)]
            return padded(found, max(map(len, found)), self.pad)

        needs = self._for_endings()
        vocabulary = self.model.vocabulary_size or len(self.tokenizer or ())
        rows = list(on_host(sources["input_ids"]))
        return Fitting(*needs, self.task.limit, search, self._wider, rows, vocabulary).summaries(count)

    def _search(self, batch: Batch, count: int, changes: dict[str, Any]) -> np.ndarray:
        model, rows, sources = self.model, len(batch["input_ids"]), dict(self.filled(batch))
        settings = overlaid(self._settings(count), changes) | self.weights.prepared
        with self._running():
            input_ids = special_tokens.readable(on_host(sources.pop("input_ids")), model, self.tokenizer)
            generated = model.summaries(input_ids, sources.pop("attention_mask", None), **sources, **settings)
            ids = on_host(getattr(generated, "sequences", generated))
        if len(ids) != len(input_ids) * count:
            raise UsageError(f"The model wrote {len(ids)} summaries for {len(input_ids)} rows.")
        return ids[: rows * count]

    def filled(self, batch: Batch) -> Batch:
        """With as many rows as static shapes want for sources of this length."""
        mask = batch.get("attention_mask")
        longest = len(batch["input_ids"][0]) if mask is None else np.count_nonzero(mask, axis=1).max()
        rows = max(len(batch["input_ids"]), batches.rows_that_fit(longest, self.batch_size))
        return batches.filled(batch, rows, self.model.backend)

    def texts(self, ids: np.ndarray) -> list[str]:
        assert self.tokenizer is not None
        with self.weights.turn:
            return decode_summaries(self.tokenizer, ids)

    def hit_limit(self, ids: np.ndarray) -> np.ndarray:
        """Which summaries ran into the length limit, rather than ending of their own accord."""
        return (ids[:, self.generation_config.longest - 1 :] != self.pad).any(1)

    def digest(self) -> str:
        """Of all that decides a summary besides its text, short of rounding."""
        model = self.model
        weights = identity.of_weights(HostView(model.backend, model.tensors())) if model.backend else model.name_or_path
        config = {name: value for name, value in model.config_values.items() if not name.startswith("_")}
        tokenizer = self.tokenizer is not None and tokenizer_digest(self.tokenizer)
        return identity.digest([weights, model.fingerprint, config, tokenizer, vars(self.task), self.dtype])

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        with self.weights.turn, contextlib.ExitStack() as stack:
            if backend := self.model.backend:
                stack.enter_context(backend.turn)
                stack.enter_context(backend.autocast(self.dtype or backend.compute_dtype))
                stack.enter_context(backend.capturing(self.weights.capture))
                stack.enter_context(memory.advising(backend, _TO_SAVE_MEMORY))
            yield

    def _settings(self, count: int) -> dict[str, Any]:
        """Only those that are not the model's own, so that a simple `generate` need take few."""
        config, own = self.generation_config, self.model.generation_config or GenerationConfig()
        settings = {name: value for name, value in self.task.search.items() if value != getattr(own, name, None)}
        settings = {name: value for name, value in settings.items() if not name.endswith("_new_tokens")}
        settings |= {"max_length": config.longest} | ({"seed": self.task.seed} if self.is_seeded else {})
        settings |= (
            {"min_length": config.shortest} if config.shortest != own.shortest or "min_length" in settings else {}
        )
        if count > 1:
            settings["num_return_sequences"] = count
            settings |= {} if config.do_sample else {"num_beams": max(config.num_beams, count)}
        is_its_own_window = self.task.window_length == (self.model.window_length or 0)
        return settings if is_its_own_window else settings | {"window_length": self.task.window_length}

    def _for_endings(self) -> tuple[GenerationConfig, int, list[int], Texts]:
        if self.tokenizer is None:
            raise UsageError("`whole_sentences`, `max_words` and `sentences` need the tokenizer. Pass it too.")
        return self.generation_config, self.pad, self.tokenizer.all_special_ids, self.texts

    def _wider(self, count: int, penalty: float) -> dict[str, Any] | None:
        """Groups of beams for the built-in search and for a model that cannot sample. Any other draws samples."""
        if self.model.generation_config is None:
            return None
        if (
            self.model.prepare_weights or "do_sample" in self.model.lacking_settings
        ) and not self.generation_config.do_sample:
            return {"num_beams": count, "num_beam_groups": count, "diversity_penalty": penalty}
        cautious = {} if self.generation_config.do_sample else {"top_k": 10, "temperature": 0.7}
        return {"do_sample": True, "num_beams": 1, "seed": self.task.seed + count, **cautious}
