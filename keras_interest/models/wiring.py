"""The inputs, encoders and head that every model shares."""

import dataclasses
import functools
import operator
from collections.abc import Iterable
from typing import Literal

import keras
from keras import ops

from keras_interest import layers
from keras_interest.errors import InputError
from keras_interest.features import PADDING, Categorical, Feature
from keras_interest.layers._common import Tensor, check_choice
from keras_interest.layers._mlp_tail import Activation
from keras_interest.models.encoders import ItemEncoder, feature_encoder
from keras_interest.options import PositiveFloat, PositiveInt, Rate, Widths
from keras_interest.schema import Schema, event_input

Position = Literal["recency", "time", "none"]


class Wiring:
    """Both ends of a functional model: symbolic inputs, encoded, and a head to finish with.

    A builder, or a model of your own, puts its layers between the two.

    Args:
        schema: The features to encode.
        embedding_dim: Width `D` of one behaviour, and of every other encoded vector.
        embedding_scale: Multiplies item vectors; see `ItemEncoder`.
        embedding_dropout: Dropout rate on the encoded history and candidates.
        unknown_rate: Share of ids that training replaces with the unknown id, to train its row.
        position: What tells the model when an event happened: its place counted from the latest
            (`"recency"`), its age at the request (`"time"`), or nothing (`"none"`).
        user_id: Whether to embed the user's id.
        head_units: Hidden widths of the head.
        head_activation: The head's activation.
        head_dropout: Dropout rate inside the head.

    Attributes:
        inputs: The `keras.Input`s, by name.
        item_encoder: The one `ItemEncoder`, for history and candidates.
        history: `(B, T, D)`: items, event features and positions.
        history_items: `(B, T, D)`: the items alone.
        history_mask: `(B, T)`.
        candidates: `(B, C, D)`.
        candidate_mask: `(B, C)`.
        user: `(B, D)` from the profile and the id, or None.
        context: `(B, D)`, or None.

    Example:

    >>> from keras_interest import Vocabulary
    >>> x = Wiring(Schema(items=Vocabulary("abc")))
    >>> interest = layers.ActivationUnit("dot")(x.history, x.candidates, x.history_mask)
    >>> x.model(interest).output_shape
    (None, None)
    """

    def __init__(
        self,
        schema: Schema,
        *,
        embedding_dim: PositiveInt = 64,
        embedding_scale: PositiveFloat = 4.0,
        embedding_dropout: Rate = 0.3,
        unknown_rate: Rate = 0.02,
        position: Position = "recency",
        user_id: bool = False,
        head_units: Widths = (200, 80),
        head_activation: Activation = "dice",
        head_dropout: Rate = 0.0,
    ) -> None:
        check_choice("position", position, Position)
        if user_id and schema.users is None:
            raise InputError("The setting user_id needs user ids, and this data has none.")
        # The schema is saved with the model, which shouldn't carry user ids that it never reads.
        self.schema = schema if user_id else dataclasses.replace(schema, users=None)
        self.embedding_dim = embedding_dim
        self.inputs: dict[str, Tensor] = {}
        self._unknown_rate = unknown_rate
        self._head = layers.MLPHead(head_units, head_activation, head_dropout, name="head")
        self.item_encoder = ItemEncoder(
            self.schema, embedding_dim, unknown_rate, embedding_scale, name="items"
        )

        history_ids = self._input("history", (None,), "int32")
        self.history_mask = ops.not_equal(history_ids, PADDING)
        self.history_items = self.item_encoder(history_ids)
        events = [self._encode(f, event_input(f.name), None) for f in schema.event_features]
        history = _total([self.history_items, *events])
        if position == "recency":
            history = layers.RecencyEmbedding(schema.max_history)(history, mask=self.history_mask)
        elif position == "time":
            history = history + layers.AgeEmbedding(embedding_dim)(self.ages)
        self.history = keras.layers.Dropout(embedding_dropout)(history)

        candidate_ids = self._input("candidates", (None,), "int32")
        self.candidate_mask = ops.not_equal(candidate_ids, PADDING)
        self.candidates = keras.layers.Dropout(embedding_dropout)(self.item_encoder(candidate_ids))

        ids = [] if self.schema.users is None else [Categorical("user", self.schema.users)]
        self.user = _total(self._encode(f, f.name) for f in (*ids, *schema.user_features))
        self.context = _total(self._encode(f, f.name) for f in schema.context_features)

    @functools.cached_property
    def ages(self) -> Tensor:
        """`(B, T)`: seconds from each event to the request. Using this adds the input."""
        if not self.schema.has_times:
            raise InputError(
                "This model needs the time of each event, and the log has no time column. "
                "Name one with the setting time_column, or choose a model and a position "
                "that don't use times."
            )
        return self._input("history_age", (None,), "float32")

    def model(self, *interests: Tensor, name: str | None = None) -> keras.Model:
        """Finish the model with the shared head.

            logit = MLP([v, v⊙q, q, user, context]) + vᵀq

        Args:
            *interests: One or more `v`, each `(B, D)` or `(B, C, D)`.
            name: The model's name.

        Returns:
            A functional model from `inputs` to logits `(B, C)`.
        """
        matches = [
            (ops.expand_dims(v, 1) if v.ndim == 2 else v) * self.candidates for v in interests
        ]
        request = [x for x in (self.user, self.context) if x is not None]
        logits = self._head(
            [*interests, *matches, self.candidates, *request], mask=self.candidate_mask
        )
        logits = ops.cast(logits, "float32") + ops.sum(ops.cast(_total(matches), "float32"), -1)
        return keras.Model(self.inputs, logits, name=name)

    def _input(self, name: str, shape: tuple[int | None, ...], dtype: str) -> Tensor:
        self.inputs[name] = keras.Input(shape, dtype=dtype, name=name)
        return self.inputs[name]

    def _encode(self, feature: Feature, name: str, *axes: None) -> Tensor:
        values = self._input(name, (*axes, *feature.shape), feature.dtype)
        return feature_encoder(feature, self.embedding_dim, self._unknown_rate)(values)


def _total(vectors: Iterable[Tensor]) -> Tensor:
    """The sum, or None when there is nothing to add."""
    vectors = list(vectors)
    return functools.reduce(operator.add, vectors) if vectors else None
