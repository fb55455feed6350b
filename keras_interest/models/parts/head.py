"""The head that every model shares: any crosses, and then an MLP or a head for several labels."""

from collections.abc import Sequence
from typing import Any, Literal

import keras_rs
from keras import ops

from keras_interest import layers
from keras_interest.errors import InputError
from keras_interest.layers._common import Tensor, check_choice, pad
from keras_interest.layers._mlp_tail import Activation
from keras_interest.schema.schema import Schema

TEMPERATURE = 0.08

TaskHead = Literal["shared", "mmoe", "ple", "esmm"]


def head_layer(
    kind: TaskHead, tasks: int, units: Sequence[int], activation: Activation, dropout: float
) -> Any:
    """Return the layer that maps vectors to logits `(B, C)`, or `(B, C, K)` for several tasks."""
    check_choice("task_head", kind, TaskHead)
    options = units, activation, dropout
    if tasks == 1 and kind != "shared":
        raise InputError(
            f"The setting task_head={kind} needs several labels, as in label_column=click,purchase."
        )
    if tasks == 1:
        return layers.MLPHead(*options, name="head")
    if kind == "esmm":  # Each factor is calibrated, so their product comes later.
        return layers.ESMMHead(tasks, *options, joint=False, name="head")
    heads = {"shared": layers.SharedBottomHead, "mmoe": layers.MMoEHead, "ple": layers.PLEHead}
    return heads[kind](tasks, *options, name="head")


def product_head(schema: Schema, temperature: float | None) -> layers.DotHead:
    """Return a cosine divided by `temperature`. With 0, CTR's default, it is the plain product."""
    if temperature is None:
        temperature = 0.0 if schema.has_labels else TEMPERATURE
    if temperature:
        return layers.CosineHead(temperature, dtype="float32")
    return layers.DotHead(dtype="float32")


def crossed(vectors: Sequence[Tensor], count: int, rank: int | None) -> Tensor:
    """Apply DCN-V2 to the concatenation `x₀` `(B, C, N)` of vectors `(B, D)` or `(B, C, D)`.

    x_{l+1} = x₀ ⊙ (W_l·x_l + b_l) + x_l
    """
    zeros = ops.zeros_like(next(v for v in vectors if v.ndim == 3)[:, :, :1])
    x = first = ops.concatenate([v if v.ndim == 3 else v[:, None] + zeros for v in vectors], -1)
    for _ in range(count):
        x = keras_rs.layers.FeatureCross(rank)(first, x)
    return x


def added_to_main(logits: Tensor, term: Tensor) -> Tensor:
    """Add `term` `(B, C)` to the main task's logits, among `(B, C)` or `(B, C, K)`."""
    if logits.ndim == 2:
        return logits + term
    return logits + pad(ops.expand_dims(term, -1), [(0, 0), (0, 0), (0, logits.shape[-1] - 1)])
