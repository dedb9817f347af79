"""`fsdp`: as much of a model and its optimizer split over the ranks as the framework allows."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from seqport.backends import Backend, Tensor
from seqport.backends.ranks import Replicas
from seqport.errors import UsageError
from seqport.flags import as_list, flag

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class ShardingArguments:
    fsdp: str | None = flag(
        None,
        "Pass full_shard to split the model and its optimizer over several devices, to save memory.",
        nargs="?",
        const="full_shard",
    )

    def __post_init__(self) -> None:
        """transformers takes a flag, words or a list. Each layer is always wrapped, as `auto_wrap` asks."""
        text = " ".join(str(getattr(x, "value", x)) for x in as_list(self.fsdp))
        words = set(text.lower().split()) - {"auto_wrap", "no_shard", "false"}
        if others := words - {"full_shard", "true"}:
            raise UsageError(f"`fsdp` takes full_shard, and {min(others)} is not supported.")
        self.fsdp = "full_shard" if words else None


def sharded(
    backend: Backend, parameters: Mapping[str, Tensor], everything: Mapping[str, Tensor], layers: Sequence[str]
) -> Replicas:
    """`everything` has the frozen tensors too."""
    if not backend.shards_weights:
        # MindSpore's and Paddle's own sharding takes their Cells or Layers with their optimizers, and ours are neither.
        logger.info(
            "On %s, `fsdp` splits the optimizer's state. Each rank keeps all weights and gradients.", backend.name
        )
        return SplitOptimizer(backend, parameters)
    from seqport.sharding.torch import Sharded

    if not layers:
        logger.info("Ranks may run different passes here, so `fsdp` gathers all weights for each update.")
    return Sharded(backend, parameters, everything, layers)


class SplitOptimizer(Replicas):
    """Each parameter has one owner, who keeps its optimizer state and hands its new values round."""

    splits_state = True

    def __init__(self, backend: Backend, parameters: Mapping[str, Tensor]) -> None:
        super().__init__(backend, parameters)
        sizes, loads = {name: math.prod(x.shape) for name, x in parameters.items()}, [0] * self.ranks.size
        self._owners: dict[str, int] = {}
        for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
            self._owners[name] = loads.index(min(loads))
            loads[self._owners[name]] += sizes[name]

    def own_rows(self, name: str) -> slice | None:
        return slice(None) if self._owners[name] == self.ranks.rank else None

    def updated(self) -> None:
        for rank in range(self.ranks.size):
            self.ranks.share_weights([x for name, x in self.parameters.items() if self._owners[name] == rank], rank)
