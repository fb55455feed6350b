"""Fits a CTR model's slopes and offsets on the validation split."""

import keras
import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit, logit

from keras_interest.data import blocks
from keras_interest.data.partitioning import TRAIN, VALIDATION
from keras_interest.data.splitting import Split
from keras_interest.data.timeline_recoding import recoded
from keras_interest.evaluation.ctr import Predictions, log_losses, predictions, usable_labels
from keras_interest.evaluation.judging import LEAST_SHARE
from keras_interest.models import schema_of
from keras_interest.models.parts.calibration import calibration_of
from keras_interest.models.transforms.copying import without_signals
from keras_interest.models.transforms.freezing import with_cached_items
from keras_interest.schema.features import UNKNOWN
from keras_interest.training.devices import OneDevice, on_host
from keras_interest.training.position_bias import fit_position_bias

_SAMPLES = 500_000
# A prior that changes nothing keeps a split of few positives from changing much.
_PRIOR_DEVIATIONS = np.array([0.5, 3.0])
# How much a label's log-odds are expected to differ between training and validation.
_DRIFT = 0.2
# The order of candidates must stay.
_LEAST_SLOPE = 0.05
_STANDARD_ERRORS = 2
# How far from the truth training is expected to leave a slot's term.
_SLOT_DEVIATION = 0.5


def calibrate(model: keras.Model, data: Split, keep_slopes: bool = False) -> None:
    """Change each task's logits to `a·z + b`. Models without a `Calibration` stay as they are.

    The slope gives the least log loss on validation, and shrinks where chance could explain it.
    The offset makes the mean probability there the label's rate: that of training, moved towards
    validation's as far as its evidence goes. Any slots' terms are settled first.
    """
    layer, timeline = calibration_of(model), data.timeline
    if layer and layer.learns_slots and not keep_slopes:
        fit_position_bias(model, data, _SLOT_DEVIATION)
    if layer is None or data.validation is None:
        return
    with OneDevice(model).model() as plain:
        found = predictions(with_cached_items(without_signals(plain)), data, VALIDATION, _SAMPLES)
    trained = blocks.thinned(data.rows(TRAIN))
    outcomes, lines = timeline.outcomes(trained), []
    for number, task in enumerate(layer.tasks):
        own, known = (
            found.at(usable_labels(found.labels, number, task)),
            usable_labels(outcomes, number, task),
        )
        logits, labels = own.shown[:, number], own.labels[:, number]
        if not (own.weights.any() and known.any() and np.isfinite(logits).all()):
            lines.append((1.0, 0.0))
            continue
        usual = _log_odds(outcomes[known, number], timeline.weights(trained[known]))[0]
        latest, variance = _log_odds(labels, own.weights)
        variance *= _clustering(own.weights * (labels - expit(latest)), own.users)
        trust = _DRIFT**2 / (_DRIFT**2 + variance) * _believed(latest - usual, variance)
        if number and expit(latest) < LEAST_SHARE * expit(usual):
            trust = 0.0  # The positives of a later label, such as purchases, may be yet to come.
        slope = 1.0 if keep_slopes else _best_slope(own, number)
        rate, logits = (
            expit(usual + trust * (latest - usual)),
            logits + (slope - 1) * own.served[:, number],
        )
        lines.append((slope, offset_for(rate, logits, own.weights)))
    slopes, offsets = np.array(lines, np.float32).T
    layer.offset.assign(slopes * on_host(layer.offset) + offsets)
    layer.slope.assign(slopes * on_host(layer.slope))
    if layer.slots:
        layer.by_slot.assign(on_host(layer.by_slot) / slopes)


def carry_calibration(source: keras.Model, target: keras.Model, data: Split) -> None:
    """Calibrate a `target` that has learned the validation split of `data`, as `source` hasn't.

    Its fit to those labels is too good, so it takes the slopes of `source`. Its offsets are its
    own, fitted with the items and users that were new to `source` counted as unknown.
    """
    if (theirs := calibration_of(source)) and (ours := calibration_of(target)):
        ours.slope.assign(on_host(theirs.slope))
        if ours.slots and ours.slots == theirs.slots:
            ours.by_slot.assign(on_host(theirs.by_slot))
        schema = schema_of(target)
        timeline = recoded(data.timeline, data.schema, schema)
        if schema.users:
            users = np.where(data.trained_users, timeline.user_indices, np.int32(UNKNOWN))
            timeline = timeline.changed(user_indices=users)
        calibrate(target, Split(schema, timeline, data.settings), keep_slopes=True)


def _log_odds(labels: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return the labels' log-odds and its variance. Each class counts half a row more."""
    totals, variance = [], 0.0
    for own in (weights[labels > 0], weights[labels == 0]):
        own = own.astype(np.float64) if own.any() else np.zeros(1)
        typical = own @ own / own.sum() if own.any() else weights.mean()
        totals.append(own.sum() + typical / 2)
        variance += typical / totals[-1]
    return float(np.log(totals[0] / totals[1])), variance


def offset_for(rate: float, logits: np.ndarray, weights: np.ndarray) -> float:
    """Return what to add to the logits, so that their weighted mean probability is the rate."""

    def excess(offset: float) -> float:
        return np.average(expit(logits + np.float64(offset)), weights=weights) - rate

    return brentq(excess, logit(rate) - logits.max() - 1, logit(rate) - logits.min() + 1)


def beyond_chance(terms: np.ndarray, users: np.ndarray) -> float:
    """Return the share to believe of the effect that is these rows' sum. A user's go together."""
    return _believed(terms.sum(), terms @ terms * _clustering(terms - terms.mean(), users))


def _believed(effect: float, variance: float) -> float:
    """Return the share of an effect to believe: none up to two standard errors, and soon all."""
    return max(0.0, 1 - (_STANDARD_ERRORS**2 * variance / max(effect**2, 1e-30)) ** 2)


def _clustering(errors: np.ndarray, users: np.ndarray) -> float:
    """Return how many times as much these errors' sum varies, since a user's rows go together."""
    by_user = np.bincount(users, errors)
    return max(1.0, float(by_user @ by_user / max(errors @ errors, 1e-30)))


def _best_slope(found: Predictions, number: int) -> float:
    """Return a factor for a label's logits. The slots' terms stay as they are."""
    weights = found.weights.astype(np.float64) / found.weights.sum(dtype=np.float64)
    labels, logits, served = (x[:, number] for x in (found.labels, found.shown, found.served))
    # The slope turns about the mean, so that it and the offset are fitted apart.
    terms = np.stack([served - weights @ served, np.ones_like(served)], axis=1)
    prior = np.sum(weights**2) / _PRIOR_DEVIATIONS**2

    def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
        changed = logits + terms @ change
        gradient = (weights * (expit(changed) - labels)) @ terms + prior * change
        return weights @ log_losses(labels, changed) + prior @ change**2 / 2, gradient

    bounds = [(_LEAST_SLOPE - 1, None), (None, None)]
    slope = 1 + minimize(loss, np.zeros(2), jac=True, bounds=bounds, tol=1e-12).x[0]
    # Logits that go with the labels only by chance would do worse than a constant.
    by_slot, rate = logits - served, np.clip(weights @ labels, 1e-9, 1 - 1e-9)
    errors = labels - expit(by_slot + offset_for(rate, by_slot, weights))
    return max(slope * beyond_chance(weights * terms[:, 0] * errors, found.users), _LEAST_SLOPE)
