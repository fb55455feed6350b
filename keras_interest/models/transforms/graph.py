"""Looks into a model's graph, and makes new models of it."""

from collections.abc import Callable, Iterator

import keras

from keras_interest.layers import CosineHead, DotHead
from keras_interest.layers._common import Tensor
from keras_interest.models.parts.attention import KeepAttention
from keras_interest.models.parts.calibration import Calibration
from keras_interest.models.parts.ranker import Ranker, training_options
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


def dot_head_of(model: keras.Model) -> tuple[DotHead, list[Tensor]] | None:
    """The `DotHead` that the model ends in, if it does, and its request and candidates."""
    source, node, _ = model.outputs[0]._keras_history
    while isinstance(source, KeepAttention | Calibration):
        source, node, _ = source._inbound_nodes[node].input_tensors[0]._keras_history
    return (
        (source, source._inbound_nodes[node].input_tensors) if isinstance(source, DotHead) else None
    )


def can_share_negatives(model: keras.Model) -> bool:
    """Whether the model ends in a `DotHead`, and so takes one row of candidates for a batch."""
    return dot_head_of(model) is not None


def head_of(model: keras.Model) -> Head:
    """The kind of that head, if the model has one."""
    found = dot_head_of(model)
    return None if found is None else "cosine" if isinstance(found[0], CosineHead) else "dot"
