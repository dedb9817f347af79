"""Replaying a step as a CUDA graph, which launches all its kernels in one call."""

from collections.abc import Callable

import torch

from seqport.backends.base import State, Step, Tensor

Recorder = Callable[[Callable[[], None]], Callable[[], None]]


class SharedGraphMemory:
    """A `Workspace` with one block of memory for each name, which the graphs of all shapes then share."""

    def __init__(self) -> None:
        self._blocks: dict[tuple[str, torch.dtype], Tensor] = {}

    def __call__(self, name: str, x: Tensor) -> Tensor:
        block = self._blocks.get((name, x.dtype))
        if block is None or len(block) < x.numel():  # rare, since the longest rows come first
            block = self._blocks[name, x.dtype] = x.new_empty(x.numel())
        return block[: x.numel()].view(x.shape).detach().copy_(x)


class Replay:
    """A graph knows its tensors by their addresses, so the state lives in one set, and each step writes over it."""

    def __init__(self, step: Step, state: State, record: Recorder) -> None:
        self._state = {name: x.contiguous() for name, x in state.items()}
        self._step = step  # The graph reads the step's constant tensors, so they must live on.
        step(self._state)  # Nothing may be compiled or first allocated while it records.
        self._replay = record(lambda: self._take(step(self._state)))

    def __call__(self, state: State) -> State:
        self._take(state)
        self._replay()
        return self._state

    def _take(self, state: State) -> None:
        for name, own in self._state.items():
            if state[name].data_ptr() != own.data_ptr():
                own.copy_(state[name])


def record_on_cuda(work: Callable[[], None]) -> Callable[[], None]:
    """The work is not done until it is replayed."""
    graph = torch.cuda.CUDAGraph()
    with (
        torch.cuda.stream(torch.cuda.current_stream()),  # torch does not restore the stream if CUDA aborts the capture.
        torch.cuda.graph(graph, capture_error_mode="thread_local"),  # NCCL's watchdog may make calls meanwhile
    ):
        work()
    return graph.replay
