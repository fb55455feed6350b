"""Builders as users write them. A test starts the command line in this folder, to import them."""

import keras
from keras import ops

import keras_interest as ki


@keras.saving.register_keras_serializable("own_models")
class Product(keras.layers.Layer):
    """The product of the history's sum with each candidate."""

    def call(self, history, candidates, ids):
        total = ops.sum(history * ops.cast(ids > 0, history.dtype)[..., None], axis=1)
        return ops.sum(total[:, None] * candidates, axis=-1)


@keras.saving.register_keras_serializable("own_models")
class Popular(keras.Model):
    def __init__(self, items, **kwargs):
        super().__init__(**kwargs)
        self.logits = keras.layers.Embedding(items, 1)

    def get_config(self):
        return {"name": self.name, "items": self.logits.input_dim}

    def call(self, inputs):
        return self.logits(inputs["candidates"])[..., 0]


def plain(schema, *, units: int = 6):
    """Nothing of ours is in it, and its inputs are a list."""
    history, candidates = (
        keras.Input((None,), dtype="int32", name=name) for name in ("history", "candidates")
    )
    embed = keras.layers.Embedding(schema.items.size, units, name="own-table")
    return keras.Model([history, candidates], Product()(embed(history), embed(candidates), history))


def din(schema, **shared):
    return ki.models.DIN(schema, **shared)
