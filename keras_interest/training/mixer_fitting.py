"""Finds a mixer's weights, and keeps them only if they do better for users that they didn't see."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops
from scipy.special import expit

from keras_interest.layers._common import Tensor
from keras_interest.models.composed.mixer import UNITS, network_logits
from keras_interest.training.calibrating import beyond_chance, offset_for
from keras_interest.training.mixer_examples import Impressions, Shortlists

# The values of a `Mixer`'s `network`.
Weights = Sequence[np.ndarray]

# One user in this many judges the mixer, which is fitted to the others.
_JUDGING = 4
# With fewer positives to judge it by, the mixer only chooses among its inputs.
_FEWEST = 40
_RATE, _DECAY = 1e-2, 0.02
# The fit is judged after each round, which has this many steps at least and at most.
_STEPS, _ROUNDS, _PATIENCE, _LEAST_GAIN = (8, 40), 40, 3, 1e-4
# The weights that are judged are a moving average, in which the earlier rounds have this share.
_AVERAGED = 0.6


def best_weights(present: Weights, examples: Shortlists) -> tuple[Weights, str]:
    """Return the weights to use, and a phrase that says how they were found.

    The fit starts from the mixer as it is, or from a single input that ranks clearly better.
    """
    if not isinstance(examples, Impressions):
        return _if_better(_start(present, examples), examples, standard_errors=0)
    # A chance gain would cost a CTR model its calibration, and a ranking next to nothing.
    weights, outcome = _if_better(present, examples, standard_errors=1)
    return _calibrated(_with_new_items_apart(weights, examples), examples), outcome


def _if_better(start: Weights, examples: Shortlists, standard_errors: int) -> tuple[Weights, str]:
    judging = examples.users % _JUDGING == 0
    taught, judged = examples.at(~judging), examples.at(judging)
    if min(taught.positives, judged.positives) < _FEWEST:
        return start, "keeps its start, since those are too few"
    fitted = _fitted(start, taught, judged)
    before, after = (judged.quality(_logits(each, judged)) for each in (start, fitted))
    if not _is_gain(after - before, judged.users, standard_errors):
        return start, "keeps its start, since a fit does no better for other users"
    gain = np.mean(after - before) / abs(before.mean() or 1)
    return fitted, f"gains {gain:.1%} of {examples.metric} for users that it wasn't fitted to"


def _is_gain(gains: np.ndarray, users: np.ndarray, standard_errors: float) -> bool:
    by_user = np.bincount(users, gains - gains.mean())
    return bool(gains.sum() > standard_errors * np.sqrt(by_user @ by_user))


def _start(present: Weights, examples: Shortlists) -> Weights:
    """Return the mixer as it is, unless one of its inputs alone ranks clearly better."""
    scales = _inverse(examples.real.std(axis=0))
    # The bare logit breaks a count's ties.
    singles = np.diag(scales) + np.float32(0.01) * scales[0] * (np.arange(len(scales)) == 0)
    qualities = [examples.quality(examples.inputs @ each[:, None]) for each in singles]
    best = int(np.argmax(np.mean(qualities, axis=1)))
    gains = qualities[best] - examples.quality(_logits(present, examples))
    if len(gains) < _FEWEST or not _is_gain(gains, examples.users, standard_errors=2):
        return present
    return [singles[best, :, None], *map(np.zeros_like, present[1:])]


def _with_new_items_apart(weights: Weights, examples: Impressions) -> Weights:
    """Give the items that the ranker has learned an offset of their own, if they clearly need one.

    Their share falls from day to day, so one offset for all would be right only for these examples.
    """
    if examples.learned is None:
        return weights
    direct, known = np.array(weights[0], float), examples.inputs[:, 0, examples.learned] > 0
    labels, counted, slots = examples.labels.transpose(1, 2, 0).astype(float)
    shown = _logits(weights, examples)[:, 0].T + slots
    for number, (y, own, z) in enumerate(zip(labels, counted, shown, strict=True)):
        groups = own * known, own * ~known, own
        if all(0 < each @ y < each.sum() for each in groups):
            old, new, both = (offset_for(each @ y / each.sum(), z, each) for each in groups)
            errors = own * (known - np.average(known, weights=own)) * (y - expit(z + both))
            direct[examples.learned, number] += (old - new) * beyond_chance(errors, examples.users)
    return [direct, *weights[1:]]


def _calibrated(weights: Weights, examples: Shortlists) -> Weights:
    """Move the offsets, so that the mixer predicts as many positives as the bare model does.

    That model's rates follow the latest events only as far as their evidence goes.
    """
    _, counted, slots = examples.labels.transpose(1, 2, 0)
    bare, ours = examples.inputs[:, 0].T[: len(slots)] + slots, _logits(weights, examples)[:, 0].T
    moves = [
        offset_for(np.average(expit(x), weights=own), z, own) if own.any() else 0
        for x, z, own in zip(bare.astype(float), ours + slots, counted, strict=True)
    ]
    return [*weights[:-1], weights[-1] + moves]


def _fitted(start: Weights, taught: Shortlists, judged: Shortlists) -> Weights:
    """Minimise the loss of the `taught` examples, and stop early by that of the `judged`.

    A new mixer learns its linear part first, so that its hidden units only add what that lacks.
    """
    random = np.random.default_rng(0)
    network = _Standardised(start, taught.real.mean(axis=0), taught.spreads(), random)
    network.compile(keras.optimizers.AdamW(_RATE, _DECAY), taught.loss)
    shape = np.clip(2 * len(taught.users) // taught.batch_size, *_STEPS), taught.batch_size
    best, least = start, np.inf
    for hidden in [1.0] if start[3].any() else [0.0, 1.0]:
        network.hidden_share.assign(hidden)
        weights, waited = list[np.ndarray](), 0
        for _ in range(_ROUNDS):
            for rows in random.integers(len(taught.users), size=shape):
                network.train_on_batch(taught.inputs[rows], taught.labels[rows])
            latest = list(map(ops.convert_to_numpy, network.as_mixer()))
            pairs = zip(latest, weights or latest, strict=True)
            weights = [new + _AVERAGED * (old - new) for new, old in pairs]
            found = float(judged.loss(judged.labels, _logits(weights, judged)))
            waited = 0 if found < (1 - _LEAST_GAIN) * least else waited + 1
            best, least = (weights, found) if found < least else (best, least)
            if waited == _PATIENCE:
                break
    return best


class _Standardised(keras.Model):
    """A mixer whose trainable weights are for centred and scaled inputs."""

    def __init__(
        self, start: Weights, means: np.ndarray, deviations: np.ndarray, random: np.random.Generator
    ) -> None:
        super().__init__(dtype="float32", name="mixer")
        self._means, self._scales = means[:, None], _inverse(deviations)[:, None]
        direct, hidden, bias, last, offset = start
        values = [direct * deviations[:, None], hidden * deviations[:, None], bias + means @ hidden]
        values += [last, offset + means @ direct]
        if not last.any():
            values[1] = random.normal(0, len(means) ** -0.5, (len(means), UNITS))
        self.own = [self.add_weight(each.shape, "zeros") for each in values]
        self.set_weights([each.astype(np.float32) for each in values])
        self.hidden_share = self.add_weight((), "ones", trainable=False)
        self.built = True

    def as_mixer(self) -> list[Tensor]:
        direct, hidden, bias, last, offset = self.own
        means, scales = map(ops.convert_to_tensor, (self._means, self._scales))
        direct, hidden = direct * scales, hidden * scales
        bias, offset = bias - ops.sum(hidden * means, 0), offset - ops.sum(direct * means, 0)
        return [direct, hidden, bias, last * self.hidden_share, offset]

    def call(self, x: Tensor) -> Tensor:
        return network_logits(self.as_mixer(), x)


def _inverse(deviations: np.ndarray) -> np.ndarray:
    """Return the scale of each input. One that doesn't vary gets 0, and so no weight."""
    return np.where(deviations > 1e-3, 1 / np.maximum(deviations, 1e-3), 0).astype(np.float32)


def _logits(weights: Weights, examples: Shortlists) -> np.ndarray:
    weights = [each.astype(np.float32) for each in weights]
    return ops.convert_to_numpy(network_logits(weights, examples.inputs))
