"""Greedy search, beam search and sampling, for any model that can start a `Decoder`."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqport import seeding
from seqport.backends import on_host
from seqport.collators.seq2seq import padded
from seqport.errors import UsageError
from seqport.generation.beam import beam_search
from seqport.generation.candidates import Candidates, Decoder
from seqport.generation.config import GenerationConfig
from seqport.generation.copying import copying_search
from seqport.generation.sampling import sample

__all__ = ["Decoder", "Generated", "GenerationConfig", "generate", "prompts_for"]


@dataclass(frozen=True)
class Generated:
    sequences: np.ndarray  # [rows * num_return_sequences, longest] ids, from the start token on, padded on the right
    sequences_scores: np.ndarray | None = None  # of beam search: log-probabilities, with the length penalty

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    @property
    def scores(self) -> Any:
        raise UsageError("The scores of each step never leave the device. For those, call the model on the sequences.")


def prompts_for(rows: int, config: GenerationConfig, decoder_input_ids: Any = None) -> np.ndarray:
    """The [rows, length] tokens that the decoder starts with."""
    starts = np.full((rows, 1), config.start_token)
    if decoder_input_ids is None:
        return starts
    lengths = {np.shape(on_host(row)) for row in decoder_input_ids}
    if len(decoder_input_ids) != rows or len(lengths) > 1 or len(lengths.pop()) != 1:
        raise UsageError(f"`decoder_input_ids` must hold {rows} rows of one length. Generate unequal ones apart.")
    given = on_host(decoder_input_ids).astype(np.int64)
    return given if (given[:, :1] == starts).any() else np.hstack([starts, given])


def generate(
    start: Callable[[int, int], Decoder],
    sources: Sequence[np.ndarray],
    prompts: np.ndarray,
    config: GenerationConfig,
    seed: int | None = None,
) -> Generated:
    """`start(beams, steps)` encodes the sources. A row's samples depend on the seed and its tokens alone."""
    config.validate()
    if prompts.shape[1] >= config.longest:
        raise UsageError(f"`decoder_input_ids` fill all {config.longest} tokens of the limit. Set `max_new_tokens`.")
    beams = max(config.num_beams, config.num_return_sequences)
    decoder = start(beams, config.longest - 1)
    candidates = Candidates(decoder, config, sources, prompts, beams)
    scores = None
    if config.num_beams > 1:
        hypotheses = beam_search(candidates, config)
        scores = np.array([score for score, _ in hypotheses], np.float32)
        sequences = [tokens for _, tokens in hypotheses]
    elif not config.do_sample and decoder.backend.shapes.guesses_ahead:
        sequences = copying_search(candidates, config, sources)
    else:
        seed = random.getrandbits(64) if seed is None else seed  # which `set_seed` fixes
        sequences = sample(candidates, config, [seeding.derive_seed(seed, *row.tolist()) for row in sources])
    return Generated(padded(sequences, max(map(len, sequences)), config.pad_token_id or 0), scores)
