"""The first layer of a head, over vectors of the request and of each candidate."""

import functools
import itertools
from collections.abc import Sequence

import keras
from keras import ops

from keras_interest.layers._common import Shape, Tensor, check_rank


def projected(inputs: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """Return `[x_1, …, x_n]·W + b`, `(B, C or 1, N)`, as `Σ_i x_i·W_i + b`, which tiles nothing."""
    inputs = keras.tree.flatten(inputs)
    edges = itertools.pairwise([0, *itertools.accumulate(x.shape[-1] for x in inputs)])
    terms = [ops.matmul(x, kernel[a:b]) for x, (a, b) in zip(inputs, edges, strict=True)]
    shared = sum((term for term in terms if len(term.shape) == 2), bias[None])
    return sum((term for term in terms if len(term.shape) == 3), shared[:, None])


def joined_mask(mask: Tensor | None) -> Tensor | None:
    """Combine the masks of a head's inputs into one, `(B, C or 1)`, or None if they have none."""
    masks = [m for m in keras.tree.flatten(mask) if m is not None]
    masks = [m if len(m.shape) == 2 else m[:, None] for m in masks]
    return functools.reduce(ops.logical_and, masks) if masks else None


def joined_shape(inputs_shape: Shape) -> Shape:
    """Return the shape that the inputs' concatenation would have, `(B, C or 1, N)`."""
    shapes = inputs_shape if isinstance(inputs_shape[0], Sequence) else [inputs_shape]
    for shape in shapes:
        check_rank("inputs", shape, "(B, D)", "(B, C, D)")
    widest = max(shapes, key=len)
    return widest[0], widest[1] if len(widest) == 3 else 1, sum(shape[-1] for shape in shapes)
