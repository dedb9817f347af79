"""A decoding step as a function from tensors of fixed shapes to others, which an accelerator can capture and replay.

The cache is laid out as in decoding.py, but at its full size from the start, and the mask lives on the device.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from seqport.backends import Backend, Tensor
from seqport.backends.base import State
from seqport.models.decoding import PreparedWeights, attend_to_cache
from seqport.models.layers import MASKED, Attention, Context, Indices, Linear, Stack, mask_bias
from seqport.models.sequences import Sequences

ALIGNMENT = 8  # or CUDA's attention pads the mask in every layer


class DeviceDecoding:
    """It holds nothing of one batch: all of that is in the state."""

    continues_source = False

    def __init__(
        self,
        backend: Backend,
        stack: Stack,
        head: Callable[[Tensor, Context], Tensor],
        prepared: PreparedWeights,
        shape: tuple[int, int, int],
        before: int = 0,
    ) -> None:
        """`shape` has the rows, the beams and the steps. The slots of `before` more steps come first, for a prompt."""
        self.backend = backend
        self.stack = stack
        self.head = head
        self.layers, self.workspace = prepared.layers, prepared.workspace
        self.vocabulary = int(stack.embeddings.shape[0])
        self.rows, self.beams, steps = shape
        self._steps = steps = steps + -steps % ALIGNMENT
        self.before = before

        slot_steps, slot_beams = np.divmod(np.arange(-before * self.beams, steps * self.beams), self.beams)
        owners = np.tile(np.arange(self.beams), self.rows)[:, None]
        self._written_at = self._indices(np.where(slot_beams == owners, slot_steps, -1))  # [rows * beams, slots]
        # A position bias depends on the distance alone, so one row of twice the length serves every step.
        self._bias_by_offset = stack.position_bias(np.array([[steps - 1]]), np.arange(2 * steps - 1)[None])
        self._offsets = self._indices(slot_steps + steps - 1)

    def start(self, source: Sequences) -> State:
        backend = self.backend
        [block] = source.layout.blocks
        real = source.layout.is_real(block.rows, block.width)[:, None, None, :]
        state = {
            "place": self._indices(np.zeros(1)),
            "ancestry": backend.asarray(
                np.full((self.rows * self.beams, self._steps * self.beams), MASKED, np.float32)
            ),
            "source mask": backend.shared_bias(mask_bias(backend, real)),
        }
        memory = backend.lowered(source.output)
        for attention in self.stack.attentions:
            for linear in (attention.key, attention.value):
                if attention.reads_source:
                    cache = backend.split_heads(linear(memory, source), self.rows, attention.heads)
                else:
                    width = self.beams * linear.weight.shape[0] // attention.heads
                    cache = backend.new_zeros(memory, (self.rows * attention.heads, self._steps, width))
                state[linear.name] = self.workspace(linear.name, cache)
        return state

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """Feed [rows * beams] tokens, and return their logits. The cache may be written in place."""
        backend, place = self.backend, state["place"]
        ancestry = backend.fill(state["ancestry"], self._written_at == place, 0.0)
        bias = backend.reshape(ancestry, (self.rows, 1, self.beams, -1))
        if self._bias_by_offset is not None:
            bias = backend.gather(self._bias_by_offset, self._offsets - place, 3) + bias
        step = self._step(state | {"ancestry": ancestry, "place": place + 1}, place, backend.shared_bias(bias))
        return self.head(self.stack(tokens, step), step), step.state

    def follow(self, state: State, parents: Tensor) -> State:
        """Each beam continues the one at its place in the [rows * beams] parents."""
        return state | {"ancestry": self.backend.gather(state["ancestry"], parents, 0)}

    def _step(self, state: State, place: Tensor, bias: Tensor) -> "DeviceStep":
        return DeviceStep(self, state, place, bias)

    def _indices(self, values: np.ndarray) -> Tensor:
        return self.backend.asarray(values.astype(self.backend.index_dtype))


@dataclass(eq=False)
class DeviceStep(Context):
    decoding: DeviceDecoding
    state: State
    positions: Indices
    bias: Tensor

    def __post_init__(self) -> None:
        self.backend = self.decoding.backend

    def look_up(self, table: Tensor, indices: Indices, untrained: int | None = None) -> Tensor:
        return self.backend.astype(self.backend.gather(table, indices, 0), "float32")

    def project(self, linear: Linear, x: Tensor) -> Tensor:
        return self.decoding.layers.project(linear, x)

    def attend(self, attention: Attention, x: Tensor) -> Tensor:
        x = self.backend.lowered(x)
        key = self._cached(attention, attention.key.name, attention.keys(x, self))
        value = self._cached(attention, attention.value.name, attention.value(x, self))
        return attend_to_cache(attention, x, self, key, value, self.bias)

    def attend_source(self, attention: Attention, x: Tensor) -> Tensor:
        key, value = self.state[attention.key.name], self.state[attention.value.name]
        return attend_to_cache(attention, x, self, key, value, self.state["source mask"])

    def _cached(self, attention: Attention, name: str, new: Tensor) -> Tensor:
        """[rows, heads, slots, head size], with this step's written in."""
        backend, rows, heads = self.backend, self.decoding.rows, attention.key_heads
        new = backend.split_heads(new, rows, heads)
        self.state[name] = backend.put(self.state[name], self.positions, backend.reshape(new, (rows * heads, 1, -1)))
        return backend.reshape(self.state[name], (rows, heads, -1, new.shape[3]))
