"""The examples that a mixer learns from, with the loss and the metric that suit each task."""

import dataclasses
from typing import Self

import numpy as np
from keras import ops

from keras_interest import losses
from keras_interest.data.splitting import Split
from keras_interest.errors import InputError
from keras_interest.evaluation import catalogue, ctr, protocols
from keras_interest.layers._common import Tensor
from keras_interest.models import Recommender
from keras_interest.models.transforms.freezing import with_cached_items
from keras_interest.signals import ItemAge

_MOST_EVENTS, _MOST_IMPRESSIONS = 30_000, 500_000
# An input whose deviation is under this share of its mean is nearly the same for all candidates.
_LEVEL = 0.25


@dataclasses.dataclass(frozen=True)
class Shortlists:
    """A next-item model's examples: shortlists that each hold their event's item.

    Attributes:
        users: Each example's user.
        inputs: The mixer's inputs `(N, C, F)`.
        labels: `(N, C)`: 1 for the event's item, 0 for another, and −1 for padding.
    """

    users: np.ndarray
    inputs: np.ndarray
    labels: np.ndarray

    batch_size, metric = 128, "NDCG@10"

    def at(self, rows: np.ndarray) -> Self:
        """Return the examples that `rows` selects, by mask or by index."""
        own = {name: getattr(self, name)[rows] for name in ("users", "inputs", "labels")}
        return dataclasses.replace(self, **own)

    @property
    def real(self) -> np.ndarray:
        """The inputs `(M, F)` of all candidates that aren't padding."""
        return self.inputs[self.labels >= 0]

    def spreads(self) -> np.ndarray:
        """Return each input's unit of change, or 0 for one that gets no weight.

        Counts and ages grow from day to day. Where all candidates have nearly the same, their
        deviation would be a unit in which tomorrow's values lie far outside these.
        """
        real = self.real
        deviations = real.std(axis=0)
        return np.maximum(deviations, _LEVEL * abs(real.mean(axis=0))) * (deviations > 1e-3)

    @property
    def positives(self) -> int:
        """How many positives there are to learn from."""
        return len(self.users)

    @staticmethod
    def loss(labels: Tensor, logits: Tensor) -> Tensor:
        """Return the loss of the logits `(N, C, K)`."""
        return losses.SampledSoftmax(dtype="float32")(
            labels, ops.reshape(logits, ops.shape(labels))
        )

    def quality(self, logits: np.ndarray) -> np.ndarray:
        """Return each example's metric, of which more is better. Its item loses any ties."""
        own = logits[self.labels > 0]
        ahead = np.sum((self.labels == 0) & ~(logits[..., 0] < own), axis=1)
        return (ahead < 10) / np.log2(ahead + 2)


@dataclasses.dataclass(frozen=True)
class Impressions(Shortlists):
    """A CTR model's examples, of one candidate each.

    `labels` `(N, 3, K)` holds each label, its weight, and what the row's slot adds to its logit.
    `learned` is the number of the input that says whether the ranker has learned the item, if any.
    """

    learned: int | None = None

    batch_size, metric = 512, "log-likelihood"

    @property
    def real(self) -> np.ndarray:
        return self.inputs[:, 0]

    def spreads(self) -> np.ndarray:
        # Even a small weight on such an input would move every probability from day to day.
        spreads, tasks = super().spreads(), self.labels.shape[-1]
        spreads[tasks:] *= spreads[tasks:] <= self.real.std(axis=0)[tasks:]
        return spreads

    @property
    def positives(self) -> int:
        return int(np.minimum(*(np.sum(self.labels[:, 0, 0] == value) for value in (0, 1))))

    @staticmethod
    def loss(labels: Tensor, logits: Tensor) -> Tensor:
        return ops.mean(_log_losses(labels, logits))

    def quality(self, logits: np.ndarray) -> np.ndarray:
        return -ops.convert_to_numpy(_log_losses(self.labels, logits))


def _log_losses(labels: Tensor, logits: Tensor) -> Tensor:
    labels = ops.convert_to_tensor(labels)
    shown = ops.convert_to_tensor(logits)[:, 0] + labels[:, 2]
    return ops.sum(labels[:, 1] * (ops.softplus(shown) - labels[:, 0] * shown), axis=-1)


def examples_of(model: Recommender, data: Split, part: int) -> Shortlists:
    """Replay a part of the split, whose events the model's networks haven't learned."""
    if data.schema.task.implicit:
        rows, inputs, labels = catalogue.shortlists_of(model, data, part, _MOST_EVENTS)
        return Shortlists(data.timeline.users_of(rows), inputs, labels)
    mixing, mixer, calibration = model.mixing, model.mixer, model.calibration
    if not (mixing and mixer and calibration):
        raise InputError("To have signals, a CTR model's `Recommender` needs `schema=schema`.")
    rows = protocols.sample(data, data.rows(part), _MOST_IMPRESSIONS)
    found, logits = ctr.of_networks(with_cached_items(model), data, part, rows)
    inputs = np.zeros((len(rows), 1, mixer.features), np.float32)
    for places, features in ctr.replayed_features(mixing, data, part, rows):
        own = mixing.members[0].inputs([x[places] for x in logits], features)
        inputs[places] = ops.convert_to_numpy(own)
    usable = np.stack(
        [ctr.usable_labels(found.labels, *x) for x in enumerate(calibration.tasks)], 1
    )
    weights = usable * (found.weights / (found.weights.mean() or 1))[:, None]
    labels = np.stack([found.labels, weights, found.shown - found.served], 1, dtype=np.float32)
    widths = [len(calibration.tasks), *(len(each.feature_names) for each in mixing.signals)]
    ends = zip(mixing.signals, np.cumsum(widths)[1:], strict=True)
    learned = next((int(end) - 1 for each, end in ends if isinstance(each, ItemAge)), None)
    return Impressions(found.users, inputs, labels, learned)
