"""The two halves of a model that ends in a `DotHead`, each as a model of its own."""

from typing import Any, Literal

import keras
from keras import ops

from keras_interest.errors import InputError
from keras_interest.layers import DotHead
from keras_interest.layers._common import Layer, Tensor, serializable
from keras_interest.models.parts.calibration import Calibration, calibration_of
from keras_interest.models.parts.inspecting import dot_head_of, inputs_for

Tower = Literal["user", "item"]


def user_tower(model: keras.Model) -> keras.Model:
    """Return a model from the same inputs, without `candidates`, to users' vectors `(B, D)`.

    It shares the weights. The product of its vector and `item_tower`'s is the model's logit.
    For a CTR model both have one more dimension, which carries the calibration's offset.

    Raises:
        InputError: When the model's score isn't such a product.
    """
    head = require_towers(model)
    request, _ = head.input
    inputs = {
        name: keras.Input(batch_shape=x.shape, dtype=x.dtype, name=name)
        for name, x in model.input.items()
        if name != "candidates"
    }
    given = inputs | {"candidates": inputs["history"][:, :0]}
    vectors = HeadSide(head, "user", calibration_of(model))(_computed(model, request, given))
    return keras.Model(inputs, vectors, name="user-tower")


def item_tower(model: keras.Model) -> keras.Model:
    """Return a model from item indices `(B,)` to their vectors `(B, D)`. See `user_tower`."""
    head = require_towers(model)
    _, candidates = head.input
    items = keras.Input((), dtype="int32", name="items")
    slates = ops.expand_dims(items, 1)
    vectors = _computed(model, candidates, {"candidates": slates, "history": slates[:, :0]})
    side = HeadSide(head, "item", calibration_of(model))
    return keras.Model(items, side(vectors[:, 0]), name="item-tower")


def require_towers(model: keras.Model) -> DotHead:
    """Return the `DotHead` that the model ends in, and raise `InputError` if there is none."""
    head = dot_head_of(model)
    if head is None:
        raise InputError(
            f"The model {model.name} has no towers: its score isn't the product of a user's vector "
            "and an item's. Train one whose score is, such as two-tower or gru4rec, without "
            "candidate features, several labels or crosses. A model of your own needs an "
            "`ItemEncoder` and a `DotHead`."
        )
    return head


def _computed(model: keras.Model, tensor: Tensor, given: dict[str, Tensor]) -> Tensor:
    """Compute one of the model's inner tensors from other inputs.

    Where history and candidates are encoded in one call, either depends on both inputs. So each
    tower gives an empty one in place of the other's.
    """
    body = keras.Model(inputs_for(model.input, tensor), tensor, name="tower-body")
    return body({name: given[name] for name in body.input})


@serializable
class HeadSide(Layer):
    """Does to one of a `DotHead`'s two inputs what the head does before it multiplies them."""

    def __init__(
        self, head: DotHead, tower: Tower, calibration: Calibration | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs | {"dtype": head.dtype_policy})
        self.head = head
        self.tower = tower
        self.calibration = calibration

    def call(self, x: Tensor) -> Tensor:
        x = self.head.request_side(x) if self.tower == "user" else self.head.item_side(x)
        if self.calibration is None:
            return x
        last = ops.ones_like(x[:, :1])
        if self.tower == "user":
            x, last = x * self.calibration.slope, last * self.calibration.offset
        return ops.concatenate([x, last], axis=-1)

    def get_config(self) -> dict[str, Any]:
        parts = {"head": self.head, "calibration": self.calibration}
        return super().get_config() | keras.saving.serialize_keras_object(parts)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "HeadSide":
        return cls(**{n: keras.saving.deserialize_keras_object(v) for n, v in config.items()})
