"""The model as it is served: each item's vector computed once, and tables perhaps quantised."""

from typing import Any, Literal
from weakref import WeakKeyDictionary

import keras
import numpy as np
from keras import ops

from keras_interest.layers import IdEmbedding
from keras_interest.layers._common import Layer, Shape, Tensor
from keras_interest.layers._table import read_rows
from keras_interest.models.parts.inspecting import layers_of
from keras_interest.models.parts.item_encoder import ItemEncoder, UserEncoder
from keras_interest.models.transforms.copying import with_layers
from keras_interest.schema.features import PADDING, UNKNOWN, Text
from keras_interest.signals import Signal

Quantize = Literal["int8", "float16"]

_ENCODED_AT_ONCE, _READ_AT_ONCE = 16_384, 256
# Unless they have text, more items than this aren't worth a second table.
_MOST_CACHED = 1_000_000

_cached: WeakKeyDictionary[keras.Model, keras.Model] = WeakKeyDictionary()


def frozen(model: keras.Model, quantize: Quantize | None = None, spare: int = 0) -> keras.Model:
    """Return a model for inference only, which looks its items' vectors up in one table.

    Each table with a row for each item gets this many `spare` rows too.
    """

    def replace(layer: keras.Operation) -> keras.Operation:
        if isinstance(layer, ItemEncoder):
            return CachedItems(layer, quantize, 0 if isinstance(layer, UserEncoder) else spare)
        if spare and isinstance(layer, Signal):
            return layer.resized(layer.num_items + spare)
        if quantize and type(layer) is IdEmbedding:
            ids = IdEmbedding.from_config(layer.get_config() | {"regularizer": None})
            rows = ops.convert_to_numpy(layer.table.embeddings)
            ids.table = StoredTable(rows, quantize, dtype=layer.dtype_policy)
            return ids
        return layer

    return with_layers(model, replace)


def with_cached_items(model: keras.Model) -> keras.Model:
    """Return the model `frozen` at its present weights, if its items have features to encode.

    Each call for one model returns the same one, brought up to date, so that it compiles once.
    """
    if not any(map(_is_worth_caching, layers_of(model, ItemEncoder))):
        return model
    if model not in _cached:
        return _cached.setdefault(model, frozen(model))
    for layer, copy in zip(layers_of(model), layers_of(_cached[model]), strict=True):
        if isinstance(copy, CachedItems):
            copy.table.rows.assign(_all_vectors(layer, copy.size))
        elif copy is not layer:
            copy.set_weights(layer.get_weights())
    return _cached[model]


def _is_worth_caching(encoder: ItemEncoder) -> bool:
    few = encoder.size <= _MOST_CACHED
    return encoder.text_encoder is not None or (few and bool(encoder.feature_encoders))


def bytes_saved(model: keras.Model) -> int:
    """Return how much less a frozen model's tables take than they would in float32."""
    tables = (getattr(layer, "table", None) for layer in layers_of(model))
    return sum(table.bytes_saved for table in tables if isinstance(table, StoredTable))


class StoredTable(Layer):
    """Looks up rows. They stay in their stored type, and only those that are read become floats.

    In int8, each row has a scale that maps its largest magnitude to 127.
    """

    def __init__(self, rows: np.ndarray, quantize: Quantize | None, **kwargs: Any) -> None:
        super().__init__(autocast=False, name="table", **kwargs)
        rows = np.asarray(rows, np.float32)
        self.bytes_saved = rows.nbytes - rows.size * np.dtype(quantize or "float32").itemsize
        self.scales = None
        if quantize == "int8":
            scales = np.abs(rows).max(axis=1, keepdims=True) / 127
            rows = np.rint(rows / np.where(scales > 0, scales, 1))
            self.scales = _constant(self, scales, "scales")
            self.bytes_saved -= scales.nbytes
        self.rows = _constant(self, rows.astype(quantize or "float32"), "rows")
        self.built = True

    def call(self, ids: Tensor) -> Tensor:
        rows = ops.cast(read_rows(self.rows, ids), "float32")
        if self.scales is not None:
            rows = rows * read_rows(self.scales, ids)
        return ops.cast(rows, self.compute_dtype)

    def compute_output_shape(self, ids_shape: Shape) -> Shape:
        return (*ids_shape, self.rows.shape[1])


class CachedItems(Layer):
    """Gives what an `ItemEncoder` gives at inference, with one gather."""

    def __init__(self, encoder: ItemEncoder, quantize: Quantize | None, spare: int) -> None:
        super().__init__(autocast=False, dtype=encoder.dtype_policy, name=encoder.name)
        schema = encoder.schema
        self.size, self.past_labels = schema.items.size + spare, tuple(encoder.past_labels)
        self.borrowing_items = encoder.borrowing_items
        self.compute_output_spec = encoder.compute_output_spec
        self.compute_mask, self.supports_masking = encoder.compute_mask, True
        indices = np.arange(self.size, dtype=np.int32)
        self.table = StoredTable(
            _all_vectors(encoder, self.size), quantize, dtype=encoder.dtype_policy
        )
        self.dtypes = {f.name: f.dtype for f in schema.item_features if not isinstance(f, Text)}
        self.columns = {
            name: _constant(self, _narrowed(encoder(indices, feature=name)), "column")
            for name in self.dtypes
        }
        self.built = True

    def call(
        self, items: Tensor, feature: str | None = None, training: bool | None = None
    ) -> Tensor:
        if isinstance(items, list):
            return [self.call(part, feature) for part in items]
        items = ops.cast(items, "int32")
        items = ops.where(ops.logical_and(items >= PADDING, items < self.size), items, UNKNOWN)
        if feature is None:
            return self.table(items)
        return ops.cast(read_rows(self.columns[feature], items), self.dtypes[feature])


def _all_vectors(encoder: ItemEncoder, size: int) -> np.ndarray:
    step = _ENCODED_AT_ONCE if encoder.text_encoder is None else _READ_AT_ONCE
    chunks = np.split(np.arange(size, dtype=np.int32), range(step, size, step))
    return np.concatenate([ops.convert_to_numpy(ops.cast(encoder(c), "float32")) for c in chunks])


def _narrowed(column: Tensor) -> np.ndarray:
    """Store indices in a small type that TensorFlow can keep on a GPU, which int32 is not."""
    values = ops.convert_to_numpy(column)
    if values.dtype.kind != "i":
        return values
    return values.astype(
        next(t for t in ("int8", "int16", "int64") if values.max() <= np.iinfo(t).max)
    )


def _constant(layer: keras.layers.Layer, values: np.ndarray, name: str) -> keras.Variable:
    weight = layer.add_weight(
        values.shape, "zeros", values.dtype.name, trainable=False, autocast=False, name=name
    )
    weight.assign(values)
    return weight
