"""Turns a schema's features into vectors of one width."""

import dataclasses
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_interest.errors import InputError
from keras_interest.features import (
    FIRST_ID,
    UNKNOWN,
    Categorical,
    Feature,
    MultiValued,
    Numeric,
    all_missing,
)
from keras_interest.layers import IdEmbedding, MiniBatchAwareL2, NumericEmbedding
from keras_interest.layers._common import Shape, Tensor, serializable
from keras_interest.layers.mini_batch_aware_l2 import Counting
from keras_interest.models.ranker import layers_of, with_layers
from keras_interest.schema import Schema

serializable(Schema)


def regularizer(
    counts: np.ndarray | None, strength: float, counting: Counting
) -> MiniBatchAwareL2 | None:
    """A penalty for a vocabulary whose values have these counts; None at strength 0."""
    if not strength:
        return None
    if counts is None:
        raise InputError(
            "The setting embedding_l2 needs each id's count in training. Give the schema "
            "`item_counts`, and `user_counts` where user ids are embedded."
        )
    return MiniBatchAwareL2(np.pad(counts, (FIRST_ID, 0)), strength, counting)


def feature_encoder(
    feature: Feature,
    width: int,
    unknown_rate: float,
    penalty: MiniBatchAwareL2 | None = None,
    **kwargs: Any,
) -> keras.layers.Layer:
    """A layer that maps the feature's encoded values to vectors. Missing values give zeros."""
    if isinstance(feature, Categorical | MultiValued):
        pool = isinstance(feature, MultiValued)
        return IdEmbedding(
            feature.vocabulary.size, width, unknown_rate, pool, regularizer=penalty, **kwargs
        )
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
        max_norm: A result that is longer is scaled down to this length; 0 sets no bound.
        l2: Strength of a `MiniBatchAwareL2` on the ids' and the features' tables, for each call.
        l2_counting: Whether it counts an id `"once"` in a call, or `"each"` time.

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
        max_norm: float = 0.0,
        l2: float = 0.0,
        l2_counting: Counting = "once",
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self._schema = schema
        self.embedding_dim = embedding_dim
        self.unknown_rate = unknown_rate
        self.scale = scale
        self.max_norm = max_norm
        self.l2 = l2
        self.l2_counting = l2_counting
        # Nothing would train the row of an item without events, so it gets none.
        counts = schema.item_counts
        trained = len(schema.items) if counts is None else len(np.trim_zeros(counts, "b"))
        dtype = self.dtype_policy
        penalty = regularizer(counts, l2, l2_counting)
        self.ids = IdEmbedding(
            FIRST_ID + trained, embedding_dim, unknown_rate, regularizer=penalty, dtype=dtype
        )
        self.encoders = [
            feature_encoder(f, embedding_dim, unknown_rate, self._penalty(f), dtype=dtype)
            for f in schema.item_features
        ]

    def _penalty(self, feature: Feature) -> MiniBatchAwareL2 | None:
        """A value of a feature occurs in training as often as the items that have it."""
        counts = self._schema.item_counts
        if counts is None or not self.l2 or not isinstance(feature, Categorical | MultiValued):
            return None
        values = self._values(feature)[FIRST_ID:].reshape(len(counts), -1)
        totals = np.bincount(
            values.ravel(), np.repeat(counts, values.shape[1]), feature.vocabulary.size
        )
        return regularizer(totals[FIRST_ID:], self.l2, self.l2_counting)

    def build(self, items_shape: Shape) -> None:
        self.ids.build((None,))
        self.columns = [self._add_column(feature) for feature in self._schema.item_features]
        for feature, encoder in zip(self._schema.item_features, self.encoders, strict=True):
            encoder.build((None, *feature.shape))

    def _values(self, feature: Feature) -> np.ndarray:
        """The feature's encoded values for each index, padding and unknown included."""
        values = all_missing(feature, self._schema.items.size)
        given = self._schema.item_table.get(feature.name)
        if given is None or np.shape(given) != values[FIRST_ID:].shape:
            raise ValueError(
                f"`item_table[{feature.name!r}]` must have shape {values[FIRST_ID:].shape}, a row "
                f"for each item. Received: {None if given is None else np.shape(given)}"
            )
        values[FIRST_ID:] = given
        return values

    def _add_column(self, feature: Feature) -> keras.Variable:
        values, dtype = self._values(feature), feature.dtype
        if dtype == "int32" and keras.config.backend() == "tensorflow":
            dtype = "int64"  # TensorFlow keeps int32 variables off the GPU, out of XLA's reach.
        column = self.add_weight(values.shape, "zeros", dtype, trainable=False, autocast=False)
        column.assign(values.astype(dtype))
        return column

    def call(
        self, items: Tensor, feature: str | None = None, training: bool | None = None
    ) -> Tensor:
        """Map `items` `(...)` to `(..., embedding_dim)`. Padding gives zeros.

        Args:
            items: Indices. A list of two, `(B, T)` and `(B, C)`, is encoded in one lookup.
            feature: With the name of an item feature, its encoded values are returned instead.
            training: Whether ids are replaced at random, and the penalty is added.
        """
        if isinstance(items, list):
            length = ops.shape(items[0])[1]
            both = self.call(ops.concatenate(items, axis=1), feature, training)
            return [both[:, :length], both[:, length:]]
        items = ops.cast(items, "int32")
        listed = ops.logical_and(items >= 0, items < self._schema.items.size)
        items = ops.where(listed, items, UNKNOWN)
        if feature is None:
            return self._vectors(items, training)
        index = self._index(feature)
        values = ops.take(self.columns[index], items, axis=0)
        return ops.cast(values, self._schema.item_features[index].dtype)

    def _vectors(self, items: Tensor, training: bool | None) -> Tensor:
        vectors = self.ids(items, training=training)
        for column, encoder in zip(self.columns, self.encoders, strict=True):
            vectors = vectors + encoder(ops.take(column, items, axis=0))
        vectors = self.scale * vectors
        if not self.max_norm:
            return vectors
        # The maximum comes before the root, whose gradient at padding's zeros would be NaN.
        squares = ops.sum(ops.square(ops.cast(vectors, "float32")), axis=-1, keepdims=True)
        shrink = self.max_norm * ops.rsqrt(ops.maximum(squares, self.max_norm**2))
        return vectors * ops.cast(shrink, vectors.dtype)

    def _index(self, feature: str) -> int:
        names = [f.name for f in self._schema.item_features]
        if feature not in names:
            raise ValueError(f"`feature` must be one of {names}. Received: feature={feature!r}")
        return names.index(feature)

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

    def compute_output_spec(
        self, items: Tensor, feature: str | None = None, training: bool | None = None
    ) -> Tensor:
        shape: Shape = (self.embedding_dim,)
        dtype = self.compute_dtype
        if feature is not None:
            found = self._schema.item_features[self._index(feature)]
            shape, dtype = found.shape, found.dtype
        return keras.tree.map_structure(
            lambda x: keras.KerasTensor((*x.shape, *shape), dtype), items
        )

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "schema": self.schema,
            "embedding_dim": self.embedding_dim,
            "unknown_rate": self.unknown_rate,
            "scale": self.scale,
            "max_norm": self.max_norm,
            "l2": self.l2,
            "l2_counting": self.l2_counting,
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


def with_catalogue(model: keras.Model, schema: Schema) -> keras.Model:
    """The trained model with the items of `schema`: its own first, then any without events."""
    catalogue = {name: getattr(schema, name) for name in ("items", "item_table", "item_counts")}

    def replace(layer: keras.Operation) -> keras.Operation:
        if not isinstance(layer, ItemEncoder):
            return layer
        config = layer.get_config()
        config["schema"] = dataclasses.replace(config["schema"], **catalogue)
        encoder = ItemEncoder(**config)
        encoder.build((None,))
        # Unlike `trainable_weights`, this doesn't depend on whether the encoder is frozen.
        for new, old in zip(_learned(encoder), _learned(layer), strict=True):
            new.assign(old)
        return encoder

    return with_layers(model, replace)


def _learned(encoder: ItemEncoder) -> list[keras.Variable]:
    parts: tuple[Any, ...] = (encoder.ids, *encoder.encoders)
    return [weight for part in parts for weight in getattr(part, "table", part).weights]


def schema_of(model: keras.Model) -> Schema:
    """The schema that a model was built from."""
    encoders = [layer for layer in layers_of(model) if isinstance(layer, ItemEncoder)]
    if encoders:
        # Of an ensemble's members, only those that embed user ids keep them.
        return min(encoders, key=lambda encoder: encoder._schema.users is None).schema
    raise ValueError(
        f"The model {model.name!r} holds no schema. Build it with `keras_interest.models.Wiring`, "
        "or encode its items with `keras_interest.models.ItemEncoder`."
    )
