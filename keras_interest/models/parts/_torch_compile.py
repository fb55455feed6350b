"""Keeps a compiled training step in one graph, on PyTorch."""

from collections.abc import Callable
from typing import Any

import torch._dynamo


def with_gradients_traced(train_function: Callable[..., Any]) -> Callable[..., Any]:
    """Let `torch.compile` make one graph of Keras's own step, and not break at the gradients.

    Keras does so itself only for a class that doesn't define `train_step`.
    """
    return torch._dynamo.config.patch(trace_autograd_ops=True)(train_function)
