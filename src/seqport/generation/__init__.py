"""Greedy search, beam search and sampling, for any model that can start a `Decoder`."""

import secrets
from collections.abc import Callable, Sequence

import numpy as np

from seqport import seeding
from seqport.collators.seq2seq import padded
from seqport.generation.beam import beam_search
from seqport.generation.candidates import Candidates, Decoder
from seqport.generation.config import GenerationConfig
from seqport.generation.copying import copying_search
from seqport.generation.sampling import sample

__all__ = ["Decoder", "GenerationConfig", "generate"]


def generate(
    start: Callable[[Sequence[np.ndarray], int, int], Decoder],
    sources: Sequence[np.ndarray],
    config: GenerationConfig,
    seed: int | None = None,
) -> np.ndarray:
    """[rows * num_return_sequences, longest] ids, from the start token on, padded on the right.

    `start(sources, beams, steps)` encodes the sources. A row's samples depend on the seed and its own tokens alone.
    """
    config.validate()
    beams = max(config.num_beams, config.num_return_sequences)
    decoder = start(sources, beams, config.longest - 1)
    candidates = Candidates(decoder, config, len(sources), beams)
    if config.num_beams > 1:
        sequences = beam_search(candidates, config, len(sources))
    elif not config.do_sample and decoder.backend.shapes.guesses_ahead:
        sequences = copying_search(candidates, config, sources)
    else:
        seed = secrets.randbits(64) if seed is None else seed
        sequences = sample(candidates, config, [seeding.derive_seed(seed, *row.tolist()) for row in sources])
    return padded(sequences, max(map(len, sequences)), config.pad_token_id or 0)
