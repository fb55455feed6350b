"""Reads the schema that a model holds, and gives the model another catalogue."""

import dataclasses

import keras

from keras_interest.models.parts.item_encoder import ItemEncoder, UserEncoder
from keras_interest.models.transforms.graph import layers_of, with_layers
from keras_interest.schema.schema import Schema


def schema_of(model: keras.Model) -> Schema:
    """The schema that a model was built from.

    Raises:
        ValueError: When the model has no `ItemEncoder`, which is what holds a schema.
    """
    encoders = [layer for layer in layers_of(model) if _encodes_items(layer)]
    if not encoders:
        raise ValueError(
            f"The model {model.name!r} holds no schema. Build it with "
            "`keras_interest.models.Wiring`, or encode its items with "
            "`keras_interest.models.ItemEncoder`."
        )
    # Of an ensemble's members, only those that read user ids keep them.
    schema = max(encoders, key=lambda encoder: encoder.knows_users).schema
    users = next((layer for layer in layers_of(model) if isinstance(layer, UserEncoder)), None)
    return dataclasses.replace(schema, user_table=users.schema.item_table) if users else schema


def with_catalogue(model: keras.Model, schema: Schema) -> keras.Model:
    """The trained model with the items of `schema`: its own first, then any without events."""
    names = ("items", "item_table", "item_counts", "item_rows")
    catalogue = {name: getattr(schema, name) for name in names}

    def replace(layer: keras.Operation) -> keras.Operation:
        if not _encodes_items(layer):
            return layer
        config = layer.get_config()
        config["schema"] = dataclasses.replace(config["schema"], **catalogue)
        encoder = ItemEncoder.from_config(config)
        encoder.build((None,))
        for new, old in zip(encoder.learned, layer.learned, strict=True):
            new.assign(old)
        return encoder

    return with_layers(model, replace)


def _encodes_items(layer: keras.Operation) -> bool:
    return isinstance(layer, ItemEncoder) and not isinstance(layer, UserEncoder)
