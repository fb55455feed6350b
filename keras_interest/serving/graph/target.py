"""Tells the code that builds a graph whether that graph is being traced for ONNX."""

import dataclasses
from collections.abc import Callable, Sequence
from contextvars import ContextVar

import tensorflow as tf

# The start of a refusal's name, and the op that marks a loop. No optimiser removes that op.
GUARD, MARK = "guard_number_", "DeepCopy"


@dataclasses.dataclass
class OnnxTrace:
    """What a trace for ONNX leaves to be finished in the converted graph.

    ONNX has no assertions, and tf2onnx loses track of shapes within functions and loops. So such a
    graph refuses through reshapes, takes a request in one pass, and has each loop's step once.

    Attributes:
        refusals: The message of each reshape that fails where a rule is broken.
        loops: For each loop, the marks on its state before its step, and those after. Inner loops
            come first.
    """

    refusals: list[str] = dataclasses.field(default_factory=list)
    loops: list[list[list[tf.Tensor]]] = dataclasses.field(default_factory=list)

    def loop(self, step: Callable[..., Sequence[tf.Tensor]], state: Sequence[tf.Tensor]) -> list:
        """Trace one step between marks, which `make_loop` turns into a loop."""
        before = [tf.raw_ops.DeepCopy(x=each) for each in state[:-1]]
        after = [tf.raw_ops.DeepCopy(x=each) for each in step(*before, None)]
        self.loops.append([before, after])
        return after


onnx_trace: ContextVar[OnnxTrace | None] = ContextVar("onnx_trace", default=None)


def is_for_onnx() -> bool:
    """Return whether the graph that is being traced will be converted to ONNX."""
    return onnx_trace.get() is not None
