"""Gives trained networks their signals, and fits the mixer on events that they haven't learned."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_interest import losses
from keras_interest.data.splitting import Split
from keras_interest.evaluation.catalogue import Slates, mixer_slates
from keras_interest.layers._common import Tensor
from keras_interest.models import Recommender
from keras_interest.models.composed.mixer import UNITS, network_logits
from keras_interest.models.transforms.copying import with_signals
from keras_interest.progress import get_logger
from keras_interest.recommending.counting import count_signals, default_signals

_logger = get_logger(__name__)

Weights = Sequence[np.ndarray]

_MOST_EVENTS = 30_000
# With fewer events on their shortlists, the mixer only chooses among its inputs.
_FEWEST_FITTED = 160
# One user in this many judges the mixer, which is fitted to the others.
_JUDGING = 4
_BATCH, _RATE, _DECAY = 128, 1e-2, 0.02
# The fit is judged after each round, which has this many steps at least and at most.
_STEPS, _ROUNDS, _PATIENCE, _LEAST_GAIN = (8, 40), 40, 3, 5e-4
# The weights that are judged are a moving average, in which the earlier rounds have this share.
_AVERAGED = 0.6


def with_fitted_signals(model: Recommender, data: Split, part: int) -> Recommender:
    """Return the model with its own signals or else the setting's, and a mixer fitted to `part`.

    The signals count the events before the test split. The given model stays as it is.
    """
    size = data.schema.items.size
    signals = [signal.resized(size) for signal in model.signals] or default_signals(data)
    if not signals:
        return model
    model = with_signals(model, signals, model.mixer if model.signals else None)
    fit_mixer(model, data, part)
    return model


def with_signals_of(
    source: Recommender, model: Recommender, data: Split, before: Any
) -> Recommender:
    """Return the model with the mixer of `source` and with its signals, counted anew on `data`."""
    if not source.signals:
        return model
    model = with_signals(
        model, [s.resized(data.schema.items.size) for s in source.signals], source.mixer
    )
    count_signals(model.signals, data, before)
    return model


def fit_mixer(model: Recommender, data: Split, part: int) -> None:
    """Count the events before the test split into the model's signals, and fit its mixer.

    The fit starts from the best single input, or from the mixer as it is if that ranks better. It
    is kept only if it beats that start on the events of users that it wasn't fitted to.
    """
    assert model.mixer is not None
    count_signals(model.signals, data)
    slates = mixer_slates(model, data, part, _MOST_EVENTS) if len(data.rows(part)) else None
    if slates is None or not len(slates.rows):
        return
    present = list(map(ops.convert_to_numpy, model.mixer.network))
    best, outcome = _start(present, slates), "keeps its start, since there are too few to fit it"
    judging = data.timeline.users_of(slates.rows) % _JUDGING == 0
    if (
        min(judging.sum() * _JUDGING, (~judging).sum() * _JUDGING / (_JUDGING - 1))
        >= _FEWEST_FITTED
    ):
        taught, judged = (Slates(*(x[rows] for x in slates)) for rows in (~judging, judging))
        fitted = _fitted(best, taught, judged)
        gain = (
            _ndcg(_logits(fitted, judged), judged).sum()
            / _ndcg(_logits(best, judged), judged).sum()
        )
        best, outcome = (fitted, "gains") if gain > 1 else (best, "keeps its start, and would gain")
        outcome += f" {gain - 1:+.1%} of NDCG@10 on those that it wasn't fitted to"
    for weight, values in zip(model.mixer.network, best, strict=True):
        weight.assign(values.astype(np.float32))
    names = ", ".join(signal.name for signal in model.signals)
    _logger.info(
        f"Signals: {names}. With {len(slates.rows):,} shortlisted events, the mixer {outcome}."
    )


def _start(present: Weights, slates: Slates) -> Weights:
    """Return the mixer as it is, unless one of its inputs alone ranks clearly better."""
    real = slates.inputs[slates.labels >= 0]
    scales = _inverse(real.std(axis=0))
    # The bare logit breaks a count's ties.
    singles = np.diag(scales) + 0.01 * scales[0] * np.eye(len(scales))[0]
    ndcgs = [_ndcg(slates.inputs @ each.astype(np.float32), slates) for each in singles]
    best = int(np.argmax(np.mean(ndcgs, axis=1)))
    gains = ndcgs[best] - _ndcg(_logits(present, slates), slates)
    if len(gains) < 30 or gains.mean() <= 2 * gains.std() / np.sqrt(len(gains)):
        return present
    return [singles[best], *map(np.zeros_like, present[1:])]


def _fitted(start: Weights, taught: Slates, judged: Slates) -> Weights:
    """Minimise the softmax loss over each shortlist, and stop early by that of the `judged`.

    A new mixer learns its linear part first, so that its hidden units only add what that lacks.
    """
    random, real = np.random.default_rng(0), taught.inputs[taught.labels >= 0]
    network = _Standardised(start, real.mean(axis=0), real.std(axis=0), random)
    loss, steps = losses.SampledSoftmax(), np.clip(2 * len(taught.rows) // _BATCH, *_STEPS)
    network.compile(keras.optimizers.AdamW(_RATE, _DECAY), loss)
    best, least = start, np.inf
    for hidden in [1.0] if start[-1].any() else [0.0, 1.0]:
        network.hidden_share.assign(hidden)
        weights, waited = list[np.ndarray](), 0
        for _ in range(_ROUNDS):
            for rows in random.integers(len(taught.rows), size=(steps, _BATCH)):
                network.train_on_batch(taught.inputs[rows], taught.labels[rows])
            latest = list(map(ops.convert_to_numpy, network.as_mixer()))
            weights = [
                x + _AVERAGED * (y - x) for x, y in zip(latest, weights or latest, strict=True)
            ]
            found = float(loss(judged.labels, _logits(weights, judged)))
            waited = 0 if found < least - _LEAST_GAIN else waited + 1
            best, least = (weights, found) if found < least else (best, least)
            if waited == _PATIENCE:
                break
    return best


class _Standardised(keras.Model):
    """A mixer whose trainable weights are for inputs of mean 0 and variance 1."""

    def __init__(
        self, start: Weights, means: np.ndarray, deviations: np.ndarray, random: np.random.Generator
    ) -> None:
        super().__init__(dtype="float32", name="mixer")
        self._means, self._scales = means, _inverse(deviations)
        direct, hidden, bias, last = start
        values = [direct * deviations, hidden * deviations[:, None], bias + means @ hidden, last]
        if not last.any():
            values[1] = random.normal(0, len(means) ** -0.5, (len(means), UNITS))
        self.own = [self.add_weight(each.shape, "zeros") for each in values]
        self.set_weights([each.astype(np.float32) for each in values])
        self.hidden_share = self.add_weight((), "ones", trainable=False)
        self.built = True

    def as_mixer(self) -> list[Tensor]:
        direct, hidden, bias, last = self.own
        hidden, last = hidden * self._scales[:, None], last * self.hidden_share
        return [
            direct * self._scales,
            hidden,
            bias - ops.sum(hidden * self._means[:, None], 0),
            last,
        ]

    def call(self, x: Tensor) -> Tensor:
        return network_logits(self.as_mixer(), x)


def _inverse(deviations: np.ndarray) -> np.ndarray:
    """Return the scale of each input. One that doesn't vary gets 0, and so no weight."""
    return np.where(deviations > 1e-4, 1 / np.maximum(deviations, 1e-4), 0).astype(np.float32)


def _logits(weights: Weights, slates: Slates) -> np.ndarray:
    return ops.convert_to_numpy(
        network_logits([w.astype(np.float32) for w in weights], slates.inputs)
    )


def _ndcg(logits: np.ndarray, slates: Slates) -> np.ndarray:
    """Return each event's NDCG@10. Its item loses any ties."""
    ahead = np.sum((slates.labels == 0) & ~(logits < logits[slates.labels > 0, None]), axis=1)
    return (ahead < 10) / np.log2(ahead + 2)
