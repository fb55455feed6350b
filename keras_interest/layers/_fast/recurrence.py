"""Writes a GRU, an AUGRU and an AGRU as one recurrence, for the Triton kernel and exports."""

import os
from typing import NamedTuple

import keras
from keras import ops

from keras_interest.layers._common import Tensor

# A sigmoid of this is 1 in every precision.
_WIDE_OPEN = 100.0
# One wider matrix fits in no GPU's shared memory.
_WIDEST_FUSED = 128


class Recurrence(NamedTuple):
    """The operands of a gated recurrence, which starts from `h = 0`.

        u = σ(x_u + h·W_u)    r = σ(x_r + h·W_r)    c = tanh(x_c + r·(h·W_c + bias))
        h ← h + gain·u·(c − h)

    Attributes:
        inputs: `[x_u, x_r, x_c]` `(B, T, 3H)`, which a row's candidates share.
        gains: `(B, C, T)`, 0 at padding.
        kernel: `[W_u, W_r, W_c]` `(H, 3H)`.
        bias: `(H,)`.
    """

    inputs: Tensor
    gains: Tensor
    kernel: Tensor
    bias: Tensor


def recurrence_of(cell: keras.layers.Layer, projected: Tensor, gains: Tensor) -> Recurrence:
    """Return the recurrence of a `GRUCell` or `AUGRUCell`, given `sequence·cell.kernel`."""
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


def uses_triton(units: int, dtype: str) -> bool:
    """Return whether the user has opted into the Triton kernel, and this GPU has room for it."""
    opted_in = os.environ.get("KERAS_INTEREST_TRITON") == "1"
    if not (opted_in and keras.config.backend() == "torch" and units <= _WIDEST_FUSED):
        return False
    try:
        from keras_interest.layers._fast.triton_gru import fits
    except ModuleNotFoundError as error:
        raise ImportError(
            "KERAS_INTEREST_TRITON=1 needs Triton. Run: pip install triton"
        ) from error
    return fits(units, exact=dtype == "float32")


def fused_states(form: Recurrence) -> Tensor:
    """Return the state after each step, `(B, C, T, H)`, from the Triton kernel."""
    from keras_interest.layers._fast.triton_gru import all_states

    return all_states(form)
