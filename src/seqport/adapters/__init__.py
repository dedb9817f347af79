"""Training a part of a model: LoRA and its relatives, or the parameters that match some patterns."""

from seqport.adapters.kinds import Adapter, register_adapter
from seqport.adapters.model import AdaptedModel, add_adapter, train_only

__all__ = ["AdaptedModel", "Adapter", "add_adapter", "register_adapter", "train_only"]
