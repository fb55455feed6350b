"""Turns a schema's features into vectors of one width."""

import dataclasses
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_interest.features import (
    FIRST_ID,
    UNKNOWN,
    Categorical,
    Feature,
    MultiValued,
    Numeric,
    all_missing,
)
from keras_interest.layers import IdEmbedding, NumericEmbedding
from keras_interest.layers._common import Shape, Tensor, serializable
from keras_interest.schema import Schema

serializable(Schema)


def feature_encoder(
    feature: Feature, width: int, unknown_rate: float, **kwargs: Any
) -> keras.layers.Layer:
    """A layer that maps the feature's encoded values to vectors. Missing values give zeros."""
    if isinstance(feature, Categorical | MultiValued):
        pool = isinstance(feature, MultiValued)
        return IdEmbedding(feature.vocabulary.size, width, unknown_rate, pool, **kwargs)
    if isinstance(feature, Numeric):
        return NumericEmbedding(width, feature.mean, feature.scale, **kwargs)
    return NumericEmbedding(width, scale=feature.scale, vector=True, **kwargs)


@serializable
class ItemEncoder(keras.layers.Layer):
    """Maps item indices to vectors: the id's embedding plus one for each feature of the item.

    The layer holds the item table and the schema, so both are saved with the model. Call the
    same encoder on the history and on the candidates.

    Args:
        schema: The catalogue and its features.
        embedding_dim: Width of the result.
        unknown_rate: Share of ids and categorical values that training replaces with unknown.
        scale: Multiplies the result. Products of embeddings as small as Keras starts them carry
            almost no gradient, so unscaled models spend their first epochs on popularity alone.

    Example:

    >>> from keras_interest import Vocabulary
    >>> schema = Schema(items=Vocabulary(["a", "b", "c"]))
    >>> tuple(ItemEncoder(schema, 8)(schema.items.encode([["a", "c"]])).shape)
    (1, 2, 8)
    """

    def __init__(
        self,
        schema: Schema,
        embedding_dim: int = 64,
        unknown_rate: float = 0.02,
        scale: float = 4.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self._schema = schema
        self.embedding_dim = embedding_dim
        self.unknown_rate = unknown_rate
        self.scale = scale
        # Nothing would train the row of an item without events, so it gets none.
        counts = schema.item_counts
        trained = len(schema.items) if counts is None else len(np.trim_zeros(counts, "b"))
        dtype = self.dtype_policy
        self.ids = IdEmbedding(FIRST_ID + trained, embedding_dim, unknown_rate, dtype=dtype)
        self.encoders = [
            feature_encoder(feature, embedding_dim, unknown_rate, dtype=dtype)
            for feature in schema.item_features
        ]

    def build(self, items_shape: Shape) -> None:
        self.ids.build(items_shape)
        self.columns = [self._add_column(feature) for feature in self._schema.item_features]
        for feature, encoder in zip(self._schema.item_features, self.encoders, strict=True):
            encoder.build((*items_shape, *feature.shape))

    def _add_column(self, feature: Feature) -> keras.Variable:
        values = all_missing(feature, self._schema.items.size)
        given = self._schema.item_table.get(feature.name)
        if given is None or np.shape(given) != values[FIRST_ID:].shape:
            raise ValueError(
                f"`item_table[{feature.name!r}]` must have shape {values[FIRST_ID:].shape}, a row "
                f"for each item. Received: {None if given is None else np.shape(given)}"
            )
        values[FIRST_ID:] = given
        dtype = feature.dtype
        if dtype == "int32" and keras.config.backend() == "tensorflow":
            dtype = "int64"  # TensorFlow keeps int32 variables off the GPU, out of XLA's reach.
        column = self.add_weight(values.shape, "zeros", dtype, trainable=False, autocast=False)
        column.assign(values.astype(dtype))
        return column

    def call(self, items: Tensor, training: bool | None = None) -> Tensor:
        """Map `items` `(...)` to `(..., embedding_dim)`. Padding gives zeros."""
        items = ops.cast(items, "int32")
        listed = ops.logical_and(items >= 0, items < self._schema.items.size)
        items = ops.where(listed, items, UNKNOWN)
        vectors = self.ids(items, training=training)
        for column, encoder in zip(self.columns, self.encoders, strict=True):
            vectors = vectors + encoder(ops.take(column, items, axis=0))
        return self.scale * vectors

    @property
    def schema(self) -> Schema:
        """The schema, with the item table as the weights hold it."""
        if not self.built:
            return self._schema
        table = {
            feature.name: ops.convert_to_numpy(column)[FIRST_ID:].astype(feature.dtype)
            for feature, column in zip(self._schema.item_features, self.columns, strict=True)
        }
        return dataclasses.replace(self._schema, item_table=table)

    def compute_output_shape(self, items_shape: Shape) -> Shape:
        return (*items_shape, self.embedding_dim)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "schema": self.schema,
            "embedding_dim": self.embedding_dim,
            "unknown_rate": self.unknown_rate,
            "scale": self.scale,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ItemEncoder":
        schema = config["schema"]
        if isinstance(schema, dict):
            schema = keras.saving.deserialize_keras_object(schema)
            # Placeholders, until the saved weights are loaded.
            table = {f.name: all_missing(f, len(schema.items)) for f in schema.item_features}
            schema = dataclasses.replace(schema, item_table=table)
        return cls(**{**config, "schema": schema})


def schema_of(model: keras.Model) -> Schema:
    """The schema that a model was built from."""
    for layer in model.layers:
        if isinstance(layer, ItemEncoder):
            return layer.schema
    raise ValueError(
        f"The model {model.name!r} holds no schema. Build it with `keras_interest.models.Wiring`, "
        "or encode its items with `keras_interest.models.ItemEncoder`."
    )
