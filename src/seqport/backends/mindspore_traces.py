"""A decoding step as a MindSpore graph, recorded by running it once."""

import itertools
import sys
from unittest.mock import patch

import mindspore as ms

from seqport.backends.base import State, Step, Tensor

_OLDEST = (2, 10)  # 2.7's tracer hands an operator another's arguments, and those between are untested
_numbers = itertools.count()


def trace(step: Step, state: State) -> Step:
    if tuple(map(int, ms.__version__.split(".")[:2])) < _OLDEST:
        return step
    names, failures = list(state), []

    def flat(*tensors: Tensor) -> tuple[Tensor, ...]:
        try:
            return tuple(map(step(dict(zip(names, tensors, strict=True))).__getitem__, names))
        except Exception as error:  # an abandoned trace would take in every later operator, and crash the process
            failures.append(error)
            return tensors

    # Graphs are found by the function's name and address, and a freed function's address is used again.
    flat.__name__ = f"decoding_step_{next(_numbers)}"
    traced = ms.jit(capture_mode="trace")(flat)
    # The tracer quotes every caller's source for each operator, and fails at one that has none, as `python -m` is.
    tracer = sys.modules[traced.__globals__["__name__"]]
    with patch.object(tracer, "_get_caller_lines", lambda: ([__file__], [1])):
        try:
            traced(*state.values())
        finally:  # if the graph does not compile, it would go on tracing
            tracer.set_jit_context(None)
    if failures:
        raise failures[0]
    return lambda state: dict(zip(names, traced(*map(state.__getitem__, names)), strict=True))
