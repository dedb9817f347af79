"""A transformers model, on torch."""

import functools
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch

from seqport.backends import Tensor
from seqport.errors import UsageError
from seqport.models.families import sees_images
from seqport.native.pretrained import PreTrainedWrapper


class TransformersModel(PreTrainedWrapper):
    library = "transformers"
    has_autocast = True

    @property
    def place(self) -> Any:
        return self.backend.asarray(np.zeros(1)).device

    def gradient_checkpointing_enable(self) -> None:
        if not self.wrapped.supports_gradient_checkpointing:
            raise UsageError(f"{type(self.wrapped).__name__} has no gradient checkpointing. Turn it off.")
        self.wrapped.gradient_checkpointing_enable({"use_reentrant": False})  # the other form needs `backward`

    def named_layers(self) -> list[str]:
        """None if a pass may skip some, as with LayerDrop or with an image that only some rows have."""
        config, kinds = self.config.to_dict(), self.wrapped._no_split_modules or ()
        if sees_images(config) or any(rate for name, rate in config.items() if name.endswith("layerdrop")):
            return []
        found = {name: x for name, x in self.wrapped.named_modules() if type(x).__name__ in kinds}
        layers = {name: x for name, x in found.items() if re.fullmatch(r"\D*\.\d+", name)}
        for name, layer in layers.items():
            layer.forward = functools.partial(self._in_layer, name, layer)
        return list(layers)

    def _in_layer(self, name: str, layer: Any, hidden_states: Tensor, *arguments: Any, **options: Any) -> Any:
        """Only the hidden states are shown. T5's layers pass a bias along, whose gradient comes long after theirs."""
        others = []

        def run(x: Tensor) -> Tensor:
            output = type(layer).forward(layer, x, *arguments, **options)
            others.append(output[1:] if isinstance(output, tuple) else None)
            return output[0] if isinstance(output, tuple) else output

        first = self.backend.in_layer(name, run, hidden_states)
        return first if others[0] is None else (first, *others[0])

    def logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        forward = self.backend.compiled(type(self.wrapped).__call__)
        return forward(self.wrapped, **inputs, use_cache=False, return_dict=True).logits

    def running(self) -> AbstractContextManager[Any]:
        dtype = self.backend.compute_dtype
        return nullcontext() if dtype == "float32" else torch.autocast(self.place.type, getattr(torch, dtype))


MODEL = TransformersModel
