"""Scores candidates with a model's networks, its signals and its mixer."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_interest.layers._common import UNKNOWN, Tensor, or_zero
from keras_interest.models.composed.mixer import Mixer
from keras_interest.models.composed.ranker import Ranker
from keras_interest.models.parts.calibration import with_task_axis
from keras_interest.schema.inputs import WHOLE_HISTORY
from keras_interest.signals import Signal

# Each signal's features `(B, C, F)`, by its name.
Features = Mapping[str, Tensor]

# A signal that adds less than this to a logit is no reason.
_LEAST_GAIN = 0.1


class Member(NamedTuple):
    """One `Recommender`'s part in a `Mixing`: its mixer, and which logits and signals that reads.

    Without signals there is no mixer here, and the member's first logit is its score.
    """

    mixer: Mixer | None
    logits: slice
    signals: Sequence[str]

    def inputs(self, logits: Sequence[Tensor], features: Features) -> Tensor:
        """Return the mixer's inputs `(B, C, F)`."""
        own = [with_task_axis(ops.cast(x, "float32")) for x in logits[self.logits]]
        return ops.concatenate([*own, *(features[name] for name in self.signals)], axis=-1)


class Mixing:
    """The three steps of a score. Evaluation and exports run each of them apart.

    Attributes:
        networks: A model from the inputs to a list of logits. The first is the bare model's.
        signals: The signal layers.
        outcome: For a history of impressions, the input that says which of them were positives.
        members: One for a `Recommender`, and several for an ensemble, whose logits are averaged.
    """

    def __init__(
        self,
        networks: keras.Model,
        signals: Sequence[Signal],
        members: Sequence[Member],
        outcome: str | None = None,
    ) -> None:
        self.networks, self.signals, self.members = networks, signals, members
        self.outcome = outcome

    def __call__(self, inputs: Mapping[str, Tensor]) -> Tensor:
        logits = self.networks({name: inputs[name] for name in self.networks.input})
        features = features_of(self.signals, self.history_in(inputs), inputs["candidates"])
        return self.mixed(keras.tree.flatten(logits), features)

    def history_in(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Return the history that the signals read: all that there is of it, but only positives."""
        if WHOLE_HISTORY in inputs or self.outcome is None:
            return inputs.get(WHOLE_HISTORY, inputs["history"])
        return or_zero(ops.equal(inputs[self.outcome], 1), ops.convert_to_tensor(inputs["history"]))

    def mixed(self, logits: Sequence[Tensor], features: Features) -> Tensor:
        """Return the final logits, from the outputs of `networks` and of the signals."""
        scores = [
            each.mixer.joined(each.inputs(logits, features))
            if each.mixer
            else logits[each.logits][0]
            for each in self.members
        ]
        return sum(scores[1:], scores[0]) / len(scores)

    def reasons(
        self, logits: Sequence[Tensor], history: Tensor, candidates: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return what each signal adds to each logit, and its `causes`; both `(B, C, S)`.

        A gain is the logit less what it would be if the signal knew nothing of the candidate. It is
        0 where the signal is no reason.
        """
        features = features_of(self.signals, history, candidates)
        blanks = features_of(self.signals, history, ops.full_like(candidates, UNKNOWN))
        each = (features, *(features | {name: x} for name, x in blanks.items()))
        scores = ops.stack([with_task_axis(self.mixed(logits, x))[..., 0] for x in each], axis=-1)
        gains = scores[..., :1] - scores[..., 1:]
        causes = ops.stack([each.causes(history, candidates) for each in self.signals], axis=-1)
        return or_zero(ops.logical_and(causes > UNKNOWN, gains > _LEAST_GAIN), gains), causes


def features_of(
    signals: Sequence[Signal], history: Tensor, candidates: Tensor
) -> dict[str, Tensor]:
    """Return each signal's features of the candidates, by its name."""
    return {signal.name: signal(history, candidates) for signal in signals}


class MixingModel(Ranker):
    """A model whose graph holds its networks alone. Outside training, `call` adds the signals."""

    mixing: Mixing | None = None

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        if self.mixing and not training:
            return self.mixing(inputs)
        return super().call(inputs, training=training, mask=mask)


def mixing_of(model: keras.Model) -> Mixing | None:
    """Return the steps of the model's score, or None if it has no signals."""
    return model.mixing if isinstance(model, MixingModel) else None
