"""Skips the rows that are all padding, as most of a batch's sessions are."""

from collections.abc import Callable

import keras
from keras import ops

from keras_interest._private import is_tracing_for_xla
from keras_interest.layers._common import Tensor, on_tensorflow


def shapes_may_vary(x: Tensor) -> bool:
    """Return whether a shape may depend on the values of `x`, which no compiler allows."""
    if keras.config.backend() == "torch":
        import torch

        return ops.is_tensor(x) and not (x.is_meta or torch.compiler.is_compiling())
    return on_tensorflow(x) and not is_tracing_for_xla()


def on_filled_rows(function: Callable[[Tensor, Tensor], Tensor], x: Tensor, real: Tensor) -> Tensor:
    """Return `function(x, real)`, which must give zeros for a row without any `real` entry."""
    count = ops.shape(real)[0]
    # The first row always stays, since some ops can't take an axis without entries.
    rows = ops.nonzero(ops.logical_or(ops.any(real, axis=1), ops.equal(ops.arange(count), 0)))[0]
    found = function(ops.take(x, rows, axis=0), ops.take(real, rows, axis=0))
    return ops.cast(ops.segment_sum(found, rows, count), found.dtype)
