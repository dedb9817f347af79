"""A transformers model, on torch."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch

from seqport.backends import Tensor
from seqport.errors import UsageError
from seqport.models.native.pretrained import PreTrainedWrapper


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

    def logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        forward = self.backend.compiled(type(self.wrapped).__call__)
        return forward(self.wrapped, **inputs, use_cache=False, return_dict=True).logits

    def running(self) -> AbstractContextManager[Any]:
        dtype = self.backend.compute_dtype
        return nullcontext() if dtype == "float32" else torch.autocast(self.place.type, getattr(torch, dtype))


MODEL = TransformersModel
