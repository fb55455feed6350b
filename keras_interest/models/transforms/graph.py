"""Looks into a model's graph, and makes new models of it."""

from collections.abc import Callable, Iterator

import keras
import numpy as np

from keras_interest.layers import CosineHead, DotHead
from keras_interest.layers._common import Tensor
from keras_interest.models.parts.attention import KeepAttention
from keras_interest.models.parts.calibration import Calibration
from keras_interest.models.parts.passes import LatestState
from keras_interest.models.parts.ranker import Ranker, training_options
from keras_interest.models.parts.shortlist import ShortlistBlend
from keras_interest.models.parts.walking import call_of, node_of
from keras_interest.settings.sampling import Head


def uncompiled(model: keras.Model) -> Ranker:
    """A view of the same layers without the optimizer, whose state would triple a saved file."""
    return Ranker(model.input, model.output, name=model.name, **training_options(model))


def with_layers(
    model: keras.Model, replace: Callable[[keras.Operation], keras.Operation]
) -> keras.Model:
    """A new model of the same graph, with `replace(layer)` in each layer's place."""

    def new(layer: keras.Operation) -> keras.Operation:
        # A shared layer's `input` would stay that of the first model.
        return (
            KeepAttention.from_config(layer.get_config())
            if isinstance(layer, KeepAttention)
            else replace(layer)
        )

    return keras.models.clone_model(uncompiled(model), clone_function=new, recursive=True)


def layers_of(model: keras.Model) -> Iterator[keras.layers.Layer]:
    """The model's layers, with those of any model among them in its place."""
    for layer in model.layers:
        yield from layers_of(layer) if isinstance(layer, keras.Model) else [layer]


def non_finite_weight(
    model: keras.Model, read: Callable[[keras.Variable], np.ndarray] = keras.ops.convert_to_numpy
) -> str | None:
    """Return the path of the first weight that holds a NaN or an infinity, or None if none does."""
    return next((w.path for w in model.weights if not np.isfinite(read(w)).all()), None)


def dot_head_of(model: keras.Model) -> tuple[DotHead, list[Tensor]] | None:
    """The `DotHead` that the model ends in, if it does, and its request and candidates."""
    node = node_of(model.outputs[0])
    while isinstance(node.operation, KeepAttention | Calibration):
        node = node_of(node.input_tensors[0])
    return (node.operation, node.input_tensors) if isinstance(node.operation, DotHead) else None


def blend_of(model: keras.Model) -> ShortlistBlend | None:
    """The layer that blends the model's own logits with its shortlist's. An ensemble has none."""
    node = call_of(model, ShortlistBlend)
    return node and node.operation


def is_causal(model: keras.Model) -> bool:
    """Whether one pass over a history gives the model's logits after each of its events."""
    return can_share_negatives(model) and call_of(model, LatestState) is not None


def can_share_negatives(model: keras.Model) -> bool:
    """Whether the model ends in a `DotHead`, and so takes one row of candidates for a batch."""
    return dot_head_of(model) is not None


def head_of(model: keras.Model) -> Head:
    """What the model ends in, if a batch can share its candidates."""
    found = dot_head_of(model)
    if found is None:
        return "shortlist" if isinstance(model, Ranker) and blend_of(model) else None
    return "cosine" if isinstance(found[0], CosineHead) else "dot"
