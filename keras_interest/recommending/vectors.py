"""A model's vector for each item."""

import keras
import numpy as np

from keras_interest.models import item_tower
from keras_interest.models.parts.inspecting import dot_head_of, item_encoders

_ITEMS_AT_ONCE, _TEXTS_AT_ONCE = 16_384, 1024


def item_vectors(model: keras.Model, items: np.ndarray) -> np.ndarray:
    """Return the item tower's vectors `(N, D)`, or else each item encoder's side by side."""
    encoders = item_encoders(model)
    size = _TEXTS_AT_ONCE if any(each.text_encoder for each in encoders) else _ITEMS_AT_ONCE
    encoders = [item_tower(model)] if dot_head_of(model) else encoders

    def of(chunk: np.ndarray) -> np.ndarray:
        vectors = (keras.ops.cast(encode(chunk), "float32") for encode in encoders)
        return np.hstack(list(map(keras.ops.convert_to_numpy, vectors)))

    chunks = np.split(items, range(size, len(items), size))
    return np.concatenate(list(map(of, chunks))) if len(items) else np.zeros((0, 0), np.float32)
