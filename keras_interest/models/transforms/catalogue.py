"""Gives a trained model another catalogue."""

import dataclasses

import keras

from keras_interest.errors import InputError
from keras_interest.models.parts.inspecting import item_encoders, layers_of
from keras_interest.models.transforms.copying import with_layers
from keras_interest.schema.schema import Schema
from keras_interest.signals import Signal


def with_catalogue(model: keras.Model, schema: Schema) -> keras.Model:
    """Return the model with the items of `schema`: its own first, then any without events."""
    encoders = item_encoders(model)
    for table in layers_of(model, keras.layers.Embedding):
        if table.input_dim == encoders[0].size < schema.items.size:
            raise InputError(
                f"The model's layer {table.name} has a row for each item, and none for a new one. "
                "Encode items with `keras_interest.models.ItemEncoder`, or continue the run."
            )
    names = ["items", "item_table", "item_counts", "item_rows", "delisted"]
    names += ["rule_features", "rule_table"]
    catalogue = {name: getattr(schema, name) for name in names}

    def replace(layer: keras.Operation) -> keras.Operation:
        if isinstance(layer, Signal):
            return layer.resized(schema.items.size)
        if not any(layer is encoder for encoder in encoders):
            return layer
        return layer.changed(dataclasses.replace(layer.schema, **catalogue))

    changed = with_layers(model, replace)
    if any(encoder.size != schema.items.size for encoder in item_encoders(changed)):
        raise InputError("Items can't be added within a subclassed model. Continue its run.")
    return changed
