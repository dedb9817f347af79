"""Generation settings, under the names of transformers' GenerationConfig."""

import dataclasses
import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from seqport.errors import UsageError
from seqport.flags import as_list

DEFAULT_MAX_LENGTH = 128  # transformers' 20 cuts nearly every summary short

# Settings that would change the text and that we lack, each with the value at which it does nothing.
_UNSUPPORTED: dict[str, Any] = {
    **dict.fromkeys(("bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias", "stop_strings")),
    **dict.fromkeys(("force_words_ids", "forced_decoder_ids", "constraints", "exponential_decay_length_penalty")),
    **dict.fromkeys(("min_p", "top_h", "dola_layers", "watermarking_config", "max_time")),
    **dict.fromkeys(("epsilon_cutoff", "eta_cutoff", "penalty_alpha", "diversity_penalty"), 0),
    **dict.fromkeys(("typical_p", "guidance_scale", "num_beam_groups", "encoder_repetition_penalty"), 1),
    **dict.fromkeys(("output_attentions", "output_hidden_states", "output_logits", "output_scores"), False),
    **dict.fromkeys(("return_dict_in_generate", "remove_invalid_values", "renormalize_logits", "token_healing"), False),
    "encoder_no_repeat_ngram_size": 0,
}
_TOKEN_IDS = ("bos_token_id", "decoder_start_token_id", "eos_token_id", "pad_token_id")


@dataclass
class GenerationConfig:
    """`max_length` and `min_length` count the decoder's start token; the `*_new_tokens` forms do not, and win."""

    max_length: int = DEFAULT_MAX_LENGTH
    max_new_tokens: int | None = None
    min_length: int = 0
    min_new_tokens: int | None = None
    num_beams: int = 1
    num_return_sequences: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | str = False
    no_repeat_ngram_size: int = 0
    repetition_penalty: float = 1.0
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
    unsupported: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "GenerationConfig":
        """The generation settings in a file. Unsupported ones are kept, and refused only when generating."""
        known = {name: value for name, value in saved.items() if name in SETTINGS and value is not None}
        return cls().updated(**known)

    def to_dict(self) -> dict[str, Any]:
        """What differs from transformers' defaults."""
        default = GenerationConfig(max_length=20)
        values = {name: getattr(self, name) for name in _SUPPORTED}
        changed = {name: value for name, value in values.items() if value != getattr(default, name)}
        return changed | {"max_length": self.max_length} | self.unsupported

    def updated(self, **settings: Any) -> "GenerationConfig":
        """A copy with these settings. None switches a setting off."""
        settings.pop("use_cache", None)  # the cache never changes the text
        if "max_length" in settings:
            settings.setdefault("max_new_tokens", None)
        if "min_length" in settings:
            settings.setdefault("min_new_tokens", None)
        copy = dataclasses.replace(self, unsupported=dict(self.unsupported))
        off = GenerationConfig(top_k=0)
        for name, value in settings.items():
            if isinstance(value, str) and name in _SUPPORTED and name != "early_stopping":
                raise UsageError(f"The generation setting {name} cannot be the text {value!r}. Remove the quotes.")
            if name in _SUPPORTED:
                setattr(copy, name, getattr(off, name) if value is None else value)
            elif name not in _UNSUPPORTED:
                hints = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(name, _SUPPORTED, 1))
                raise UsageError(f"The generation setting {name} is not supported.{hints}")
            elif value in (None, [], _UNSUPPORTED[name]):
                copy.unsupported.pop(name, None)
            else:
                copy.unsupported[name] = value
        return copy

    def validate(self) -> None:
        if self.unsupported:
            names = ", ".join(self.unsupported)
            raise UsageError(f"These generation settings are not supported: {names}. Remove them or set them to null.")
        rules = {
            "the length limit must leave room for a token (max_length above 1)": self.longest > 1,
            "num_beams and num_return_sequences must be at least 1": min(self.num_beams, self.num_return_sequences) > 0,
            "do_sample with several beams is not supported; set num_beams to 1": (
                not self.do_sample or self.num_beams == 1
            ),
            "num_return_sequences may exceed num_beams only with do_sample": (
                self.do_sample or self.num_return_sequences <= self.num_beams
            ),
            "early_stopping must be true, false or 'never'": self.early_stopping in (True, False, "never"),
            "repetition_penalty must be above 0": self.repetition_penalty > 0,
            "temperature must be above 0": not self.do_sample or self.temperature > 0,
            "top_p must lie between 0 and 1": 0 <= self.top_p <= 1,
            "top_k and no_repeat_ngram_size cannot be negative": min(self.top_k, self.no_repeat_ngram_size) >= 0,
            "decoder_start_token_id must be set": (self.decoder_start_token_id, self.bos_token_id) != (None, None),
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise UsageError(f"Cannot generate: {'; '.join(broken)}.")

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


_SUPPORTED = [setting.name for setting in dataclasses.fields(GenerationConfig) if setting.name != "unsupported"]
SETTINGS = frozenset([*_SUPPORTED, *_UNSUPPORTED])
# Old checkpoints keep these in config.json, where transformers 5 refuses to save them.
SEARCH_SETTINGS = SETTINGS.difference(_TOKEN_IDS)
