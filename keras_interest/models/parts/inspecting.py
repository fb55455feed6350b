"""Answers questions about any Keras model: its schema, its last layers, and its weights."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import numpy as np

from keras_interest.layers import DotHead
from keras_interest.layers._common import Tensor
from keras_interest.models.parts.attention import KeepAttention
from keras_interest.models.parts.calibration import Calibration
from keras_interest.models.parts.item_encoder import ItemEncoder, UserEncoder
from keras_interest.schema.schema import Schema


def layers_of(model: keras.Model, kind: Any = keras.Layer) -> Iterator[Any]:
    """Yield the model's layers of this kind, including those of the models within it."""
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from layers_of(layer, kind)
        elif isinstance(layer, kind):
            yield layer


def item_encoders(model: keras.Model) -> list[ItemEncoder]:
    """Return the layers that encode the model's items, and not those that encode users' texts."""
    return [each for each in layers_of(model, ItemEncoder) if not isinstance(each, UserEncoder)]


def schema_of(model: keras.Model) -> Schema:
    """Return the schema that a model was built from.

    Raises:
        ValueError: When the model has no `ItemEncoder`, which is what holds a schema.
    """
    encoders = item_encoders(model)
    if not encoders:
        raise ValueError(
            f"The model {model.name!r} holds no schema. Build it with "
            "`keras_interest.models.Wiring`, or encode its items with "
            "`keras_interest.models.ItemEncoder`."
        )
    # Of an ensemble's members, only those that read user ids keep them.
    schema = max(encoders, key=lambda encoder: encoder.knows_users).schema
    users = next(layers_of(model, UserEncoder), None)
    return dataclasses.replace(schema, user_table=users.schema.item_table) if users else schema


def dot_head_of(model: keras.Model) -> DotHead | None:
    """Return the `DotHead` that gives the model's logits, or None if something else does.

    A calibration, and the layer that keeps the attention, may come after it.
    """
    logits = model.outputs[0] if isinstance(model, keras.Function) else None
    for layer in reversed(model.layers) if logits is not None else ():
        if isinstance(layer, DotHead) and layer.output is logits:
            return layer
        if isinstance(layer, KeepAttention | Calibration) and layer.output is logits:
            logits = keras.tree.flatten(layer.input)[0]
    return None


def blank_in(model: keras.Model, schema: Schema) -> np.ndarray:
    """Return `schema.blank`, less the items that have borrowed an embedding in this model."""
    blank = schema.blank
    # An `ItemEncoder` has them, and so does what takes its place in a frozen model.
    for layer in layers_of(model):
        blank[getattr(layer, "borrowing_items", [])] = False
    return blank


def inputs_for(inputs: Mapping[str, Tensor], tensor: Tensor) -> dict[str, Tensor]:
    """Return those of a model's inputs that one of its symbolic tensors depends on."""
    sources = set(map(id, keras.utils.get_source_inputs(tensor)))
    return {name: x for name, x in inputs.items() if id(x) in sources}


def custom_objects(model: keras.Model) -> dict[str, str]:
    """Return the module of each registered class or function of the user's that the model needs."""
    own = {
        name: each.__module__
        for name, each in keras.saving.get_custom_objects().items()
        if each.__module__.partition(".")[0] not in ("keras", "keras_rs", "keras_interest")
    }
    config = json.dumps(keras.saving.serialize_keras_object(model)) if own else ""
    return {name: module for name, module in own.items() if json.dumps(name) in config}


def non_finite_weight(
    model: keras.Model, read: Callable[[keras.Variable], np.ndarray] = keras.ops.convert_to_numpy
) -> str | None:
    """Return the path of the first weight that holds a NaN or an infinity, or None if none does."""
    return next((w.path for w in model.weights if not np.isfinite(read(w)).all()), None)
