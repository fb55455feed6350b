"""The layer that holds a model's schema and item table, and turns item indices into vectors."""

import dataclasses
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_interest.errors import InputError
from keras_interest.layers import IdEmbedding, MiniBatchAwareL2
from keras_interest.layers._common import Layer, Shape, Tensor, serializable
from keras_interest.layers._table import distinct
from keras_interest.layers.mini_batch_aware_l2 import Counting
from keras_interest.models.parts import text_encoding
from keras_interest.models.parts.feature_encoding import feature_encoder, regularizer, trained_ids
from keras_interest.models.parts.text_encoding import TextEncoder
from keras_interest.schema.features import (
    FIRST_ID,
    PADDING,
    UNKNOWN,
    Categorical,
    Feature,
    MultiValued,
    Text,
    all_missing,
)
from keras_interest.schema.schema import Schema

# The schema is part of the layer's config, and its own module doesn't import Keras.
serializable(Schema)


class _Column(keras.Variable):
    """A column of the item table, which knows whether it is still a config's placeholder."""

    filled = True

    def assign(self, value: Tensor) -> Tensor:
        self.filled = True
        return super().assign(value)


@serializable
class ItemEncoder(Layer):
    """Maps item indices to vectors: the id's embedding plus one for each feature of the item.

    The layer holds the item table and the schema, so both are saved with the model. Call the
    same encoder on the history and on the candidates. In each call, the text of an item that
    occurs several times is encoded once.

    Args:
        schema: The catalogue and its features.
        embedding_dim: Dimension of the result.
        unknown_rate: Share of ids and categorical values that training replaces with unknown.
        scale: Multiplies the result. Products of embeddings as small as Keras starts them carry
            almost no gradient, so unscaled models spend their first epochs on popularity alone.
        max_norm: A result that is longer is scaled down to this length; 0 sets no bound.
        l2: Strength of a `MiniBatchAwareL2` on the ids' and the features' tables, for each call.
        l2_counting: Whether it counts an id `"once"` in a call, or `"each"` time.
        text_encoder: What `models.text_encoder` returns, for the schema's `Text` features. By
            default a small one.
        prototype_events: With `k` above 0, the id embedding of an item with `n` training events
            is `(n·own + k·prototype) / (n + k)`. Each category has a learned prototype.
        category_feature: The feature whose values those categories are; see `Schema.category`.
        mask_zero: Whether vectors carry a Keras mask, which is false at padding.
        borrowers: How many items without an id embedding have borrowed one from similar items.
            `training.train` sets it, after training.

    Examples:
        >>> from keras_interest import Vocabulary
        >>> schema = Schema(items=Vocabulary(["a", "b", "c"]))
        >>> tuple(ItemEncoder(schema, 8)(schema.items.encode([["a", "c"]])).shape)
        (1, 2, 8)
    """

    def __init__(
        self,
        schema: Schema,
        embedding_dim: int = 64,
        *,
        unknown_rate: float = 0.02,
        scale: float = 4.0,
        max_norm: float = 0.0,
        l2: float = 0.0,
        l2_counting: Counting = "once",
        text_encoder: TextEncoder | None = None,
        prototype_events: float = 0.0,
        category_feature: str | None = None,
        mask_zero: bool = True,
        borrowers: int = 0,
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
        self.text_encoder = text_encoder or text_encoding.text_encoder(
            schema.item_features, embedding_dim
        )
        self.prototype_events = prototype_events
        self.category_feature = category_feature
        self.mask_zero = mask_zero
        self.borrowers = borrowers
        self._has_table = True
        counts, dtype = schema.item_counts, self.dtype_policy
        rows, by_row = FIRST_ID + trained_ids(schema.items, counts), counts
        if schema.item_rows is not None:
            rows = max(FIRST_ID + schema.item_buckets, int(np.max(schema.item_rows)) + 1)
            by_row = (
                counts if counts is None else np.bincount(schema.item_rows, counts, rows)[FIRST_ID:]
            )
        penalty = regularizer(by_row, l2, l2_counting)
        self.ids = IdEmbedding(
            rows, embedding_dim, unknown_rate, regularizer=penalty, mask_zero=False, dtype=dtype
        )
        self.feature_encoders = [
            feature_encoder(f, embedding_dim, unknown_rate, self._penalty(f), dtype=dtype)
            for f in self._features(text=False)
        ]
        self.prototypes = None
        if prototype_events:
            if counts is None:
                raise InputError("The setting prototype_events needs the schema's `item_counts`.")
            self.prototypes = feature_encoder(
                self._category, embedding_dim, unknown_rate, dtype=dtype
            )

    def _features(self, text: bool) -> list[Feature]:
        return [f for f in self._schema.item_features if isinstance(f, Text) == text]

    @property
    def _category(self) -> Feature:
        return self._schema.category(self.category_feature, "The setting prototype_events")

    def _penalty(self, feature: Feature) -> MiniBatchAwareL2 | None:
        """Return a feature's penalty. Each value counts as often as the items that have it."""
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
        self.id_rows = None
        if self._schema.item_rows is not None:
            rows = np.r_[PADDING, UNKNOWN, self._schema.item_rows].astype("int32")
            self.id_rows = self._add_column(rows, "id_rows")
        self.columns = [self._add_column(self._values(f)) for f in _tabled(self._schema)]
        for feature, encoder in zip(self._features(text=False), self.feature_encoders, strict=True):
            encoder.build((None, *feature.shape))
        if self.text_encoder is not None and not self.text_encoder.built:
            groups = self._features(text=True), self._schema.item_targets
            self.text_encoder.build(*([(None, *f.shape) for f in group] for group in groups))
        if self.prototypes is not None:
            self.prototypes.build((None, *self._category.shape))
            counts = np.pad(np.asarray(self._schema.item_counts, "float32"), (FIRST_ID, 0))
            self.counts = self._add_column(counts, "counts")
        if self.borrowers:
            # Each borrower's distance from its own row. Row 0, for all other items, stays 0.
            offsets = np.zeros((1 + self.borrowers, self.embedding_dim), "float32")
            self.borrowed = self._add_column(offsets, "borrowed")
            self.borrowed_rows = self._add_column(np.zeros(self.size, "int32"), "borrowed_rows")

    @property
    def borrowing_items(self) -> np.ndarray:
        """The sorted indices of the items that have borrowed an embedding."""
        return np.flatnonzero(ops.convert_to_numpy(self.borrowed_rows) if self.borrowers else ())

    def changed(
        self, schema: Schema, borrowed: tuple[np.ndarray, np.ndarray] | None = None
    ) -> "ItemEncoder":
        """Return a copy of this trained layer, for a schema whose catalogue goes on from its own.

        `borrowed` holds the sorted indices of the items that borrow an embedding, and what each
        adds to its own row. By default they stay as they are.
        """
        if borrowed is None and self.borrowers:
            borrowed = self.borrowing_items, ops.convert_to_numpy(self.borrowed)[1:]
        items, offsets = borrowed or ((), ())
        copy = ItemEncoder.from_config(
            self.get_config() | {"schema": schema, "borrowers": len(items)}
        )
        copy.build((None,))
        for new, old in zip(copy.learned, self.learned, strict=True):
            new.assign(ops.copy(old))
        if len(items):
            rows = np.zeros(copy.size, copy.borrowed_rows.dtype)
            rows[items] = 1 + np.arange(len(items))
            copy.borrowed_rows.assign(rows)
            copy.borrowed.assign(np.pad(offsets, [(1, 0), (0, 0)]))
        return copy

    def _values(self, feature: Feature) -> np.ndarray:
        """Return the feature's encoded values for each index, padding and unknown included."""
        values = all_missing(feature, self._schema.items.size)
        given = self._schema.item_table.get(feature.name)
        if given is None or np.shape(given) != values[FIRST_ID:].shape:
            raise ValueError(
                f"`item_table[{feature.name!r}]` must have shape {values[FIRST_ID:].shape}, a row "
                f"for each item. Received: {None if given is None else np.shape(given)}"
            )
        values[FIRST_ID:] = given
        return values

    def _add_column(self, values: np.ndarray, name: str | None = None) -> keras.Variable:
        dtype = values.dtype.name
        if dtype == "int32" and keras.config.backend() == "tensorflow":
            dtype = "int64"  # TensorFlow keeps int32 variables off the GPU, out of XLA's reach.
        with keras.name_scope(self.name, caller=self):
            column = _Column(
                values.astype(dtype), dtype=dtype, trainable=False, autocast=False, name=name
            )
        column.filled = self._has_table or name is not None
        return column

    def _require_table(self) -> None:
        if not all(column.filled for column in self.columns):
            raise ValueError(
                "This `ItemEncoder` was made from a config, which doesn't hold the items' "
                "features: they are among the weights. Call `load_weights` or `set_weights` first; "
                "or copy a model with `keras.models.clone_model`, or through a `.keras` file."
            )

    def call(
        self, items: Tensor, feature: str | None = None, training: bool | None = None
    ) -> Tensor:
        """Map `items` `(...)` to `(..., embedding_dim)`. Padding gives zeros.

        Args:
            items: Indices. A list, such as of `(B, T)` and `(B, C)`, is encoded in one lookup.
            feature: With the name of an item feature, its encoded values are returned instead.
            training: Whether ids are replaced at random, and the penalty is added.
        """
        self._require_table()
        if isinstance(items, list):
            flat = [ops.cast(ops.reshape(part, (-1,)), "int32") for part in items]
            joined, parts = self.call(ops.concatenate(flat), feature, training), []
            for part, size in zip(items, (ops.shape(ids)[0] for ids in flat), strict=True):
                parts.append(ops.reshape(joined[:size], (*ops.shape(part), *joined.shape[1:])))
                joined = joined[size:]
            return parts
        items = ops.cast(items, "int32")
        listed = ops.logical_and(items >= 0, items < self._schema.items.size)
        items = ops.where(listed, items, UNKNOWN)
        if feature is None:
            return self._vectors(items, training)
        found = self._schema.item_features[self._index(feature)]
        return ops.cast(self._take(found, items), found.dtype)

    def _take(self, feature: Feature, items: Tensor) -> Tensor:
        names = [f.name for f in _tabled(self._schema)]
        return ops.take(self.columns[names.index(feature.name)], items, axis=0)

    def _vectors(self, items: Tensor, training: bool | None) -> Tensor:
        rows = items if self.id_rows is None else ops.take(self.id_rows, items, axis=0)
        vectors = self.ids(rows, training=training)
        if self.borrowers:
            offsets = ops.take(self.borrowed, ops.take(self.borrowed_rows, items, axis=0), axis=0)
            vectors = vectors + ops.cast(offsets, vectors.dtype)
        if self.prototypes is not None:
            counts = ops.expand_dims(ops.take(self.counts, items, axis=0), -1)
            own = ops.cast(counts / (counts + self.prototype_events), vectors.dtype)
            vectors = own * vectors + (1 - own) * self.prototypes(self._take(self._category, items))
        for feature, encoder in zip(self._features(text=False), self.feature_encoders, strict=True):
            vectors = vectors + encoder(self._take(feature, items))
        if self.text_encoder is not None:
            each, indices = distinct(items, self._schema.items.size)
            groups = self._features(text=True), self._schema.item_targets
            given = ([self._take(f, each) for f in group] for group in groups)
            vectors = vectors + ops.take(
                self.text_encoder(*given, training=training), indices, axis=0
            )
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
        self._require_table()
        table = {
            feature.name: ops.convert_to_numpy(column)[FIRST_ID:].astype(feature.dtype)
            for feature, column in zip(_tabled(self._schema), self.columns, strict=True)
        }
        return dataclasses.replace(self._schema, item_table=table)

    @property
    def size(self) -> int:
        """The number of item indices."""
        return self._schema.items.size

    @property
    def past_labels(self) -> list[str]:
        """The names of the labels that the schema's histories hold."""
        return [label.name for label in self._schema.history_labels]

    @property
    def knows_users(self) -> bool:
        """Whether the schema has user ids."""
        return self._schema.users is not None

    @property
    def learned(self) -> list[keras.Variable]:
        """The weights that the catalogue doesn't give, whether or not the layer is frozen."""
        parts: tuple[Any, ...] = (
            self.ids,
            *self.feature_encoders,
            self.prototypes,
            self.text_encoder,
        )
        return [w for part in parts if part for w in getattr(part, "table", part).weights]

    def require_encoding(self, schema: Schema) -> None:
        """Raise unless this layer's model can read inputs that `schema` encoded."""
        self._schema.require_same_encoding(schema)

    def compute_mask(self, items: Tensor, previous_mask: Tensor | None = None) -> Tensor | None:
        if not self.mask_zero:
            return None
        return keras.tree.map_structure(lambda part: ops.not_equal(part, PADDING), items)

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
        text_encoder = keras.saving.serialize_keras_object(self.text_encoder)
        return super().get_config() | {"text_encoder": text_encoder}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ItemEncoder":
        schema = config["schema"]
        if isinstance(schema, dict):
            schema = keras.saving.deserialize_keras_object(schema)
            # Placeholders, until the saved weights are loaded.
            table = {f.name: all_missing(f, len(schema.items)) for f in _tabled(schema)}
            schema = dataclasses.replace(schema, item_table=table)
        text = keras.saving.deserialize_keras_object(config["text_encoder"])
        # A layer that was saved in format 1 made no mask.
        encoder = cls(**{"mask_zero": False, **config, "schema": schema, "text_encoder": text})
        encoder._has_table = not isinstance(config["schema"], dict)
        return encoder


@serializable
class UserEncoder(ItemEncoder):
    """An `ItemEncoder` whose catalogue is the users, and whose features are their texts."""

    @classmethod
    def of(cls, schema: Schema, embedding_dim: int, text: TextEncoder | None) -> "UserEncoder":
        """Return the encoder of the schema's `user_texts`."""
        assert schema.users is not None
        # Without counts of their own, all users share one id embedding.
        users = Schema(
            schema.users, schema.user_texts, schema.user_table, np.zeros(len(schema.users), int)
        )
        return cls(
            users,
            embedding_dim,
            unknown_rate=0.0,
            scale=1.0,
            text_encoder=text,
            mask_zero=False,
            name="user-texts",
        )


def _tabled(schema: Schema) -> list[Feature]:
    return [*schema.item_features, *schema.item_targets]
