"""The inputs, encoders and head that every model shares."""

import dataclasses
import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import keras
from keras import ops

from keras_interest import layers
from keras_interest.errors import InputError
from keras_interest.layers._common import Tensor, check_choice
from keras_interest.layers._mlp_tail import Activation
from keras_interest.layers.masked_pooling import Mode
from keras_interest.layers.mini_batch_aware_l2 import Counting
from keras_interest.models.parts.attention import KeepAttention
from keras_interest.models.parts.calibration import Calibration
from keras_interest.models.parts.feature_encoding import feature_encoder, regularizer, trained_ids
from keras_interest.models.parts.head import (
    TaskHead,
    added_to_main,
    crossed,
    head_layer,
    product_head,
)
from keras_interest.models.parts.history import History
from keras_interest.models.parts.item_encoder import ItemEncoder, UserEncoder
from keras_interest.models.parts.naming import free_names
from keras_interest.models.parts.outcomes import OutcomeCounts
from keras_interest.models.parts.passes import LatestState
from keras_interest.models.parts.ranker import SPARSE_ROWS, Ranker
from keras_interest.models.parts.shortlist import (
    CTR_SHORTLIST,
    SHORTLIST,
    ShortlistBlend,
    branch_state,
)
from keras_interest.models.parts.text_encoding import text_encoder
from keras_interest.models.parts.walking import node_of
from keras_interest.schema.features import (
    PADDING,
    Categorical,
    Feature,
    HashedVocabulary,
    Vocabulary,
)
from keras_interest.schema.inputs import AGE, event_input
from keras_interest.schema.schema import Schema
from keras_interest.settings.spaces import Range, Space, searches
from keras_interest.settings.types import (
    Dimensions,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Rate,
    ShortlistSize,
)

Position = Literal["recency", "time", "none"]

TEMPERATURE = 0.08

HEAD_SPACE: Space = {"head_units": [(64,), (200, 80), (512, 256)], "head_dropout": Range(0.0, 0.4)}
"""For the search space of a builder that ends with `Wiring.model`."""

DOT_SPACE: Space = {"negatives": [None], "shared_negatives": [256, 1024, 4096]}
"""For that of one that ends with `Wiring.dot_model`, whose batches share their negatives."""


@searches(
    embedding_dim=[32, 64, 128],
    embedding_dropout=[None, 0.1, 0.3, 0.5],
    candidate_dropout=[None, 0.0],
)
class Wiring:
    """Both ends of a functional model: symbolic inputs, encoded, and a head to finish with.

    A builder, or a model of your own, puts its layers between the two.

    Args:
        schema: The features to encode.
        embedding_dim: Dimension `D` of one behaviour, and of every other encoded vector.
        embedding_scale: Multiplies item vectors, so that their products train from the start.
        embedding_dropout: Dropout rate on the encoded history and candidates. By default 0.2 on
            the history alone; for a CTR model 0.3 on both.
        candidate_dropout: Another rate for the candidates.
        embedding_max_norm: Item vectors that are longer are scaled down to it; 0 sets no bound.
        embedding_l2: Strength of a `MiniBatchAwareL2` on the tables of item ids, item features
            and user ids; 0 leaves it out.
        embedding_l2_counting: Whether it counts an id `"once"` in a batch, or `"each"` time.
        adversarial_epsilon: Size of the adversarial perturbation, as a share of each row's length.
        sparse_rows: A table of this many rows or more gets sparse updates; with 0, none does.
        initial_stddev: Above 0, every table and kernel starts from a normal distribution this
            wide, in place of its layer's own initialiser.
        unknown_rate: Share of ids that training replaces with the unknown id, to train its row.
        position: What tells the model when an event happened: its place counted from the latest
            (`"recency"`), its age at the request (`"time"`), or nothing (`"none"`).
        time_decay: Whether a learned `TimeDecay` makes old events count less.
        user_id: Whether to embed the user's id.
        text: With False, the schema's text is left out.
        prototype_events: Above 0, an id's embedding is blended with its category's prototype, by
            half at this many training events. It helps cold start.
        category_feature: The item feature that counts as the category; see `Schema.category`.
        head_units: Hidden dimensions of the head, in models that end in an MLP.
        head_activation: The head's activation.
        head_dropout: Dropout rate inside the head.
        task_head: The head for several labels: `"shared"`, `"mmoe"`, `"ple"` or `"esmm"`.
        cross_layers: DCN-V2 layers before the head's MLP.
        cross_rank: Their kernels' rank. By default full.
        temperature: Where a score is a product of two vectors, it is their cosine divided by this;
            with 0, the plain product. By default 0.08, and 0 for a CTR model.
        shortlist: How many items a ranker's dot-product branch picks for `recommend`. By default
            100, and 2,000 for a CTR model. With 0 there is no branch.
        **text_options: Those of `text_encoder`.

    Attributes:
        inputs: The `keras.Input`s, by name.
        item_encoder: The one `ItemEncoder`, for history and candidates.
        history: A `History`, with the events' `vectors` `(B, T, D)` and their `mask`.
        candidate_ids: `(B, C)`.
        candidates: `(B, C, D)`.
        candidate_mask: `(B, C)`.
        user: `(B, D)` from the profile, the id and the user's text, or None.
        context: `(B, D)`, or None.
        fields: The terms of those two sums, each `(B, D)`.
        candidate_fields: `(B, C, D)` for each candidate feature. The head reads them.

    Examples:
        >>> from keras_interest import Vocabulary
        >>> x = Wiring(Schema(items=Vocabulary("abc")))
        >>> interest = layers.ActivationUnit("dot")(x.history.vectors, x.candidates, x.history.mask)
        >>> x.model(interest).output_shape
        (None, None)
    """

    passes_on = (text_encoder,)

    def __init__(
        self,
        schema: Schema,
        *,
        embedding_dim: PositiveInt = 64,
        embedding_scale: PositiveFloat = 4.0,
        embedding_dropout: Rate | None = None,
        candidate_dropout: Rate | None = None,
        embedding_max_norm: NonNegativeFloat = 0.0,
        embedding_l2: NonNegativeFloat = 0.0,
        embedding_l2_counting: Counting = "once",
        adversarial_epsilon: NonNegativeFloat = 0.0,
        sparse_rows: NonNegativeInt = SPARSE_ROWS,
        initial_stddev: NonNegativeFloat = 0.0,
        unknown_rate: Rate = 0.02,
        position: Position = "recency",
        time_decay: bool = False,
        user_id: bool = False,
        text: bool | None = None,
        prototype_events: NonNegativeFloat = 0.0,
        category_feature: str | None = None,
        head_units: Dimensions = (200, 80),
        head_activation: Activation = "dice",
        head_dropout: Rate = 0.0,
        task_head: TaskHead = "shared",
        cross_layers: NonNegativeInt = 0,
        cross_rank: PositiveInt | None = None,
        temperature: NonNegativeFloat | None = None,
        shortlist: ShortlistSize | None = None,
        **text_options: Any,
    ) -> None:
        check_choice("position", position, Position)
        if user_id and schema.users is None:
            why = f" with min_count={schema.min_count} events" * (schema.min_count > 1)
            raise InputError(f"The setting user_id needs user ids, and this data has none{why}.")
        # The schema is saved with the model, which shouldn't carry what it never reads.
        if text is False:
            schema = schema.without_text()
        if not (user_id or schema.user_texts):
            schema = dataclasses.replace(schema, users=None, user_counts=None)
        given = schema.task.name if task_head == "esmm" else None
        others = [dataclasses.replace(task, given=given) for task in schema.tasks[1:]]
        self.schema = schema = dataclasses.replace(schema, tasks=(schema.task, *others))
        self.category_feature = category_feature
        self.embedding_dim = embedding_dim
        self.inputs: dict[str, Tensor] = {}
        self._unknown_rate = unknown_rate
        self._training: dict[str, Any] = {
            "adversarial_epsilon": adversarial_epsilon,
            "sparse_rows": sparse_rows,
        }
        self._initial_stddev = initial_stddev
        self._head = head_layer(
            task_head, len(schema.tasks), head_units, head_activation, head_dropout
        )
        self._crosses = cross_layers, cross_rank
        self._shortlist = shortlist
        usual = 0.0 if schema.has_labels else TEMPERATURE
        self._temperature = usual if temperature is None else temperature
        # Otherwise an event's vector depends on what follows it, or on the request's time.
        self._is_causal = position == "none" and not time_decay
        # Inside the package, masks are passed by hand: Keras drops them at many an operation.
        self.item_encoder = ItemEncoder(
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

        history_ids, self.candidate_ids = self._input("history"), self._input("candidates")
        both = [history_ids, self.candidate_ids]
        mask, self.candidate_mask = (ops.not_equal(ids, PADDING) for ids in both)
        # In one call, an item that is in both is regularised once, and its text encoded once.
        together = embedding_l2 or self.item_encoder.text_encoder is not None
        items, candidates = self.item_encoder(both) if together else map(self.item_encoder, both)

        events = self._events(items, mask, position)
        on_history, on_candidates = _dropout(schema, embedding_dropout, candidate_dropout)
        self._branch_dropout = on_history / 2
        events = keras.layers.Dropout(on_history)(events)
        bias = layers.TimeDecay()(self.ages("time_decay=true")) if time_decay else None
        self.history = History(history_ids, events, items, mask, bias)
        self._candidate_items = candidates
        self.candidates = keras.layers.Dropout(on_candidates)(candidates)

        user = self._user_fields(user_id, text_options)
        context = [self._encode(f.name) for f in schema.context_features]
        self.user, self.context, self.fields = _total(user), _total(context), user + context
        self.candidate_fields = list(map(self._encode, schema.candidate_inputs))

    def _events(self, items: Tensor, mask: Tensor, position: Position) -> Tensor:
        """`(B, T, D)`: the history's items, plus each event's features and position."""
        features = map(self._encode, self.schema.event_inputs)
        events = _total([items, *features])
        if position == "recency":
            return layers.RecencyEmbedding(self.schema.max_history)(events, mask=mask)
        if position == "time":
            return events + layers.AgeEmbedding(self.embedding_dim)(self.ages("position=time"))
        return events

    def _user_fields(self, user_id: bool, text_options: dict[str, Any]) -> list[Tensor]:
        """A vector `(B, D)` for the user's id, one for the texts, and one for each feature."""
        schema, items, fields = self.schema, self.item_encoder, []
        if user_id:
            penalty = regularizer(schema.user_counts, items.l2, items.l2_counting)
            fields.append(self._encode("user", _trained_users(schema), penalty))
        if schema.user_texts:
            reader = text_encoder(schema.user_texts, self.embedding_dim, **text_options)
            encoder = UserEncoder.of(schema, self.embedding_dim, reader)
            fields.append(encoder(self._input("user")))
        return fields + [self._encode(f.name) for f in schema.user_features]

    def ages(self, needed_by: str = "This model") -> Tensor:
        """`(B, T)`: seconds from each event to the request. Using this adds the input."""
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
        """`(B, Q, T)`: a `SimilarityBias` from these items to the events, and any time decay."""
        feature = self.schema.category(self.category_feature, "The setting category_bias")
        embed = feature_encoder(feature, self.embedding_dim, 0.0)
        queries, events = (
            embed(self.item_encoder(ids, feature=feature.name))
            for ids in (query_ids, self.history.ids)
        )
        bias = layers.SimilarityBias()(queries, events)
        return bias if self.history.bias is None else bias + self.history.bias[:, None]

    def latest(self, count: int, trim: bool = False) -> Tensor:
        """`(B, count)`: the indices of the latest events, for `History.at`; see `LatestEvents`."""
        return layers.LatestEvents(count, trim)(self.history.mask)

    def pooled(self, mode: Mode = "mean") -> Tensor:
        """`(B, D)`: the history's mean or sum, with any time decay."""
        history = self.history
        return layers.MaskedPooling(mode)(history.vectors, history.mask, history.bias)

    def user_or_mean(self) -> Tensor:
        """`(B, D)`: the user's vector, or the history's mean where there is no profile or id."""
        return self.pooled() if self.user is None else self.user

    def attend(
        self, unit: layers.ActivationUnit, events: Tensor, mask: Tensor, bias: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Each candidate's interest `(B, C, D)` in the events, and its weights `(B, C, T)`."""
        return unit(
            events, self.candidates, mask, self.candidate_mask, bias, return_attention_scores=True
        )

    def model(
        self,
        *interests: Tensor,
        products: Sequence[Tensor] = (),
        features: Sequence[Tensor] = (),
        attention: Tensor | None = None,
        relative: bool = True,
        name: str | None = None,
    ) -> keras.Model:
        """Finish the model with the shared head.

            logit = MLP([v, v⊙q, q, user, context]) + vᵀq

        Args:
            *interests: One or more `v`, each `(B, D)` or `(B, C, D)`.
            products: More terms like `v⊙q`, `(B, C, D)`, for both the MLP and the sum.
            features: More inputs for the MLP alone, each `(B, N)` or `(B, C, N)`.
            attention: Weights `(B, C, T)` on the history, for `attention_of` to show.
            relative: Whether those are shares of a whole, as a softmax gives.
            name: The model's name.

        Returns:
            A `Ranker` from `inputs` to logits `(B, C)`, or `(B, C, K)` for several labels.
        """
        matches = [*map(self._match, interests), *products]
        logits = self._headed([*interests, *matches], features)
        logits = added_to_main(logits, ops.sum(ops.cast(_total(matches), "float32"), -1))
        return self._finished(logits, attention, relative, name)

    def _match(self, interest: Tensor) -> Tensor:
        return (ops.expand_dims(interest, 1) if interest.ndim == 2 else interest) * self.candidates

    def _headed(self, vectors: Sequence[Tensor], features: Sequence[Tensor] = ()) -> Tensor:
        """The head's logits, from these inputs and all that is known of the request."""
        request = [x for x in (self.user, self.context) if x is not None]
        inputs = [*vectors, self.candidates, *request, *features, *self.candidate_fields]
        if labels := self.schema.history_labels:
            outcomes = [self.inputs[event_input(label.name)] for label in labels]
            counts = OutcomeCounts([label.mean for label in labels])(outcomes, self.history.mask)
            inputs += [self.pooled(), counts]
        if self._crosses[0]:
            inputs = [crossed(inputs, *self._crosses)]
        return ops.cast(self._head(inputs, mask=self.candidate_mask), "float32")

    def _with_any_head(self, logits: Tensor, interest: Tensor | None) -> Tensor:
        """A model's own score has no place for candidate features, other labels or crosses."""
        if not (_is_product(logits) and logits.dtype == "float32"):
            # At any precision, since the order of a model's weights follows its graph's shape.
            logits = ops.cast(logits, "float32")
        needed = self.candidate_fields or self._crosses[0] or len(self.schema.tasks) > 1
        if logits.ndim == 3 or not needed:
            return logits
        interest = self.pooled() if interest is None else interest
        return added_to_main(self._headed([interest, self._match(interest)]), logits)

    def dot_model(
        self,
        interest: Tensor,
        attention: Tensor | None = None,
        relative: bool = True,
        name: str | None = None,
        temperature: float | None = None,
    ) -> keras.Model:
        """Finish a model whose interest `v` `(B, D)` doesn't depend on the candidate.

            logit = cos(v + user + context + b, q) / τ

        Candidate features, several labels or crosses add the shared head. It then has no towers.

        Args:
            interest: `v`.
            attention: Weights `(B, T)` on the history, for `attention_of` to show.
            relative: Whether those are shares of a whole, as a softmax gives.
            name: The model's name.
            temperature: `τ`, in place of the setting. With 0, the logit is the plain product.
        """
        head = product_head(self._temperature if temperature is None else temperature)
        logits = head(_total([interest, *self.fields]), self.candidates)
        return self._finished(self._with_any_head(logits, interest), attention, relative, name)

    def causal_model(
        self,
        states: Tensor,
        attention: Tensor | None = None,
        relative: bool = True,
        name: str | None = None,
        temperature: float | None = None,
    ) -> keras.Model:
        """`dot_model` on the latest of `states` `(B, T, D)`, which must depend on no later event.

        With `position="none"` and no time decay, `fit` then has a loss at every position of one
        pass over a history. The other arguments are those of `dot_model`.
        """
        history = self.history
        latest = LatestState()(states, history.mask) if self._is_causal else history.last(states)
        return self.dot_model(latest, attention, relative, name, temperature)

    def ranker(
        self,
        logits: Tensor,
        attention: Tensor | None = None,
        relative: bool = True,
        name: str | None = None,
    ) -> keras.Model:
        """Finish a model that has a head of its own.

        Candidate features, several labels or crosses add the shared head to it.

        Args:
            logits: `(B, C)`; or `(B, C, K)` from a head for several labels, which get no other.
            attention: Weights `(B, C, T)` or `(B, T)` on the history, for `attention_of` to show.
            relative: Whether those are shares of a whole, as a softmax gives.
            name: The model's name.
        """
        return self._finished(self._with_any_head(logits, None), attention, relative, name)

    def _finished(
        self, logits: Tensor, attention: Tensor | None, relative: bool, name: str | None
    ) -> keras.Model:
        has_towers = _is_product(logits)
        if self.schema.has_labels:
            logits = Calibration(self.schema.tasks, len(self.schema.positions))(logits)
        if not has_towers and self._shortlist != 0:
            logits = self._with_shortlist(logits)
        if attention is not None:
            logits = KeepAttention(relative)(logits, attention)
        free_names(logits, self.inputs)
        model = Ranker(self.inputs, logits, name=name, **self._training)
        for weight in model.trainable_weights if self._initial_stddev else ():
            if weight.ndim > 1 and weight.name != "bias":
                weight.assign(keras.random.normal(weight.shape, stddev=self._initial_stddev))
        return model

    def _with_shortlist(self, logits: Tensor) -> Tensor:
        state = branch_state(self.history, self.schema.max_history, self._branch_dropout)
        branch = product_head(self._temperature)(
            _total([state, *self.fields]), self._candidate_items
        )
        size = self._shortlist or (CTR_SHORTLIST if self.schema.has_labels else SHORTLIST)
        return ShortlistBlend(size)(logits, branch, self.candidate_mask)

    def _input(self, name: str) -> Tensor:
        if name not in self.inputs:
            declared = self.schema.inputs[name]
            self.inputs[name] = keras.Input(
                declared.shape[1:], dtype=declared.feature.dtype, name=name
            )
        return self.inputs[name]

    def _encode(
        self,
        name: str,
        feature: Feature | None = None,
        penalty: layers.MiniBatchAwareL2 | None = None,
    ) -> Tensor:
        values, feature = self._input(name), feature or self.schema.inputs[name].feature
        return feature_encoder(feature, self.embedding_dim, self._unknown_rate, penalty)(values)


def _is_product(logits: Tensor) -> bool:
    return isinstance(node_of(logits).operation, layers.DotHead)


def _dropout(schema: Schema, both: float | None, candidates: float | None) -> tuple[float, float]:
    """The rates for the history and for the candidates."""
    rates = (0.3, 0.3) if schema.has_labels else (0.2, 0.0)
    rates = rates if both is None else (both, both)
    return rates if candidates is None else (rates[0], candidates)


def _trained_users(schema: Schema) -> Categorical:
    """The users who get an id embedding. Any after them have only text."""
    assert schema.users is not None
    if isinstance(schema.users, HashedVocabulary):
        return Categorical("user", schema.users)
    trained = trained_ids(schema.users, schema.user_counts)
    return Categorical("user", Vocabulary(schema.users.values[:trained]))


def _total(vectors: Iterable[Tensor]) -> Tensor:
    """The sum, or None when there is nothing to add."""
    vectors = list(vectors)
    return functools.reduce(operator.add, vectors) if vectors else None
