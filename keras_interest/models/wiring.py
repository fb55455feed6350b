"""The two ends that every model shares: its encoded inputs, and the ways to finish it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_interest import layers
from keras_interest.layers._common import Tensor
from keras_interest.layers._mlp_tail import Activation
from keras_interest.models.composed.ranker import SPARSE_ROWS, Ranker
from keras_interest.models.composed.recommender import Recommender
from keras_interest.models.parts.attention import KeepAttention
from keras_interest.models.parts.calibration import Calibration
from keras_interest.models.parts.head import (
    TaskHead,
    added_to_main,
    crossed,
    head_layer,
    product_head,
)
from keras_interest.models.parts.input_encoder import InputEncoder, total
from keras_interest.models.parts.inspecting import dot_head_of, inputs_for
from keras_interest.models.parts.latest_state import LatestState
from keras_interest.models.parts.naming import free_names
from keras_interest.models.parts.outcomes import OutcomeCounts
from keras_interest.models.parts.text_encoding import text_encoder
from keras_interest.schema.inputs import event_input
from keras_interest.schema.schema import Schema
from keras_interest.settings.spaces import Range, Space, searches
from keras_interest.settings.types import (
    Dimensions,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    Rate,
    ShortlistSize,
)

HEAD_SPACE: Space = {"head_units": [(64,), (200, 80), (512, 256)], "head_dropout": Range(0.0, 0.4)}
"""The head's settings to search, for a builder that ends with `Wiring.model`."""

DOT_SPACE: Space = {"negatives": [None], "shared_negatives": [256, 1024, 4096]}
"""The settings of negatives to search, for a builder that ends with `Wiring.dot_model`."""


@searches(
    embedding_dim=[32, 64, 128],
    embedding_dropout=[None, 0.1, 0.3, 0.5],
    candidate_dropout=[None, 0.0],
)
class Wiring(InputEncoder):
    """Both ends of a functional model: the inputs that `InputEncoder` embeds, and a head.

    A builder, or a model of your own, puts its layers between the two. It then finishes the model
    with `model`, `dot_model`, `causal_model` or `ranker`.

    Args:
        schema: The features to encode.
        head_units: Hidden dimensions of the head, in models that end in an MLP.
        head_activation: The head's activation.
        head_dropout: Dropout rate inside the head.
        task_head: The head for several labels: `"shared"`, `"mmoe"`, `"ple"` or `"esmm"`.
        cross_layers: DCN-V2 layers before the head's MLP.
        cross_rank: Their kernels' rank. By default full.
        temperature: Where a score is a product of two vectors, it is their cosine divided by this;
            with 0, the plain product. By default 0.08, and 0 for a CTR model.
        shortlist: How many items a retriever picks for this ranker; see `Recommender`. With a
            number above 0, the finished model is a `Recommender` at once. With 0 it never gets one.
        adversarial_epsilon: Size of the adversarial perturbation, as a share of each row's length.
        sparse_rows: A table of this many rows or more gets sparse updates; with 0, none does.
        initial_stddev: Above 0, every table and kernel starts from a normal distribution with this
            standard deviation, in place of its layer's own initialiser.
        **encoding: The settings of `InputEncoder`, such as `embedding_dim` and `position`.

    Examples:
        >>> import keras_interest as ki
        >>> x = ki.models.Wiring(ki.Schema(ki.Vocabulary("abc")))
        >>> unit = ki.layers.ActivationUnit("dot")
        >>> interest, _ = x.attend(unit, x.history.vectors, x.history.mask, None)
        >>> x.model(interest).output_shape
        (None, None)
    """

    passes_on = (InputEncoder, text_encoder)

    def __init__(
        self,
        schema: Schema,
        *,
        head_units: Dimensions = (200, 80),
        head_activation: Activation = "dice",
        head_dropout: Rate = 0.0,
        task_head: TaskHead = "shared",
        cross_layers: NonNegativeInt = 0,
        cross_rank: PositiveInt | None = None,
        temperature: NonNegativeFloat | None = None,
        shortlist: ShortlistSize | None = None,
        adversarial_epsilon: NonNegativeFloat = 0.0,
        sparse_rows: NonNegativeInt = SPARSE_ROWS,
        initial_stddev: NonNegativeFloat = 0.0,
        **encoding: Any,
    ) -> None:
        given = schema.task.name if task_head == "esmm" else None
        others = [dataclasses.replace(task, given=given) for task in schema.tasks[1:]]
        super().__init__(dataclasses.replace(schema, tasks=(schema.task, *others)), **encoding)
        self.temperature = temperature
        self.shortlist = shortlist
        self._head = head_layer(
            task_head, len(schema.tasks), head_units, head_activation, head_dropout
        )
        self._crosses = cross_layers, cross_rank
        self._training: dict[str, Any] = {
            "adversarial_epsilon": adversarial_epsilon,
            "sparse_rows": sparse_rows,
        }
        self._initial_stddev = initial_stddev

    def attend(
        self, unit: layers.ActivationUnit, events: Tensor, mask: Tensor, bias: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return each candidate's interest `(B, C, D)` in the events, and its weights on them.

        `bias` `(B, T)` is added to the attention's scores. It is usually `history.bias`.
        """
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

        Here `q` is a candidate's vector.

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
        logits = added_to_main(logits, ops.sum(ops.cast(total(matches), "float32"), -1))
        return self._finished(logits, attention, relative, name)

    def _match(self, interest: Tensor) -> Tensor:
        return (ops.expand_dims(interest, 1) if interest.ndim == 2 else interest) * self.candidates

    def _headed(self, vectors: Sequence[Tensor], features: Sequence[Tensor] = ()) -> Tensor:
        """Return the head's logits for these inputs and all that is known of the request."""
        request = [x for x in (self.user, self.context) if x is not None]
        inputs = [*vectors, self.candidates, *request, *features, *self.candidate_fields]
        if self.schema.history_labels:
            inputs += self._summary(self.history.mask)
        if self.recent is not None:
            # In a summary of hundreds of events, what the user does now would be lost.
            inputs += self._summary(self.recent)
        if self._crosses[0]:
            inputs = [crossed(inputs, *self._crosses)]
        return ops.cast(self._head(inputs, mask=self.candidate_mask), "float32")

    def _summary(self, mask: Tensor) -> list[Tensor]:
        """Return the mean of the events in `mask`, and the counts of any outcomes that they had."""
        mean, labels = self.pooled(mask=mask), self.schema.history_labels
        if not labels:
            return [mean]
        outcomes = [self.inputs[event_input(label.name)] for label in labels]
        return [mean, OutcomeCounts([label.mean for label in labels])(outcomes, mask)]

    def _with_any_head(self, logits: Tensor, interest: Tensor | None) -> Tensor:
        """Add the shared head where there are candidate features, several labels or crosses."""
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

        With candidate features, several labels or `cross_layers`, the shared head is added. The
        model can then no longer search the catalogue itself.

        Args:
            interest: `v`.
            attention: Weights `(B, T)` on the history, for `attention_of` to show.
            relative: Whether those are shares of a whole, as a softmax gives.
            name: The model's name.
            temperature: `τ`, in place of the setting. With 0, the logit is the plain product.
        """
        head = product_head(self.schema, self.temperature if temperature is None else temperature)
        logits = head(total([interest, *self.fields]), self.candidates)
        return self._finished(self._with_any_head(logits, interest), attention, relative, name)

    def causal_model(
        self,
        states: Tensor,
        attention: Tensor | None = None,
        relative: bool = True,
        name: str | None = None,
        temperature: float | None = None,
    ) -> keras.Model:
        """Finish with `dot_model` on the latest of `states` `(B, T, D)`, which see no later event.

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

        With candidate features, several labels or `cross_layers`, the shared head is added to it.

        Args:
            logits: `(B, C)`; or `(B, C, K)` from a head for several labels, which get no other.
            attention: Weights `(B, C, T)` or `(B, T)` on the history, for `attention_of` to show.
            relative: Whether those are shares of a whole, as a softmax gives.
            name: The model's name.
        """
        free_names(logits, self.inputs)
        has_towers = dot_head_of(keras.Model(inputs_for(self.inputs, logits), logits))
        if not (has_towers and logits.dtype == "float32"):
            # At any precision, since the order of a model's weights follows its graph's shape.
            logits = ops.cast(logits, "float32")
        return self._finished(self._with_any_head(logits, None), attention, relative, name)

    def _finished(
        self, logits: Tensor, attention: Tensor | None, relative: bool, name: str | None
    ) -> keras.Model:
        if self.schema.has_labels:
            logits = Calibration(self.schema.tasks, len(self.schema.positions))(logits)
        if attention is not None:
            logits = KeepAttention(relative)(logits, attention)
        free_names(logits, self.inputs)
        model = Ranker(self.inputs, logits, name=name, **self._training)
        model.wiring = self
        model.encodings = (
            ("shared-items", self.history.items),
            ("shared-events", self.history.vectors),
            ("shared-candidates", self.candidate_items),
        )
        for weight in model.trainable_weights if self._initial_stddev else ():
            if weight.ndim > 1 and weight.name != "bias":
                weight.assign(keras.random.normal(weight.shape, stddev=self._initial_stddev))
        return Recommender(model) if self.shortlist else model
