"""A model's vector for each item."""

import keras
import numpy as np

from keras_interest.models import item_tower
from keras_interest.models.parts.item_encoder import ItemEncoder
from keras_interest.models.transforms.graph import can_share_negatives, layers_of

_ITEMS_AT_ONCE, _TEXTS_AT_ONCE = 16_384, 1024


def item_vectors(model: keras.Model, items: np.ndarray) -> np.ndarray:
    """`(N, D)`: the item tower's, or else the item encoder's; of an ensemble, each member's."""
    encoders = [layer for layer in layers_of(model) if type(layer) is ItemEncoder]
    size = _TEXTS_AT_ONCE if any(each.text_encoder for each in encoders) else _ITEMS_AT_ONCE
    encoders = [item_tower(model)] if can_share_negatives(model) else encoders

    def of(chunk: np.ndarray) -> np.ndarray:
        vectors = (keras.ops.cast(encode(chunk), "float32") for encode in encoders)
        return np.hstack(list(map(keras.ops.convert_to_numpy, vectors)))

    chunks = np.split(items, range(size, len(items), size))
    return np.concatenate(list(map(of, chunks))) if len(items) else np.zeros((0, 0), np.float32)
