"""The passes of a model without an encoder: over prompts and their summaries, and the steps that follow a prompt."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from seqport.backends import Tensor
from seqport.backends.base import State
from seqport.backends.shapes import Block
from seqport.models.decoding import Decoding, KeysAndValues
from seqport.models.device_decoding import DeviceDecoding, DeviceStep
from seqport.models.layers import MASKED, Attention, RotaryStack, mask_bias
from seqport.models.sequences import Sequences


@dataclass(eq=False)
class Prompts(Sequences):
    """Each row is a prompt and then any number of branches. A branch sees the prompt and itself, so they share it."""

    stack: RotaryStack
    sizes: Sequence[Sequence[int]] = ()  # each row's prompt and branches. By default a row is all prompt.
    cache: KeysAndValues | None = field(default=None, repr=False)  # where to leave them, as [tokens, width]

    def by_head(self, attention: Attention, x: Tensor, width: int) -> Tensor:
        """[rows, heads, width, head size], from an entry of the cache."""
        padded = self.backend.take(x, self.layout.places(width).ravel())
        return self.backend.split_heads(padded, len(self.rows), attention.key_heads)

    def mask_before_last(self, width: int) -> np.ndarray:
        """[rows, width]. A search feeds the last token again, for it starts from that one's logits."""
        return np.where(np.arange(width) < self.layout.lengths[:, None] - 1, np.float32(0), np.float32(MASKED))

    def forward(self) -> "Prompts":
        super().forward()
        return self

    def _take_positions(self) -> None:
        self.sizes = self.sizes or [[len(row)] for row in self.rows]
        rows = [[*range(prompt), *(prompt + n for size in sizes for n in range(size))] for prompt, *sizes in self.sizes]
        self.positions = self.layout.pack(list(map(np.array, rows)), fill=0)
        self.angles = self.backend.asarray(self.stack.angles(self.positions))

    def _keys_and_values(self, attention: Attention, x: Tensor) -> Sequence[Tensor]:
        backend, pair = self.backend, super()._keys_and_values(attention, x)
        if self.cache is not None:
            self.cache[attention] = list(pair)
        if attention.groups == 1:
            return pair
        heads = (backend.reshape(y, (-1, y.shape[1] // attention.key_heads)) for y in pair)
        return [backend.reshape(backend.concat([y] * attention.groups, 1), (self.layout.size, -1)) for y in heads]

    def _shape(self, block: Block) -> tuple[int, ...]:
        return (block.width, *(size for row in block.rows for size in self.sizes[row]))

    def _own_bias(self, block: Block) -> Tensor | None:
        visible = np.tri(block.width, dtype=bool)[None]  # which hides the padding too
        if len(self.sizes[0]) > 2:
            branches = np.zeros((block.height, block.width), np.int16)
            for own, sizes in zip(branches, self.sizes[block.rows.start : block.rows.stop], strict=True):
                own[: sum(sizes)] = np.repeat(np.arange(len(sizes)), sizes)
            visible = visible & ((branches[:, None] == 0) | (branches[:, None] == branches[:, :, None]))
        return self._shared(mask_bias(self.backend, visible[:, None]))


@dataclass(eq=False)
class Continuing(Decoding):
    """The prompt fills the cache's first slots, once for all of a row's beams."""

    decoder: RotaryStack
    source: Prompts

    continues_source = True

    def __post_init__(self) -> None:
        super().__post_init__()
        prompts = self.source
        width = max(block.width for block in prompts.layout.blocks)
        while prompts.cache:
            attention, pair = prompts.cache.popitem()
            self._own[attention] = [prompts.by_head(attention, x, width) for x in pair]
        self._ancestry = np.repeat(prompts.mask_before_last(width)[:, None], self.beams, 1)
        self._slot_positions = np.zeros((len(prompts.rows), width), np.int64)
        self._slots = slice(width, width)
        self.steps += width

    def _take_positions(self, positions: np.ndarray) -> None:
        self.angles = self.backend.asarray(self.decoder.angles(positions))


class DeviceContinuing(DeviceDecoding):
    """Likewise. Each row's angles are in the state, since prompts differ in length."""

    stack: RotaryStack
    continues_source = True

    def start_after(self, prompts: Prompts) -> State:
        backend, width, room = self.backend, self.before * self.beams, self._steps * self.beams
        ancestry = np.pad(prompts.mask_before_last(width), [(0, 0), (0, room)], constant_values=MASKED)
        positions = prompts.layout.lengths[:, None] - 1 + np.arange(self._steps)
        state = {"place": self._indices(np.zeros(1)), "ancestry": backend.asarray(ancestry.repeat(self.beams, 0))}
        state["angles"] = backend.asarray(self.stack.angles(positions.repeat(self.beams, 0)))
        while prompts.cache:
            attention, pair = prompts.cache.popitem()
            for linear, x in zip((attention.key, attention.value), pair, strict=True):
                heads = self.rows * attention.key_heads
                filled = backend.reshape(prompts.by_head(attention, x, width), (heads, self.before, -1))
                empty = backend.new_zeros(filled, (heads, self._steps, filled.shape[2]))
                state[linear.name] = self.workspace(linear.name, backend.concat([filled, empty], 1))
        return state

    def _step(self, state: State, place: Tensor, bias: Tensor) -> DeviceStep:
        backend = self.backend
        step = DeviceStep(self, state, place + self.before, backend.concat([bias] * self.stack.attentions[0].groups, 2))
        step.angles = backend.reshape(backend.gather(state["angles"], place, 1), (self.rows * self.beams, -1))
        return step
