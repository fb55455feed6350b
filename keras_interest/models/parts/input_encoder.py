"""A schema's inputs as symbolic tensors, each encoded as a vector."""

import dataclasses
import functools
import operator
from collections.abc import Iterable
from typing import Any, Literal

import keras
from keras import ops

from keras_interest import layers
from keras_interest.errors import InputError
from keras_interest.layers._common import Tensor, check_choice, later_events
from keras_interest.layers.masked_pooling import Mode
from keras_interest.layers.mini_batch_aware_l2 import Counting
from keras_interest.models.parts.feature_encoding import feature_encoder, regularizer, trained_ids
from keras_interest.models.parts.history import History
from keras_interest.models.parts.item_encoder import ItemEncoder, UserEncoder
from keras_interest.models.parts.text_encoding import text_encoder
from keras_interest.schema.features import (
    PADDING,
    Categorical,
    Feature,
    HashedVocabulary,
    Vocabulary,
)
from keras_interest.schema.inputs import AGE
from keras_interest.schema.schema import Schema
from keras_interest.settings.types import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Rate,
)

Position = Literal["recency", "time", "none"]


class InputEncoder:
    """Makes the `keras.Input`s that a schema and these settings need, and embeds them.

    Builders use it through `Wiring`, which extends it.

    Args:
        schema: The features to encode.
        beside: An existing functional model, whose inputs and any `ItemEncoder` this one shares.
            Features that it doesn't take are left out.
        embedding_dim: Dimension `D` of one behaviour, and of every other encoded vector.
        embedding_scale: Multiplies item vectors, so that their products train from the start.
        embedding_dropout: Dropout rate on the encoded history and candidates. By default 0.2 on
            the history alone; for a CTR model 0.3 on both.
        candidate_dropout: Another rate for the candidates.
        embedding_max_norm: Item vectors that are longer are scaled down to it; 0 sets no bound.
        embedding_l2: Strength of a `MiniBatchAwareL2` on the tables of item ids, item features
            and user ids; 0 leaves it out.
        embedding_l2_counting: Whether it counts an id `"once"` in a batch, or `"each"` time.
        unknown_rate: Share of ids that training replaces with the unknown id, to train its row.
        position: What tells the model when an event happened: its place counted from the latest
            (`"recency"`), its age at the request (`"time"`), or nothing (`"none"`).
        horizon: Where `max_history` is more than this, the head also gets a summary of only this
            many latest events, and older ones share one position. With 0, all are treated alike.
        time_decay: Whether a learned `TimeDecay` makes old events count less.
        user_id: Whether to embed the user's id.
        text: Whether to read the schema's text. By default, any that it has is read.
        prototype_events: Above 0, an item with this many training events gets half of its own
            embedding and half of its category's, and a rarer one more of its category's.
        category_feature: The item feature that counts as the category; see `Schema.category`.
        **text_options: Those of `text_encoder`.

    Attributes:
        inputs: The `keras.Input`s, by name.
        item_encoder: The one `ItemEncoder`, for history and candidates.
        history: A `History`, with the events' `vectors` `(B, T, D)` and their `mask`.
        recent: `(B, T)`, true within the `horizon`; or None where no history reaches past it.
        candidate_ids: The candidates' indices, `(B, C)`.
        candidates: Their vectors, `(B, C, D)`.
        candidate_items: The same, before dropout.
        candidate_mask: `(B, C)`, false at padding.
        user: `(B, D)` from the profile, the id and the user's text, or None.
        context: `(B, D)`, or None.
        fields: Each feature's vector `(B, D)`. They add up to `user` and `context`.
        candidate_fields: `(B, C, D)` for each candidate feature. The head reads them.
    """

    def __init__(
        self,
        schema: Schema,
        beside: keras.Model | None = None,
        *,
        embedding_dim: PositiveInt = 64,
        embedding_scale: PositiveFloat = 4.0,
        embedding_dropout: Rate | None = None,
        candidate_dropout: Rate | None = None,
        embedding_max_norm: NonNegativeFloat = 0.0,
        embedding_l2: NonNegativeFloat = 0.0,
        embedding_l2_counting: Counting = "once",
        unknown_rate: Rate = 0.02,
        position: Position = "recency",
        horizon: NonNegativeInt = 50,
        time_decay: bool = False,
        user_id: bool = False,
        text: bool | None = None,
        prototype_events: NonNegativeFloat = 0.0,
        category_feature: str | None = None,
        **text_options: Any,
    ) -> None:
        check_choice("position", position, Position)
        if user_id and schema.users is None:
            why = f" with min_count={schema.min_count} events" * (schema.min_count > 1)
            raise InputError(f"The setting user_id needs user ids, and this data has none{why}.")
        # The schema is saved with the model, which shouldn't carry what it never reads.
        self.inputs: dict[str, Tensor] = dict(beside.input) if beside else {}
        if text is False:
            schema = schema.without_text()
        if beside and "user" not in self.inputs:
            schema = dataclasses.replace(schema, user_texts=(), user_table={})
        if not (user_id or schema.user_texts or "user" in self.inputs):
            schema = dataclasses.replace(schema, users=None, user_counts=None)
        self.schema = schema
        self.category_feature = category_feature
        self._unknown_rate = unknown_rate
        self._offered = set(self.inputs or schema.inputs)
        # Otherwise an event's vector depends on what follows it, or on the request's time.
        self._is_causal = position == "none" and not time_decay
        # Keras can't load a layer that a model shares with one that is nested in it.
        shared = [each for each in beside.layers if type(each) is ItemEncoder] if beside else []
        # Inside the package, masks are passed by hand: Keras drops them at many an operation.
        self.item_encoder = next(iter(shared), None) or ItemEncoder(
            schema,
            embedding_dim,
            unknown_rate=unknown_rate,
            scale=embedding_scale,
            max_norm=embedding_max_norm,
            l2=embedding_l2,
            l2_counting=embedding_l2_counting,
            text_encoder=text_encoder(schema.item_features, embedding_dim, **text_options),
            prototype_events=prototype_events,
            category_feature=category_feature,
            mask_zero=False,
            name="items",
        )
        self.embedding_dim = self.item_encoder.embedding_dim

        history_ids, self.candidate_ids = self._input("history"), self._input("candidates")
        both = [history_ids, self.candidate_ids]
        mask, self.candidate_mask = (ops.not_equal(ids, PADDING) for ids in both)
        # In one call, an item that is in both is regularised once, and its text encoded once.
        together = embedding_l2 or self.item_encoder.text_encoder is not None
        items, candidates = self.item_encoder(both) if together else map(self.item_encoder, both)

        is_long = 0 < horizon < schema.max_history
        self.recent = ops.logical_and(mask, later_events(mask) < horizon) if is_long else None
        events = self._events(items, mask, position, horizon + 1 if is_long else schema.max_history)
        self.history_dropout, on_candidates = _dropout(schema, embedding_dropout, candidate_dropout)
        events = keras.layers.Dropout(self.history_dropout)(events)
        bias = layers.TimeDecay()(self.ages("time_decay=true")) if time_decay else None
        self.history = History(history_ids, events, items, mask, bias)
        self.candidate_items = candidates
        self.candidates = keras.layers.Dropout(on_candidates)(candidates)

        user = self._user_fields(user_id, text_options)
        context = self._encode_all(f.name for f in schema.context_features)
        self.user, self.context, self.fields = total(user), total(context), user + context
        self.candidate_fields = self._encode_all(schema.candidate_inputs)

    def _events(self, items: Tensor, mask: Tensor, position: Position, places: int) -> Tensor:
        """Add each event's features and position to the history's items, `(B, T, D)`."""
        events = total([items, *self._encode_all(self.schema.event_inputs)])
        if position == "recency":
            return layers.RecencyEmbedding(places)(events, mask=mask)
        if position == "time":
            return events + layers.AgeEmbedding(self.embedding_dim)(self.ages("position=time"))
        return events

    def _user_fields(self, user_id: bool, text_options: dict[str, Any]) -> list[Tensor]:
        """Return a vector `(B, D)` for the user's id, for the texts, and for each feature."""
        schema, items, fields = self.schema, self.item_encoder, []
        if user_id:
            penalty = regularizer(schema.user_counts, items.l2, items.l2_counting)
            fields.append(self._encode("user", _trained_users(schema), penalty))
        if schema.user_texts:
            reader = text_encoder(schema.user_texts, self.embedding_dim, **text_options)
            encoder = UserEncoder.of(schema, self.embedding_dim, reader)
            fields.append(encoder(self._input("user")))
        return fields + self._encode_all(f.name for f in schema.user_features)

    def ages(self, needed_by: str = "This model") -> Tensor:
        """Return the seconds `(B, T)` from each event to the request. This adds that input."""
        if self.schema.ready_histories:
            raise InputError(
                f"{needed_by} needs the time of each event, and ready-made histories have none. "
                "Choose a model and settings that don't use times."
            )
        if not self.schema.has_times:
            raise InputError(
                f"{needed_by} needs the time of each event, and the log has no time column. "
                "Name one with the setting time_column, or choose a model and settings that "
                "don't use times."
            )
        return self._input(AGE.name)

    def bias_by_category(self, query_ids: Tensor) -> Tensor:
        """Return a `SimilarityBias` `(B, Q, T)` from these items to the events, plus time decay."""
        feature = self.schema.category(self.category_feature, "The setting category_bias")
        embed = feature_encoder(feature, self.embedding_dim, 0.0)
        queries, events = (
            embed(self.item_encoder(ids, feature=feature.name))
            for ids in (query_ids, self.history.ids)
        )
        bias = layers.SimilarityBias()(queries, events)
        return bias if self.history.bias is None else bias + self.history.bias[:, None]

    def latest(self, count: int, trim: bool = False) -> Tensor:
        """Return the indices `(B, count)` of the latest events, as `History.at` takes them."""
        return layers.LatestEvents(count, trim)(self.history.mask)

    def pooled(self, mode: Mode = "mean", mask: Tensor | None = None) -> Tensor:
        """Return the mean or sum `(B, D)` of all events or those of `mask`, with any time decay."""
        history = self.history
        mask = history.mask if mask is None else mask
        return layers.MaskedPooling(mode)(history.vectors, mask, history.bias)

    def user_or_mean(self) -> Tensor:
        """Return the user's vector `(B, D)`, or the history's mean without a profile or an id."""
        return self.pooled() if self.user is None else self.user

    def _input(self, name: str) -> Tensor:
        if name not in self.inputs:
            self.inputs[name] = input_for(self.schema, name)
        return self.inputs[name]

    def _encode_all(self, names: Iterable[str]) -> list[Tensor]:
        return [self._encode(name) for name in names if name in self._offered]

    def _encode(
        self,
        name: str,
        feature: Feature | None = None,
        penalty: layers.MiniBatchAwareL2 | None = None,
    ) -> Tensor:
        values, feature = self._input(name), feature or self.schema.inputs[name].feature
        return feature_encoder(feature, self.embedding_dim, self._unknown_rate, penalty)(values)


def input_for(schema: Schema, name: str) -> Tensor:
    """Return a new `keras.Input` for one of the schema's inputs."""
    declared = schema.inputs[name]
    return keras.Input(declared.shape[1:], dtype=declared.feature.dtype, name=name)


def _dropout(schema: Schema, both: float | None, candidates: float | None) -> tuple[float, float]:
    """Return the dropout rates for the history and for the candidates."""
    rates = (0.3, 0.3) if schema.has_labels else (0.2, 0.0)
    rates = rates if both is None else (both, both)
    return rates if candidates is None else (rates[0], candidates)


def _trained_users(schema: Schema) -> Categorical:
    """Return the users who get an id embedding. Any after them have only text."""
    assert schema.users is not None
    if isinstance(schema.users, HashedVocabulary):
        return Categorical("user", schema.users)
    trained = trained_ids(schema.users, schema.user_counts)
    return Categorical("user", Vocabulary(schema.users.values[:trained]))


def total(vectors: Iterable[Tensor]) -> Tensor:
    """Return the sum, or None when there is nothing to add."""
    vectors = list(vectors)
    return functools.reduce(operator.add, vectors) if vectors else None
