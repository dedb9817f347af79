"""How a model reads and writes. It is resolved here alone, and saved with the model in its configuration."""

import contextlib
import dataclasses
import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any

from seqport.data.converting import Template
from seqport.data.tokenized import LONG_DOCUMENTS, TokenColumn, TokenizedDataset, column_class
from seqport.errors import UsageError, check_counts
from seqport.flags import first_set
from seqport.generation.config import (
    SEARCH_SETTINGS,
    SETTINGS,
    GenerationConfig,
    in_effect,
    one_summary_a_row,
    settings_of,
)
from seqport.inference import special_tokens
from seqport.inference.prompts import EARLIER_INSTRUCTION, INSTRUCTION, LengthPrompt, asking_for
from seqport.metrics.length import Limit
from seqport.models.config import positions, task_settings
from seqport.models.families import is_decoder_only
from seqport.models.protocol import Model, as_model
from seqport.tokenization import Tokenizer

logger = logging.getLogger(__name__)

SOURCE_LENGTH = 1024
TARGET_LENGTH = 128
WINDOW_LENGTH = 512
DOCUMENT_LENGTH = 16_384  # A document that is read in windows is cut here.
SHORTEST_WINDOW = 8
BY_A_FUNCTION = "a function"

_FORMAT = "seqport_format"
_LENGTHS = ("max_source_length", "max_target_length", "val_max_target_length")


@dataclass(frozen=True)
class Task:
    source_prefix: str = ""
    source_template: str = ""
    system_prompt: str = ""
    image_column: str = ""
    image_options: str = ""
    max_source_length: int = SOURCE_LENGTH  # of a document or, when it is read in parts, of each part
    max_target_length: int = TARGET_LENGTH
    val_max_target_length: int = TARGET_LENGTH
    long_documents: str = "auto"
    window_length: int = 0  # It is set only for windows.
    whole_sentences: bool = False
    max_words: int = 0  # 0 is no limit.
    sentences: int = 0
    teach_length: bool = False
    seed: int = 42
    model_source: str = "builtin"
    # If the model was tuned on cleaned text: BY_A_FUNCTION, or the digest of the script that did the cleaning.
    cleaned_by: str = ""
    is_tuned: bool = False  # The lengths are those of a run, and no mere defaults.
    # The generation settings in force, and the token ids of config.json that the tokenizer has corrected.
    search: Mapping[str, Any] = field(default_factory=dict)
    token_ids: Mapping[str, Any] = field(default_factory=dict)
    asks_for_a_minimum: bool = False  # The search's least length was given, and did not come with the model.

    # Resolving

    @classmethod
    def resolve(
        cls, config: Mapping[str, Any], can_grow: bool = False, usual_length: int | None = None, **given: Any
    ) -> "Task":
        """How the model with this config.json reads. What is not given, or is None, is as it was saved.

        The lengths are clamped to the model's positions, unless those `can_grow`. `usual_length` takes the place
        of the source length that it was saved with.
        """
        given = {name: value for name, value in given.items() if value is not None}
        check_counts(**{name: given[name] for name in (*_LENGTHS, "max_words", "sentences") if name in given})
        saved = task_settings(config)
        values = {name: saved[name] for name in _SAVED if saved.get(name) is not None} | given
        values["source_prefix"] = first_set(given.get("source_prefix"), _prefix(config, values.get("source_template")))
        if "max_target_length" in given and "val_max_target_length" not in given:
            values["val_max_target_length"] = given["max_target_length"]
        task = cls(**values | _reading(config, given, usual_length), is_tuned="max_source_length" in saved)
        return task if can_grow else task._within_positions(config, given)

    @classmethod
    def of(cls, model: Model, tokenizer: Tokenizer | None, search: Mapping[str, Any], **given: Any) -> "Task":
        """Of a model that is loaded, with these generation settings over its own."""
        task = cls.resolve(model.config_values, **given)
        if task.window_length and model.window_length is None:
            raise UsageError(
                "Windows need a built-in model with an encoder. For any other, pass `long_documents='parts'`."
            )
        token_ids, own = special_tokens.corrected(model, tokenizer)
        return replace(task, search=settings_of(own), token_ids=token_ids).searching(model, tokenizer, search)

    def searching(self, model: Model, tokenizer: Tokenizer | None, settings: Mapping[str, Any]) -> "Task":
        """With these generation settings on top, within the model's positions."""
        config = one_summary_a_row(self.generation_config, settings)
        for name in model.lacking_settings:
            if getattr(config, name) not in (usual := getattr(GenerationConfig, name), []):
                raise UsageError(
                    f"{model.library} cannot generate with {name}. "
                    f"Set it to {json.dumps(usual)} in `generation_config`, or use the original model."
                )
        asks = any(settings.get(name) is not None for name in ("min_length", "min_new_tokens"))
        if self.limit and config.shortest:
            if asks:
                logger.warning("`min_length` gives way to the limit of %s.", self.limit)
            config = config.updated(min_length=0)
        if asks and config.shortest > config.longest:
            raise UsageError(
                f"A summary cannot have {config.shortest} tokens at least and {config.longest} at most. "
                "Lower `min_length`, or raise `max_length`."
            )
        # A model that was saved to write summaries of one length keeps that, until it is given another limit.
        is_new_limit = config.longest != self.generation_config.longest
        if not asks and (config.shortest > config.longest or (config.shortest == config.longest and is_new_limit)):
            config = config.updated(min_length=0)
        if model.max_positions is not None and config.longest > model.max_positions:
            logger.warning("Summaries end at %d tokens, the model's number of positions.", model.max_positions)
            config = config.updated(max_length=model.max_positions)
        # The model's vocabulary may yet grow to its tokenizer's.
        size = model.vocabulary_size
        config.validate_for(size and max(size, len(tokenizer) if isinstance(tokenizer, Sized) else 0))
        search = MappingProxyType(settings_of(config))
        room = self.max_source_length
        if model.is_decoder_only and (shared := positions(model.config_values, "decoder")):
            room = min(room, _room_for_a_prompt(shared, config.longest))
        return replace(self, search=search, max_source_length=room, asks_for_a_minimum=asks or self.asks_for_a_minimum)

    def within(self, limit: Limit) -> "Task":
        """With the counts that this limit sets in place of its own."""
        return replace(self, max_words=limit.words or self.max_words, sentences=limit.sentences or self.sentences)

    def taught(self, summary_lengths: Iterable[int]) -> "Task":
        """Without the least length that the model came with, if that would forbid a summary that it is trained on."""
        config = self.generation_config
        if self.asks_for_a_minimum or not config.shortest or not any(0 < n < config.shortest for n in summary_lengths):
            return self
        logger.info(
            "The model's min_length of %d is dropped, since it is trained on shorter summaries.", config.shortest
        )
        return replace(self, search=MappingProxyType(settings_of(config.updated(min_length=0))))

    def trained_on(self, rows: TokenizedDataset) -> "Task":
        """The model will read as these rows were made, whatever it was saved with."""
        prefix = rows.prefix or (self.source_prefix if rows.opening.startswith(self.source_prefix) else "")
        # Whether it reads in windows is the model's to say.
        otherwise = "auto" if rows.long_documents == "windows" else rows.long_documents
        cleaned_by = self.cleaned_by or BY_A_FUNCTION * rows.is_cleaned(prefix)
        return replace(
            self.taught(rows.target_lengths),
            source_prefix=prefix,
            max_source_length=rows.sources.max_length,
            max_target_length=rows.targets.max_length,
            long_documents="windows" if self.window_length else otherwise,
            cleaned_by=cleaned_by,
            teach_length=isinstance(rows.prompt, LengthPrompt) and rows.prompt.teaches,
            is_tuned=True,
        )

    # Using

    @property
    def generation_config(self) -> GenerationConfig:
        """A copy, so a change to it changes nothing here."""
        config = GenerationConfig()
        vars(config).update(self.search)
        return config

    @property
    def template(self) -> Template | None:
        return Template.of(self.source_template)

    @property
    def limit(self) -> Limit:
        return Limit(self.max_words, self.sentences)

    @property
    def prompt(self) -> str:
        """The prefix as the model gets it when it summarizes."""
        return asking_for(self.limit, self.source_prefix, self.teach_length)

    def prompt_for(self, split: str) -> LengthPrompt | None:
        """A limit is for summarizing, and changes no training row."""
        if split == "train":
            return LengthPrompt(Limit(), is_taught=True, teaches=True) if self.teach_length else None
        return LengthPrompt(self.limit, self.teach_length) if self.limit else None

    @property
    def cuts_rows(self) -> bool:
        """Whether it reads only the start of a long text that is not a whole file."""
        return self.long_documents in ("auto", "truncate")

    @property
    def unbroken_length(self) -> int:
        """The longest source that the model should be given where there are no windows, as in transformers."""
        return self.window_length or self.max_source_length

    def check_room(self, tokenizer: Tokenizer, limit: int | None = None) -> None:
        """Refuse a prefix and a template that leave no room for a document."""
        if instruction := self.prompt + (self.template.opening if self.template else ""):
            column: TokenColumn = column_class(tokenizer)(tokenizer, limit or self.max_source_length)
            column.check_room(instruction)

    # Saving

    def as_saved(self) -> dict[str, Any]:
        """For config.json, where transformers 4's pipeline also looks for the prefix and the search."""
        defaults = Task()
        saved = {
            name: x for name in _SAVED if name not in _LENGTHS and (x := getattr(self, name)) != getattr(defaults, name)
        }
        saved |= {name: getattr(self, name) for name in _LENGTHS if self.is_tuned}
        if self.search:
            # That pipeline fills in beams and a length of its own where these have none.
            config = self.generation_config
            saved |= {name: value for name, value in in_effect(config.to_dict()).items() if name in SEARCH_SETTINGS}
            saved |= {"num_beams": config.num_beams, "max_length": config.longest, "max_new_tokens": None}
        return saved | {"prefix": self.source_prefix, _FORMAT: 1}

    def config_changes(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """The values that put this task into a config.json."""
        ours = {*_SAVED, *(SETTINGS if self.search else ())}
        others = {name: value for name, value in task_settings(config).items() if name not in ours}
        tasks = (config.get("task_specific_params") or {}) | {"summarization": others | self.as_saved()}
        return {"task_specific_params": tasks, **self.token_ids}

    def store_in(self, model: Any) -> None:
        """For the model's owner alone to call."""
        members = as_model(model)
        if members.config is not None:
            tasks = {"task_specific_params": getattr(members.config, "task_specific_params", None)}
            for name, value in self.config_changes(tasks).items():
                setattr(members.config, name, value)
        if members.generation_config is not None and self.search:
            model.generation_config = self.generation_config

    @contextlib.contextmanager
    def lent_to(self, model: Any) -> Iterator[None]:
        """Inside, the model generates and saves with this task. Afterwards it is as its owner left it."""
        members = as_model(model)
        names = ("task_specific_params", *self.token_ids) if members.config is not None else ()
        before = {name: getattr(members.config, name) for name in names if hasattr(members.config, name)}
        try:
            self.store_in(model)
            yield
        finally:
            for name in names:
                if name in before:
                    setattr(members.config, name, before[name])
                else:
                    delattr(members.config, name)
            if members.generation_config is not None:
                model.generation_config = members.generation_config

    def _within_positions(self, config: Mapping[str, Any], given: Mapping[str, Any]) -> "Task":
        hint = " --resize_position_embeddings would extend it." * (config.get("model_type") == "pegasus")
        limits = {"window_length" if self.window_length else "max_source_length": positions(config, "encoder")}
        if is_decoder_only(config) and (shared := positions(config, "decoder")):
            longest = max(self.max_target_length, self.val_max_target_length)
            limits["max_source_length"] = _room_for_a_prompt(shared, longest)
        limits |= {name: positions(config, "decoder") for name in _LENGTHS[1:] if name in given}
        clamped = {name: limit for name, limit in limits.items() if limit and getattr(self, name) > limit}
        for name, limit in clamped.items():
            logger.warning("`%s=%d` is clamped to the model's %d positions.%s", name, getattr(self, name), limit, hint)
        return replace(self, **clamped)  # type: ignore[arg-type]


_SAVED_OTHERWISE = ("source_prefix", "is_tuned", "search", "token_ids", "asks_for_a_minimum")
_SAVED = [each.name for each in dataclasses.fields(Task) if each.name not in _SAVED_OTHERWISE]
READING = ("source_prefix", *(name for name in _SAVED if name not in ("cleaned_by", "model_source")))


def with_run_settings(config: Mapping[str, Any], run: Mapping[str, Any], is_a_checkpoint: bool) -> dict[str, Any]:
    """The task_specific_params of a model from an earlier release, which kept a part of the task in run_settings.json.

    A checkpoint's own values come first, since the settings beside it may be those of a run that it replaces.
    """
    saved = task_settings(config)
    if _FORMAT in saved or not run or not run.get("do_train", True):
        return {}
    of_the_run = {name: run[name] for name in (*_LENGTHS, "seed", "model_source") if run.get(name) is not None}
    of_the_run |= {"prefix": run["source_prefix"]} if run.get("source_prefix") is not None else {}
    merged = of_the_run | saved if is_a_checkpoint else saved | of_the_run
    return {"task_specific_params": (config.get("task_specific_params") or {}) | {"summarization": merged}}


def _prefix(config: Mapping[str, Any], template: str | None) -> str:
    """A chat model is told what to do, unless a template that it was not tuned with does that."""
    saved = task_settings(config)
    prefix = str(saved.get("prefix", config.get("prefix") or INSTRUCTION * is_decoder_only(config)) or "")
    is_new = template and template != saved.get("source_template")
    return "" if is_new and prefix in (INSTRUCTION, EARLIER_INSTRUCTION) else prefix


def _reading(config: Mapping[str, Any], given: Mapping[str, Any], usual: int | None) -> dict[str, Any]:
    """Which way a long document is read, and in what lengths."""
    saved, window, length = task_settings(config), given.get("window_length"), given.get("max_source_length")
    way = given.get("long_documents") or saved.get("long_documents", "auto")
    if way not in LONG_DOCUMENTS:
        raise UsageError(f"`long_documents` must be one of {', '.join(LONG_DOCUMENTS)}, not {way!r}.")
    if window is not None and not (isinstance(window, int) and window >= SHORTEST_WINDOW):
        raise UsageError(f"`window_length` must be {SHORTEST_WINDOW} tokens or more, not {window!r}.")
    own_window = saved["window_length"] if saved.get("long_documents") == "windows" else None
    if way == "windows":
        length = length or (own_window and saved.get("max_source_length")) or DOCUMENT_LENGTH
        window = window or own_window or min(WINDOW_LENGTH, positions(config, "encoder") or WINDOW_LENGTH)
        return {"long_documents": way, "max_source_length": length, "window_length": window}
    if window and way in ("auto", "truncate"):
        logger.warning("`window_length` changes nothing unless `long_documents` is windows or parts.")
    # A chat model may claim 131,072 positions, which no cache could hold.
    of_the_model = None if is_decoder_only(config) else config.get("max_position_embeddings")
    usual = usual or saved.get("max_source_length") or of_the_model
    length = (way == "parts" and window) or length or own_window or usual or SOURCE_LENGTH
    return {"long_documents": way, "max_source_length": length, "window_length": 0}


def _room_for_a_prompt(shared_positions: int, longest_summary: int) -> int:
    """A decoder-only model's summary follows its prompt, which keeps at least half of the positions."""
    return max(shared_positions - longest_summary, shared_positions // 2)
