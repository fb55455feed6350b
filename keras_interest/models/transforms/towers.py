"""The two halves of a model that ends in a `DotHead`, each as a model of its own."""

from typing import Any, Literal, NamedTuple

import keras
from keras import ops

from keras_interest.errors import InputError
from keras_interest.layers import DotHead, TransformerBlock
from keras_interest.layers._common import Layer, Tensor, serializable
from keras_interest.models.parts.calibration import Calibration, calibration_of
from keras_interest.models.parts.shortlist import ShortlistBlend
from keras_interest.models.parts.walking import call_of
from keras_interest.models.transforms.graph import dot_head_of

Tower = Literal["user", "item"]


def user_tower(model: keras.Model) -> keras.Model:
    """A model from the same inputs, but for `candidates`, to vectors `(B, D)`.

    It shares the weights. The product of its vector and `item_tower`'s is the model's logit.
    For a CTR model both have one more dimension, which carries the calibration's offset.

    Raises:
        InputError: When the model's score isn't such a product.
    """
    head, (request, _) = require_towers(model)
    inputs = {
        name: keras.Input(batch_shape=x.shape, dtype=x.dtype, name=name)
        for name, x in model.input.items()
        if name != "candidates"
    }
    given = inputs | {"candidates": inputs["history"][:, :0]}
    vectors = HeadSide(head, "user", calibration_of(model))(_computed(model, request, given))
    return keras.Model(inputs, vectors, name="user-tower")


def item_tower(model: keras.Model) -> keras.Model:
    """A model from item indices `(B,)` to vectors `(B, D)`. See `user_tower`."""
    head, (_, candidates) = require_towers(model)
    items = keras.Input((), dtype="int32", name="items")
    slates = ops.expand_dims(items, 1)
    vectors = _computed(model, candidates, {"candidates": slates, "history": slates[:, :0]})
    side = HeadSide(head, "item", calibration_of(model))
    return keras.Model(items, side(vectors[:, 0]), name="item-tower")


class Branch(NamedTuple):
    """A ranker's shortlist: a model with towers that shares its weights, and how many it picks."""

    model: keras.Model
    size: int


def branch_of(model: keras.Model) -> Branch | None:
    """The model's own, or that of an ensemble's first member with one."""
    if (node := call_of(model, ShortlistBlend)) is None:
        members = (branch_of(layer) for layer in model.layers if isinstance(layer, keras.Model))
        return next(filter(None, members), None)
    return Branch(_model_of(model, node.input_tensors[1], "shortlist"), node.operation.size)


def shortlist_of(model: keras.Model) -> Branch | None:
    """The branch, once it has learned. A training loop that leaves out `model.losses` skips it."""
    if (branch := branch_of(model)) is None:
        return None
    started_at_zero = call_of(branch.model, TransformerBlock).operation.second_norm.beta
    return branch if ops.convert_to_numpy(started_at_zero).any() else None


def require_towers(model: keras.Model) -> tuple[DotHead, list[Tensor]]:
    """As `dot_head_of`, but a model without one is an error."""
    found = dot_head_of(model)
    if found is None:
        raise InputError(
            f"The model {model.name} has no towers: its score isn't the product of a user's vector "
            "and an item's. Train one whose score is, such as two-tower or gru4rec, without "
            "candidate features, several labels or crosses."
        )
    return found


def _computed(model: keras.Model, tensor: Tensor, given: dict[str, Tensor]) -> Tensor:
    """One of the model's inner tensors, from other inputs.

    Where history and candidates are encoded in one call, either depends on both inputs. So each
    tower gives an empty one in place of the other's.
    """
    body = _model_of(model, tensor, "tower-body")
    return body({name: given[name] for name in body.input})


def _model_of(model: keras.Model, tensor: Tensor, name: str) -> keras.Model:
    sources = set(map(id, keras.utils.get_source_inputs(tensor)))
    return keras.Model(
        {n: x for n, x in model.input.items() if id(x) in sources}, tensor, name=name
    )


@serializable
class HeadSide(Layer):
    """What a head does to one of its two inputs, before it multiplies them."""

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
        return {
            **super().get_config(),
            **keras.saving.serialize_keras_object(parts),
            "tower": self.tower,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "HeadSide":
        return cls(**{n: keras.saving.deserialize_keras_object(v) for n, v in config.items()})
