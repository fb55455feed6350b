"""What every layer shares: a base class, types, registration, argument checks and masking."""

import inspect
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, get_args

import keras
from keras import ops

from keras_interest._private import FreezesNewSublayers

Tensor = Any
Shape = Sequence[Any]

PADDING = 0
UNKNOWN = 1

serializable = keras.saving.register_keras_serializable(package="keras_interest")

# True while `predict` is traced. That graph is never exported, so parts of it may use XLA, which a
# stock model server refuses.
in_process_only = ContextVar("in_process_only", default=False)


class Layer(FreezesNewSublayers):
    """The base class of this package's layers."""

    def get_config(self) -> dict[str, Any]:
        """Return each argument of the constructors, from the attribute of the same name.

        A layer adds to this only the arguments that it keeps in another form.
        """
        ours = (kind for kind in type(self).__mro__ if kind.__module__.startswith("keras_interest"))
        inits = (vars(kind)["__init__"] for kind in ours if "__init__" in vars(kind))
        names = (name for init in inits for name in inspect.signature(init).parameters)
        return super().get_config() | {n: getattr(self, n) for n in names if hasattr(self, n)}


class MaskConsumingLayer(Layer):
    """A layer that accepts masked inputs, and whose result carries no Keras mask."""

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> None:
        return None


def check_choice(argument: str, value: str, literal: Any) -> None:
    """Raise unless `value` is one of the strings of the `Literal` type."""
    choices = get_args(literal)
    if value not in choices:
        raise ValueError(f"`{argument}` must be one of {choices}. Received: {argument}={value!r}")


def check_positive(**arguments: float) -> None:
    """Raise unless each argument is above 0."""
    for argument, value in arguments.items():
        if not value > 0:
            raise ValueError(f"`{argument}` must be positive. Received: {argument}={value}")


def check_rate(**arguments: float) -> None:
    """Raise unless each argument is at least 0 and below 1."""
    for argument, value in arguments.items():
        if not 0 <= value < 1:
            raise ValueError(f"`{argument}` must be in [0, 1). Received: {argument}={value}")


def check_rank(argument: str, shape: Shape, *layouts: str) -> None:
    """Raise unless `shape` has as many axes as one of the layouts, such as `"(B, T, D)"`."""
    if len(shape) not in [layout.count(",") + 1 for layout in layouts]:
        raise ValueError(
            f"`{argument}` must have shape {' or '.join(layouts)}. "
            f"Received: {argument}.shape={tuple(shape)}"
        )


def resolve_mask(x: Tensor, mask: Tensor | None) -> Tensor:
    """Return the given mask as booleans, or an all-true one for the vectors of `x`."""
    if mask is None:
        return ops.ones(ops.shape(x)[:-1], dtype="bool")
    return ops.cast(mask, "bool")


def later_events(real: Tensor) -> Tensor:
    """Count the real events after each position of a mask `(B, T)`."""
    real = ops.cast(real, "int32")
    return ops.sum(real, axis=1, keepdims=True) - ops.cumsum(real, axis=1)


def pad(x: Tensor, widths: Sequence[tuple[Any, Any]], value: Any = 0) -> Tensor:
    """Pad like `ops.pad`, which on PyTorch would break the graph of `torch.compile`."""
    if keras.config.backend() != "torch" or isinstance(x, keras.KerasTensor):
        return ops.pad(x, widths, constant_values=value)
    x = ops.convert_to_tensor(x)
    for axis, counts in enumerate(widths):
        before, after = (
            x.new_full((*x.shape[:axis], n, *x.shape[axis + 1 :]), value) for n in counts
        )
        x = ops.concatenate([before, x, after], axis) if any(counts) else x
    return x


def at_least_one_step(x: Tensor) -> Tensor:
    """Give an empty sequence `(B, 0, ...)` one step of zeros, which an RNN needs."""
    if x.shape[1]:
        return x
    step = pad(x[:, :0], [(0, 0), (0, 1)] + [(0, 0)] * (len(x.shape) - 2))
    if x.shape[1] == 0:
        return step
    # A TensorFlow graph learns `T` only when it runs.
    return ops.concatenate([x, step[:, ops.shape(x)[1] :]], axis=1)


def on_tensorflow(x: Tensor) -> bool:
    """Return whether `x` is a TensorFlow tensor, and not a symbolic one or another backend's."""
    return keras.config.backend() == "tensorflow" and ops.is_tensor(x)


def or_zero(condition: Tensor, x: Tensor) -> Tensor:
    """Return `x` where the condition holds, and 0 elsewhere."""
    # With a Python `0.0`, Keras would break `torch.compile`'s graph here.
    return ops.where(condition, x, ops.zeros((), x.dtype))


def of_each_row(values: Tensor, columns: Tensor) -> Tensor:
    """Return each row's own `columns` `(B, N)` of `values` `(B, C, ...)`."""
    rows, count, *rest = ops.shape(values)
    starts = ops.arange(rows, dtype="int32")[:, None] * count
    return ops.take(ops.reshape(values, (rows * count, *rest)), starts + columns, axis=0)


def zero_padding(x: Tensor, mask: Tensor | None) -> Tensor:
    """Zero the masked vectors of `x`. Unlike a product, this also clears NaN."""
    if mask is None:
        return x
    return or_zero(ops.expand_dims(ops.cast(mask, "bool"), -1), x)


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Take a softmax over the last axis, in which masked positions and empty rows get exactly 0.

    The scores must be finite there too. Adding to them is quicker than selecting among them.
    """
    # In float32, since float16 has no finite value low enough to stand for minus infinity.
    real = ops.cast(mask, "float32")
    logits = ops.cast(scores, "float32") + (real - 1) * 1e30
    # `ops.softmax` warns of an axis of size 1, but a history of one event is ordinary.
    weights = ops.exp(ops.log_softmax(logits)) if logits.shape[-1] == 1 else ops.softmax(logits)
    return ops.cast(weights * ops.minimum(ops.sum(real, -1, keepdims=True), 1), scores.dtype)


def unit_length(x: Tensor) -> Tensor:
    """Scale the vectors of `x` to length 1. Zeros stay zeros, with a finite gradient."""
    wide = ops.cast(x, "float32")
    squares = ops.sum(ops.square(wide), axis=-1, keepdims=True)
    return ops.cast(wide * or_zero(squares > 0, ops.rsqrt(ops.maximum(squares, 1e-12))), x.dtype)
