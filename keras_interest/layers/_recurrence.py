"""The one form in which fast paths run a GRU, an AUGRU and its variants."""

from typing import NamedTuple

import keras
from keras import ops

from keras_interest.layers._common import Tensor

# A sigmoid of this is 1 in every precision.
_WIDE_OPEN = 100.0


class Recurrence(NamedTuple):
    """From `h = 0`, with `[x_u, x_r, x_c]` from `inputs` and `[W_u, W_r, W_c]` from `kernel`:

        u = σ(x_u + h·W_u)    r = σ(x_r + h·W_r)    c = tanh(x_c + r·(h·W_c + bias))
        h ← h + gain·u·(c − h)

    Attributes:
        inputs: `(B, T, 3H)`, which a row's candidates share.
        gains: `(B, C, T)`, 0 at padding.
        kernel: `(H, 3H)`.
        bias: `(H,)`.
    """

    inputs: Tensor
    gains: Tensor
    kernel: Tensor
    bias: Tensor


def recurrence_of(cell: keras.layers.Layer, projected: Tensor, gains: Tensor) -> Recurrence:
    """For a `GRUCell` or an `AUGRUCell`, and the sequence's product with its kernel."""
    kernel, bias = (ops.cast(w, projected.dtype) for w in (cell.recurrent_kernel, cell.bias))
    gates = kernel.shape[1] // cell.units
    *x_z, x_r, x_c = ops.split(projected + bias[0], gates, axis=-1)
    *w_z, w_r, w_c = ops.split(kernel, gates, axis=-1)
    *b_z, b_r, b_c = ops.split(bias[1], gates)
    # Keras's gate `z` is `1 − u`. AGRU has none, which is the same as one that is always open.
    x_u = -(x_z[0] + b_z[0]) if x_z else ops.zeros_like(x_r) + _WIDE_OPEN
    w_u = -w_z[0] if w_z else ops.zeros_like(w_r)
    inputs = ops.concatenate([x_u, x_r + b_r, x_c], axis=-1)
    kernel = ops.concatenate([w_u, w_r, w_c], axis=-1)
    return Recurrence(inputs, ops.cast(gains, inputs.dtype), kernel, b_c)
