"""Training only the parameters whose names match some patterns."""

import functools
import logging
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from seqport import identity
from seqport.backends import Tensor
from seqport.errors import UsageError
from seqport.models.parameters import HostView

logger = logging.getLogger(__name__)


def train_only(model: Any, patterns: str | Sequence[str]) -> None:
    """Freeze every parameter in whose name none of these regular expressions is found."""
    every_parameter = model.trainable_parameters
    parameters = dict(every_parameter())
    chosen: set[str] = set()
    for pattern in compiled(patterns):
        if not (found := set(filter(pattern.search, parameters))):
            raise UsageError(
                f"No trainable parameter's name matches '{pattern.pattern}'. They are: {outline(parameters)}."
            )
        chosen |= found
    kept = {name: tensor for name, tensor in parameters.items() if name in chosen}
    frozen = {name: tensor for name, tensor in parameters.items() if name not in chosen}
    for tensor in frozen.values():
        model.backend.set_trainable(tensor, False)
    # Set on the instance, which asks nothing of the model's class beyond the protocol.
    model.trainable_parameters = functools.partial(_among, every_parameter, chosen)
    model.fingerprint = identity.of_weights(HostView(model.backend, frozen), getattr(model, "fingerprint", None))
    log_share("the parameters that match", kept.values(), parameters.values())


def _among(parameters: Callable[[], Mapping[str, Tensor]], names: Collection[str]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in parameters().items() if name in names}


def compiled(patterns: str | Sequence[str]) -> list[re.Pattern[str]]:
    patterns = [patterns] if isinstance(patterns, str) else patterns
    if not (patterns and all(patterns)):
        raise UsageError("A pattern for the trainable parameters is empty. Give a part of their names, such as bias.")
    try:
        return [re.compile(pattern) for pattern in patterns]
    except re.error as error:
        raise UsageError(
            f"{error.pattern!r} is not a regular expression ({error.msg}). "
            "Give a part of the parameters' names, with .* for any text."
        ) from None


def outline(names: Iterable[str], most: int = 60) -> str:
    """The names, with those that differ only in their layer's number given once."""
    distinct = list({re.sub(r"\d+", "", name): name for name in reversed(list(names))}.values())
    shown = ", ".join(sorted(distinct)[:most])
    return f"{shown}{', ...' * (len(distinct) > most)} (and the same in other layers)"


def log_share(what: str, trained: Collection[Tensor], everything: Collection[Tensor]) -> None:
    part, whole = (sum(math.prod(x.shape) for x in tensors) for tensors in (trained, everything))
    logger.info("Training %s: %s of %s parameters (%.2f%%).", what, f"{part:,}", f"{whole:,}", 100 * part / whole)
