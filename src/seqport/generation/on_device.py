"""Driving a search that stays on the device: the host only launches steps, and now and then asks if all have ended."""

import logging
from collections.abc import Hashable, Sequence

import numpy as np

from seqport.backends.base import State, Step
from seqport.errors import NotFiniteError
from seqport.generation.config import GenerationConfig
from seqport.generation.device_rules import DeviceRules
from seqport.generation.device_searches import Beams, DeviceDecoder, Found, Greedy, Sampling, Search
from seqport.generation.rules import Rules

logger = logging.getLogger(__name__)

STEPS_BETWEEN_LOOKS = 8
_STEPS_KEPT = 16


def search_on_device(search: Search, state: State, kept: dict[Hashable, Step]) -> Found:
    backend = search.backend
    # A new shape's first step runs as it is, which prepares the weights.
    state = kept.get(_key(search, state), search.step)(state)
    step = None
    for done in range(1, search.config.longest - search.given):
        if done % STEPS_BETWEEN_LOOKS == 0 and backend.to_numpy(state["done"]).all():
            break
        step = step or _repeatable(search, state, kept)
        state = step(state)
    if backend.to_numpy(state["faults"]).any():
        raise NotFiniteError.of("The model's output", backend.compute_dtype)
    return search.found(state)


def begin(
    decoder: DeviceDecoder,
    state: State,
    config: GenerationConfig,
    sources: Sequence[np.ndarray],
    prompts: np.ndarray,
    draws: np.ndarray,
) -> tuple[Search, State]:
    """With all but the last token of the prompts fed."""
    rules = Rules(config, sources, prompts.shape[1], decoder.continues_source)
    on_device = DeviceRules(decoder.backend, config, rules, decoder.vocabulary)
    kind = Beams if config.num_beams > 1 else Sampling if config.do_sample else Greedy
    search = kind(decoder, config, on_device, prompts.shape[1])
    for tokens in prompts.T[:-1]:
        _, state = decoder.step(state, on_device.indices(tokens.repeat(decoder.beams)))
    return search, state | on_device.start(rules, decoder.beams) | search.start(prompts, draws)


def _repeatable(search: Search, state: State, kept: dict[Hashable, Step]) -> Step:
    """The step of an earlier batch of this shape or, for the first, a new capture."""
    key = _key(search, state)
    kept[key] = kept.pop(key) if key in kept else _captured(search, state)
    if len(kept) > _STEPS_KEPT:
        del kept[next(iter(kept))]
    return kept[key]


def _key(search: Search, state: State) -> Hashable:
    shapes = tuple(tuple(x.shape) for x in state.values())
    return shapes, search.backend.compute_dtype, search.given, repr(search.config.in_full())


def _captured(search: Search, state: State) -> Step:
    backend = search.backend
    compiled = backend.compiled(Search.step)

    def step(state: State) -> State:
        return compiled(search, state)

    try:
        return backend.capture(step, state) if backend.captures else step
    except Exception as error:  # whatever a vendor's library raises
        backend.captures = False
        cause = " ".join(str(error).split())[:200]
        logger.warning("The decoding step could not be captured (%s), so it runs operator by operator.", cause)
        return step
