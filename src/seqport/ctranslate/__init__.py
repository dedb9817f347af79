"""A model that was exported to CTranslate2. It summarizes with no framework installed."""

import importlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from seqport import hub, identity
from seqport.backends import DEVICES
from seqport.backends.environment import thread_count
from seqport.collators.seq2seq import padded
from seqport.errors import UsageError, explained
from seqport.flags import as_list
from seqport.generation import GenerationConfig, continuing
from seqport.models.config import ModelConfig, positions
from seqport.models.families import is_decoder_only

MARK = "seqport_ctranslate2"  # This key of config.json holds the export's format version and its quantization.
FORMAT_VERSION = 1
QUANTIZATIONS = ("int8", "float32")
_MOST_ROWS_AT_ONCE = 4


def library() -> Any:
    try:
        return importlib.import_module("ctranslate2")
    except ModuleNotFoundError:
        raise UsageError('This needs CTranslate2. Install it with: pip install ".[ctranslate2]"') from None


def model_class(config: Mapping[str, Any]) -> type["ExportedModel"]:
    return ExportedChatModel if is_decoder_only(config) else ExportedModel


class ExportedModel:
    """An encoder-decoder model, behind the protocol of `models/protocol.py`."""

    library = "CTranslate2"
    # CTranslate2 can sample, but from one generator for the whole process, so a summary would depend on its neighbours.
    lacking_settings: tuple[str, ...] = (
        "do_sample",
        "num_beam_groups",
        "encoder_no_repeat_ngram_size",
        "encoder_repetition_penalty",
        "begin_suppress_tokens",
    )
    _engine_class, _vocabulary_file = "Translator", "shared_vocabulary.json"

    def __init__(self, folder: Path, config: Mapping[str, Any], device: str = "auto") -> None:
        if (version := config[MARK]["format_version"]) > FORMAT_VERSION:
            raise UsageError(f"{folder} has format {version}, and this seqport reads {FORMAT_VERSION}. Upgrade it.")
        places = {"auto": "auto", "cpu": "cpu", "gpu": "cuda"}
        if DEVICES.get(device) not in places:
            raise UsageError(f"CTranslate2 runs on a CPU or a GPU, and not on {device}. Use the original model there.")
        self.name_or_path = str(folder)
        self.config = ModelConfig(config)
        self.generation_config = GenerationConfig.of_model(folder, config)
        self.max_positions = positions(config, "decoder")
        opening = getattr(library(), self._engine_class)
        # In int8, the last bit that padding changes can flip a rounding, and then a word. So each row is run alone,
        # and the cores work on several rows at once. So is a prompt, because in a batch, what it has beyond the
        # shortest one is read a token at a time.
        self._rows_a_batch = 1 if config[MARK]["quantization"] == "int8" or is_decoder_only(config) else 0
        at_once = min(thread_count(), _MOST_ROWS_AT_ONCE) if self._rows_a_batch else 1
        threads = {"inter_threads": at_once, "intra_threads": thread_count() // at_once}
        with explained(f"CTranslate2 cannot open {folder}", "Check `device`, or copy or export the model again."):
            self._engine = opening(str(folder), places[DEVICES[device]], **threads)
            self._tokens: list[str] = json.loads((folder / self._vocabulary_file).read_bytes())
        self._ids = {token: place for place, token in enumerate(self._tokens)}
        self.fingerprint = identity.of_file(folder / hub.CTRANSLATE2_WEIGHTS)

    def generate(self, input_ids: Any, attention_mask: Any = None, *, seed: Any = None, **settings: Any) -> np.ndarray:
        """Token ids from the start token on, padded on the right. Nothing is sampled, so `seed` has no effect."""
        config = self.generation_config.updated(**settings)
        config.validate()
        masks = np.ones_like(input_ids) if attention_mask is None else attention_mask
        sources = [row[mask != 0].tolist() for row, mask in zip(np.asarray(input_ids), np.asarray(masks), strict=True)]
        starts = [self._start(config)] * len(sources)
        last = as_list(config.forced_eos_token_id)[:1]
        # A limit on words asks for these two, which CTranslate2 lacks. The first token is then a search of its own,
        # and a group of beams becomes a greedy search from one of the best first tokens.
        is_diverse = config.num_beam_groups > 1
        if (is_diverse or config.begin_suppress_tokens) and len(starts[0]) + len(last) < config.longest:
            count = config.num_return_sequences if is_diverse else 1
            banned = [*(config.suppress_tokens or ()), *(config.begin_suppress_tokens or ()), *config.end_tokens]
            one_step = config.updated(num_beams=count, num_return_sequences=count, suppress_tokens=banned)
            starts = self._continued(sources, starts, one_step, len(starts[0]) + 1)
            sources = [source for source in sources for _ in range(count)]
            config = config.updated(num_beams=1, num_return_sequences=1) if is_diverse else config
        rows = self._continued(sources, starts, config, config.longest - len(last))
        rows = [row if row[1:] and row[-1] in config.end_tokens else row + last for row in rows]
        return padded(rows, max(map(len, rows)), config.pad_token_id or 0)

    def log_probabilities(self, source: Sequence[int], target: Sequence[int]) -> list[float]:
        """Of each token of a target that follows the start token."""
        [result] = self._engine.score_batch([self._spelt(source)], [self._spelt(target)])
        return list(result.log_probs[: len(target) - 1])

    def _start(self, config: GenerationConfig) -> list[int]:
        return [config.start_token, *as_list(config.forced_bos_token_id)]

    def _continued(
        self, sources: list[list[int]], starts: list[list[int]], config: GenerationConfig, longest: int
    ) -> list[list[int]]:
        """Each start as it goes on, to at most `longest` tokens. A row has `num_return_sequences` of these."""
        if longest <= len(starts[0]):
            return [start[:longest] for start in starts for _ in range(config.num_return_sequences)]
        banned = [*config.banned_words, *([token] for token in config.suppress_tokens or ())]
        options = {
            "beam_size": config.num_beams,
            "num_hypotheses": config.num_return_sequences,
            "length_penalty": config.length_penalty if config.num_beams > 1 else 0,
            "repetition_penalty": config.repetition_penalty,
            "no_repeat_ngram_size": config.no_repeat_ngram_size,
            "suppress_sequences": list(map(self._spelt, banned)),
            "end_token": config.end_tokens,
            "return_end_token": True,
        }
        return self._search(sources, starts, min(config.shortest, longest), longest, options)

    def _search(
        self, sources: list[list[int]], starts: list[list[int]], shortest: int, longest: int, options: dict[str, Any]
    ) -> list[list[int]]:
        results = self._engine.translate_batch(
            list(map(self._spelt, sources)),
            [self._spelt(start) for start in starts],
            max_batch_size=self._rows_a_batch,
            max_input_length=0,  # The source has been cut already, and CTranslate2 would cut it again at 1,024 tokens.
            min_decoding_length=max(0, shortest - 1),
            max_decoding_length=longest - 1,
            **options,
        )
        found = zip(starts, results, strict=True)
        return [[start[0], *map(self._ids.__getitem__, each)] for start, result in found for each in result.hypotheses]

    def _spelt(self, ids: Sequence[int]) -> list[str]:
        if strays := [token for token in ids if not 0 <= token < len(self._tokens)]:
            raise UsageError(f"The token id {strays[0]} lies outside the model's vocabulary of {len(self._tokens)}.")
        return [self._tokens[token] for token in ids]


class ExportedChatModel(ExportedModel):
    """A decoder-only model. Its source is a prompt."""

    # These two rules count the prompt's tokens everywhere else, and CTranslate2 does not show those to them.
    lacking_settings = (*ExportedModel.lacking_settings, "repetition_penalty", "no_repeat_ngram_size")
    _engine_class, _vocabulary_file = "Generator", "vocabulary.json"

    def __init__(self, folder: Path, config: Mapping[str, Any], device: str = "auto") -> None:
        super().__init__(folder, config, device)
        self.generation_config = continuing.with_token_ids(self.generation_config)
        self.generate_summaries = self.generate

    def log_probabilities(self, source: Sequence[int], target: Sequence[int]) -> list[float]:
        [result] = self._engine.score_batch([self._spelt([*source, *target])])
        return list(result.log_probs[len(source) :])

    def _start(self, config: GenerationConfig) -> list[int]:
        return [config.start_token]

    def _search(
        self, sources: list[list[int]], starts: list[list[int]], shortest: int, longest: int, options: dict[str, Any]
    ) -> list[list[int]]:
        written = len(starts[0])
        results = self._engine.generate_batch(
            [self._spelt(source + start[1:]) for source, start in zip(sources, starts, strict=True)],
            max_batch_size=self._rows_a_batch,
            include_prompt_in_result=False,
            min_length=max(0, shortest - written),
            max_length=longest - written,
            **options,
        )
        return [start + each for start, result in zip(starts, results, strict=True) for each in result.sequences_ids]
