"""Whether a recurrence runs as the Triton kernel. Only then is Triton imported."""

import os

import keras

from keras_interest.layers._common import Tensor
from keras_interest.layers._recurrence import Recurrence

# One wider matrix fits in no GPU's shared memory.
_WIDEST_FUSED = 128


def uses_triton(units: int, dtype: str) -> bool:
    """Whether the user has opted into the fused kernel, and this GPU has room for it."""
    opted_in = os.environ.get("KERAS_INTEREST_TRITON") == "1"
    if not (opted_in and keras.config.backend() == "torch" and units <= _WIDEST_FUSED):
        return False
    try:
        from keras_interest.layers._triton_gru import fits
    except ModuleNotFoundError as error:
        raise ImportError(
            "KERAS_INTEREST_TRITON=1 needs Triton. Run: pip install triton"
        ) from error
    return fits(units, exact=dtype == "float32")


def fused_states(form: Recurrence) -> Tensor:
    """The state after each step, `(B, C, T, H)`, from the Triton kernel."""
    from keras_interest.layers._triton_gru import all_states

    return all_states(form)
