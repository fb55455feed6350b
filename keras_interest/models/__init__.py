"""Builders that turn a schema into a plain functional `keras.Model`."""

from collections.abc import Callable

import keras

from keras_interest.models.attention import attention_of
from keras_interest.models.dien import DIEN
from keras_interest.models.din import DIN
from keras_interest.models.encoders import ItemEncoder, schema_of
from keras_interest.models.pooling import Pooling
from keras_interest.models.wiring import Wiring

# Training, export, the command line and the shared tests all go by this table.
MODELS: dict[str, Callable[..., keras.Model]] = {
    "pooling": Pooling,
    "din": DIN,
    "dien": DIEN,
}

__all__ = ["DIEN", "DIN", "MODELS", "ItemEncoder", "Pooling", "Wiring", "attention_of", "schema_of"]
