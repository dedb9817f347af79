"""The generation settings as flags, for run.py and `seqport summarize`. Each defaults to the model's own."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from seqport import hub
from seqport.errors import UsageError, check_counts
from seqport.files import read_json
from seqport.flags import flag, json_object
from seqport.generation.config import FILE, settings_of

_EARLY_STOPPING = {"true": True, "false": False, "never": "never"}


@dataclass(kw_only=True)
class LengthArguments:
    max_words: int | None = flag(None, "End each summary within this many words or, in Chinese, characters.")
    sentences: int | None = flag(None, "End each summary within this many sentences.")
    teach_length: bool | None = flag(
        None, "Tell each training row its summary's length, so that the model learns to aim.", nargs="?", const=True
    )

    def __post_init__(self) -> None:
        check_counts(max_words=self.max_words, sentences=self.sentences)


@dataclass
class GenerationArguments:
    max_length: int | None = flag(None, "The same as --generation_max_length.")
    max_new_tokens: int | None = flag(None, "The length limit in tokens, not counting the start token.")
    min_length: int | None = flag(None, "The fewest tokens of a summary, counting the start token.")
    min_new_tokens: int | None = flag(None, "The fewest tokens of a summary, not counting the start token.")
    length_penalty: float | None = flag(None, "Above 0, beam search favours longer summaries.")
    early_stopping: str | None = flag(None, "Whether beams stop once enough have ended: true, false or never.")
    no_repeat_ngram_size: int | None = flag(None, "Never write the same run of this many tokens twice.")
    repetition_penalty: float | None = flag(None, "Above 1, tokens already written are less likely.")
    encoder_no_repeat_ngram_size: int | None = flag(None, "Never copy a run of this many tokens from the source.")
    encoder_repetition_penalty: float | None = flag(None, "Above 1, the source's tokens are more likely.")
    bad_words_ids: str | None = flag(None, "Runs of token ids never to write, as in '[[5, 6], [7]]'.")
    suppress_tokens: list[int] | None = flag(None, "The ids of tokens never to write.")
    begin_suppress_tokens: list[int] | None = flag(None, "The ids of tokens never to begin a summary with.")
    do_sample: bool | None = flag(
        None, "Sample each token at random instead of searching. See --seed.", nargs="?", const=True
    )
    temperature: float | None = flag(None, "Above 1, samples vary more.")
    top_k: int | None = flag(None, "Sample among this many likeliest tokens. Pass 0 for all.")
    top_p: float | None = flag(None, "Sample among the best tokens that hold this share of the probability.")
    num_return_sequences: int | None = flag(None, "This must be 1, because each row gets one summary.")
    forced_bos_token_id: int | None = flag(None, "The token that every summary begins with.")
    forced_eos_token_id: list[int] | None = flag(None, "The token that ends a summary at the length limit.")
    decoder_start_token_id: int | None = flag(None, "The token that the decoder starts from.")
    bos_token_id: int | None = flag(None, "The decoder starts from this if --decoder_start_token_id is unset.")
    eos_token_id: list[int] | None = flag(None, "The tokens that end a summary.")
    pad_token_id: int | None = flag(None, "The token that fills a batch's shorter summaries.")
    num_beam_groups: int | None = flag(None, "Search in so many groups of beams, each unlike those before it.")
    diversity_penalty: float | None = flag(None, "The penalty on a token that an earlier group of beams has chosen.")

    def settings(self, generation_max_length: int | None) -> dict[str, Any]:
        """Those that were given, as GenerationConfig takes them."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        limits = {generation_max_length, self.max_length, self.max_new_tokens and self.max_new_tokens + 1} - {None}
        if len(limits) > 1:
            raise UsageError("--generation_max_length, --max_length and --max_new_tokens are one limit. Keep one.")
        if self.early_stopping is not None:
            given["early_stopping"] = _EARLY_STOPPING.get(self.early_stopping.lower(), self.early_stopping)
        if self.bad_words_ids is not None:
            try:
                given["bad_words_ids"] = json.loads(self.bad_words_ids)
            except ValueError:
                raise UsageError("--bad_words_ids takes lists of token ids, as in '[[5, 6], [7]]'.") from None
        return given


def given_settings(config: Any, max_length: int | None = None, num_beams: int | None = None) -> dict[str, Any]:
    """`config` is a dict, JSON, a file, a model, or a GenerationConfig of ours or of transformers."""
    if isinstance(config, str) and config.lstrip().startswith("{"):
        settings = json_object("generation_config", config)
    elif isinstance(config, str | Path) and config:
        path = Path(config) if Path(config).is_file() else hub.model_folder(config, weights=False) / FILE
        saved = {name: value for name, value in read_json(path).items() if value is not None}
        settings = {name: x for name, x in saved.items() if not name.startswith("_") and name != "transformers_version"}
    else:
        settings = dict(config or {}) if isinstance(config or {}, dict) else settings_of(config)
    settings |= {} if max_length is None else {"max_length": max_length, "max_new_tokens": None}
    return settings | ({} if num_beams is None else {"num_beams": num_beams})
