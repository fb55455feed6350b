"""A model's vector for each item."""

from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from keras_interest.layers._common import Tensor
from keras_interest.models import item_tower
from keras_interest.models.parts.inspecting import dot_head_of, item_encoders, layers_of

_ITEMS_AT_ONCE, _TEXTS_AT_ONCE = 16_384, 1024


def item_side(model: keras.Model, frozen: keras.Model | None = None) -> Callable[[Tensor], Tensor]:
    """Return what maps items `(N,)` to the item tower's vectors, or else to all item encoders'.

    With the model's `frozen` form, that is what computes them.
    """
    own, pairs = (
        item_encoders(model),
        zip(layers_of(model), layers_of(frozen or model), strict=True),
    )
    encoders = [copy for layer, copy in pairs if any(layer is each for each in own)]
    encoders = [item_tower(frozen or model)] if dot_head_of(model) else encoders
    return lambda items: ops.concatenate([ops.cast(e(items), "float32") for e in encoders], axis=1)


def item_vectors(model: keras.Model, items: np.ndarray) -> np.ndarray:
    """Return the vectors `(N, D)` of `item_side`."""
    has_text = any(each.text_encoder for each in item_encoders(model))
    size, vectors = _TEXTS_AT_ONCE if has_text else _ITEMS_AT_ONCE, item_side(model)
    chunks = np.split(items, range(size, len(items), size))
    if not len(items):
        return np.zeros((0, 0), np.float32)
    return np.concatenate([ops.convert_to_numpy(vectors(chunk)) for chunk in chunks])
