"""Generation settings, under the names of transformers' GenerationConfig."""

import copy
import difflib
import math
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

from seqport import files, hub
from seqport.errors import UsageError
from seqport.flags import as_list

FILE = "generation_config.json"
DEFAULT_MAX_LENGTH = 128  # transformers' 20 cuts nearly every summary short
MOST_BEAMS = 256
MOST_SAMPLES = 4096
MOST_TOKENS = 65_536

# Settings that would change the text and that we lack, each with the value at which it does nothing.
_UNSUPPORTED: dict[str, Any] = {
    **dict.fromkeys(("force_words_ids", "forced_decoder_ids", "constraints", "exponential_decay_length_penalty")),
    **dict.fromkeys(("min_p", "top_h", "dola_layers", "watermarking_config", "max_time", "sequence_bias")),
    **dict.fromkeys(("epsilon_cutoff", "eta_cutoff", "penalty_alpha"), 0),
    **dict.fromkeys(("typical_p", "guidance_scale"), 1),
    **dict.fromkeys(("output_attentions", "output_hidden_states", "output_logits"), False),
    **dict.fromkeys(("remove_invalid_values", "renormalize_logits", "token_healing"), False),
    "stop_strings": None,
}
SAMPLING = ("temperature", "top_k", "top_p", "min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff")
_CHANGE_NO_TEXT = ("use_cache", "cache_implementation", "low_memory", "synced_gpus", "transformers_version")
_TOKEN_IDS = ("bos_token_id", "decoder_start_token_id", "eos_token_id", "pad_token_id")


class GenerationConfig:
    """An instance holds only what was set, so that it can be laid over a model's own. The class holds the defaults.

    `max_length` and `min_length` count the decoder's start token; the `*_new_tokens` forms do not, and win.
    """

    max_length: int = DEFAULT_MAX_LENGTH
    max_new_tokens: int | None = None
    min_length: int = 0
    min_new_tokens: int | None = None
    num_beams: int = 1
    num_return_sequences: int = 1
    num_beam_groups: int = 1
    diversity_penalty: float = 0.0
    length_penalty: float = 1.0
    early_stopping: bool | str = False
    no_repeat_ngram_size: int = 0
    repetition_penalty: float = 1.0
    encoder_no_repeat_ngram_size: int = 0
    encoder_repetition_penalty: float = 1.0
    bad_words_ids: list[list[int]] | None = None
    suppress_tokens: list[int] | None = None
    begin_suppress_tokens: list[int] | None = None
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int = 50
    top_p: float = 1.0
    bos_token_id: int | None = None
    decoder_start_token_id: int | None = None
    eos_token_id: int | list[int] | None = None
    pad_token_id: int | None = None
    forced_bos_token_id: int | None = None
    forced_eos_token_id: int | list[int] | None = None
    return_dict_in_generate: bool = False
    output_scores: bool = False

    def __init__(self, **settings: Any) -> None:
        self.update(**{name: value for name, value in settings.items() if value is not None})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GenerationConfig) and self.in_full() == other.in_full()

    def __repr__(self) -> str:
        return f"GenerationConfig({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "GenerationConfig":
        """The generation settings in a file. Unsupported ones are kept, and refused only when generating."""
        return cls(**{name: value for name, value in saved.items() if name in SETTINGS})

    @classmethod
    def from_model_config(cls, model_config: Any) -> "GenerationConfig":
        """The settings that older checkpoints keep in config.json."""
        values = dict(model_config) if isinstance(model_config, Mapping) else model_config.to_dict()
        if values.get("max_length") == 20:  # old releases of transformers wrote their default into every file
            del values["max_length"]
        if values.get("force_bos_token_to_be_generated") and values.get("forced_bos_token_id") is None:
            values["forced_bos_token_id"] = values.get("bos_token_id")
        return cls.from_dict(values)

    @classmethod
    def from_pretrained(cls, pretrained_model_name: str | Path, **settings: Any) -> "GenerationConfig":
        """Those of a hub model or a folder, with `settings` on top. The hub's options may be among them."""
        where = {name: settings.pop(name) for name in hub.OPTIONS if name in settings}
        folder = hub.model_folder(pretrained_model_name, weights=False, **where)
        config = files.read_json(folder / "config.json", missing_ok=(folder / FILE).exists())
        return cls.of_model(folder, config).updated(**settings)

    @classmethod
    def of_model(cls, folder: Path, config: Mapping[str, Any]) -> "GenerationConfig":
        if not (folder / FILE).exists():
            return cls.from_model_config(config)
        return cls.from_dict({name: config.get(name) for name in _TOKEN_IDS} | files.read_json(folder / FILE))

    def save_pretrained(self, save_directory: str | Path) -> None:
        Path(save_directory).mkdir(parents=True, exist_ok=True)
        files.write_json(Path(save_directory, FILE), in_effect(self.to_dict()))

    def to_dict(self) -> dict[str, Any]:
        """The length limit, and what differs from the defaults."""
        changed = {name: x for name, x in self.in_full().items() if x != getattr(GenerationConfig, name, None)}
        return changed | {"max_length": self.max_length}

    def in_full(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SUPPORTED} | self.unsupported

    def update(self, **settings: Any) -> None:
        """None switches a setting off, and so does a new one that contradicts it."""
        settings = dict.fromkeys(_contradicted(vars(self), settings)) | settings
        if "max_length" in settings:
            settings.setdefault("max_new_tokens", None)
        if "min_length" in settings:
            settings.setdefault("min_new_tokens", None)
        for name, value in settings.items():
            if isinstance(value, str) and name in SUPPORTED and name != "early_stopping":
                raise UsageError(f"The generation setting {name} cannot be the text {value!r}. Remove the quotes.")
            if name in SETTINGS:
                off = 0 if name == "top_k" else getattr(GenerationConfig, name, None)
                setattr(self, name, off if value is None else value)
            elif name not in _CHANGE_NO_TEXT:
                if name in ("max_words", "sentences"):
                    raise UsageError(f"`{name}` needs a tokenizer to count with. Pass it to a Summarizer.")
                hints = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(name, SUPPORTED, 1))
                raise UsageError(f"The generation setting {name} is not supported.{hints}")

    def updated(self, **settings: Any) -> "GenerationConfig":
        changed = copy.copy(self)
        changed.update(**settings)
        return changed

    def after_prompt(self, length: int) -> "GenerationConfig":
        """With the limits on new tokens turned into limits on the whole, for a decoder that starts with so many."""
        longest = self.max_length if self.max_new_tokens is None else self.max_new_tokens + length
        shortest = self.min_length if self.min_new_tokens is None else self.min_new_tokens + length
        return self.updated(max_length=longest, min_length=shortest)

    def validate(self) -> None:
        if names := [name for name in self.unsupported if self.do_sample or name not in SAMPLING]:
            raise _refusal_of(names)
        banned = (self.suppress_tokens, self.begin_suppress_tokens)
        rules = {
            "the length limit must leave room for a token (max_length above 1)": self.longest > 1,
            "num_beams and num_return_sequences must be at least 1": min(self.num_beams, self.num_return_sequences) > 0,
            "several beams cannot sample; set `do_sample=False` or `num_beams=1`": not self.do_sample
            or self.num_beams == 1,
            "num_return_sequences may exceed num_beams only with do_sample": (
                self.do_sample or self.num_return_sequences <= self.num_beams
            ),
            "num_beam_groups must divide num_beams": self.num_beam_groups > 0
            and not self.num_beams % self.num_beam_groups,
            "num_beam_groups above 1 and a diversity_penalty above 0 need each other": (
                (self.num_beam_groups > 1) == (self.diversity_penalty > 0) and self.diversity_penalty >= 0
            ),
            f"num_beams can be {MOST_BEAMS} at most": self.num_beams <= MOST_BEAMS,
            f"num_return_sequences can be {MOST_SAMPLES:,} at most": self.num_return_sequences <= MOST_SAMPLES,
            "length_penalty must lie between -10 and 10": abs(self.length_penalty) <= 10,
            "penalties and the temperature must be finite": math.isfinite(
                self.repetition_penalty + self.encoder_repetition_penalty + self.diversity_penalty + self.temperature
            ),
            "early_stopping must be true, false or 'never'": self.early_stopping in (True, False, "never"),
            "a repetition_penalty must be above 0": min(self.repetition_penalty, self.encoder_repetition_penalty) > 0,
            "bad_words_ids must be a list of lists of token ids": all(map(_are_ids, as_list(self.bad_words_ids))),
            "suppress_tokens must be a list of token ids": all(_are_ids(ids) for ids in banned if ids),
            # Some models' files have -1 for a token that they lack.
            "token ids must lie between 0 and 2**31": all(
                -1 <= token < 2**31 for name in _TOKEN_IDS for token in as_list(getattr(self, name))
            ),
            "temperature must be above 0": not self.do_sample or self.temperature > 0,
            "top_p must lie between 0 and 1": 0 <= self.top_p <= 1,
            "top_k and no_repeat_ngram_size cannot be negative": (
                min(self.top_k, self.no_repeat_ngram_size, self.encoder_no_repeat_ngram_size) >= 0
            ),
            "decoder_start_token_id must be set": (self.decoder_start_token_id, self.bos_token_id) != (None, None),
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise UsageError(f"Cannot generate: {'; '.join(broken)}.")

    def validate_for(self, vocabulary: int | None) -> None:
        """What can be judged only with the model, once the length limit has been brought within its positions."""
        if self.longest > MOST_TOKENS:
            raise UsageError(
                f"A summary can have {MOST_TOKENS:,} tokens at most, not {self.longest:,}. Lower `max_length`."
            )
        for name in ("forced_bos_token_id", "forced_eos_token_id", "decoder_start_token_id"):
            if strays := [token for token in as_list(getattr(self, name)) if not 0 <= token < (vocabulary or math.inf)]:
                raise UsageError(f"`{name}={strays[0]}` lies outside the model's vocabulary of {vocabulary}.")

    @property
    def unsupported(self) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if name in _UNSUPPORTED}
        return {name: value for name, value in given.items() if value not in (None, [], _UNSUPPORTED[name])}

    @property
    def longest(self) -> int:
        return self.max_length if self.max_new_tokens is None else self.max_new_tokens + 1

    @property
    def shortest(self) -> int:
        return self.min_length if self.min_new_tokens is None else self.min_new_tokens + 1

    @property
    def start_token(self) -> int:
        return (self.bos_token_id or 0) if self.decoder_start_token_id is None else self.decoder_start_token_id

    @property
    def end_tokens(self) -> list[int]:
        return as_list(self.eos_token_id)

    @property
    def banned_words(self) -> list[list[int]]:
        """Banning the end token alone would keep every summary going, so transformers passes over it."""
        return [word for word in self.bad_words_ids or () if len(word) > 1 or word[0] not in self.end_tokens]


def settings_of(config: Any) -> dict[str, Any]:
    """What was set in a GenerationConfig of ours or of transformers."""
    if isinstance(config, GenerationConfig):
        return {name: value for name, value in vars(config).items() if name in SETTINGS}
    return {name: value for name, value in config.to_dict().items() if name in SETTINGS and value is not None}


def one_summary_a_row(own: GenerationConfig, settings: Mapping[str, Any]) -> GenerationConfig:
    if settings.get("num_return_sequences") not in (None, 1):
        raise UsageError("This writes one summary a row. For `num_return_sequences`, call model.generate.")
    return own.updated(**{**settings, "num_return_sequences": 1, "return_dict_in_generate": False})


def check_settings(settings: Mapping[str, Any], own: GenerationConfig | None = None) -> None:
    """Refuse what cannot work, alone or over a model's `own` settings."""
    one_summary_a_row(own or GenerationConfig(decoder_start_token_id=0), settings).validate()
    if unsupported := GenerationConfig(**settings).unsupported:  # A model's own may lie unused, but not the user's.
        raise _refusal_of(unsupported)


def _refusal_of(names: Iterable[str]) -> UsageError:
    return UsageError(
        f"These generation settings are not supported: {', '.join(names)}. Remove them or set them to null, in the "
        f"call or in the model's {FILE} (its config.json, if it has none)."
    )


def overlaid(settings: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """The later ones win. So a limit on the whole replaces one on new tokens."""
    replaced = [f"{side}_new_tokens" for side in ("max", "min") if f"{side}_length" in later]
    replaced += _contradicted(settings, later)
    return {name: value for name, value in settings.items() if name not in replaced} | dict(later)


def in_effect(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that the chosen search ignores, with which transformers refuses to save a model."""
    ignored = [*SAMPLING] if not settings.get("do_sample") else []
    ignored += ["length_penalty", "early_stopping"] if settings.get("num_beams") in (None, 1) else []
    ignored += ["output_scores"] if not settings.get("return_dict_in_generate") else []
    return {name: value for name, value in settings.items() if name not in ignored}


def _contradicted(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> list[str]:
    """The earlier settings that must give way, for the search to be the one that the later ones ask for."""
    names = []
    beams = later.get("num_beams", 1 if later.get("do_sample") else None)
    if isinstance(beams, Integral) and int(beams) > 0:
        names += ["do_sample"] if int(beams) > 1 and earlier.get("do_sample") else []
        names += ["num_beams"] if earlier.get("num_beams") not in (None, beams) else []
        names += ["num_beam_groups", "diversity_penalty"] if beams % (earlier.get("num_beam_groups") or 1) else []
    return [name for name in names if name not in later]


def _are_ids(tokens: object) -> bool:
    is_list = isinstance(tokens, list | tuple) and len(tokens) > 0
    return is_list and all(isinstance(token, Integral) and 0 <= int(token) < 2**31 for token in as_list(tokens))


SUPPORTED = list(GenerationConfig.__annotations__)
SETTINGS = frozenset([*SUPPORTED, *_UNSUPPORTED])
# Old checkpoints keep these in config.json, where transformers 5 refuses to save them.
SEARCH_SETTINGS = SETTINGS.difference(_TOKEN_IDS)
