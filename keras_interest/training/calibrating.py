"""Fits a CTR model's slopes and offsets on the validation split."""

import keras
import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit, logit

from keras_interest.data import blocks
from keras_interest.data.partitioning import TRAIN, VALIDATION
from keras_interest.data.splitting import Split
from keras_interest.data.timeline_recoding import recoded
from keras_interest.evaluation.ctr import log_losses, predictions
from keras_interest.evaluation.judging import LEAST_SHARE
from keras_interest.models import schema_of
from keras_interest.models.parts.calibration import calibration_of
from keras_interest.models.transforms.freezing import with_cached_items
from keras_interest.schema.features import UNKNOWN
from keras_interest.schema.tasks import Task
from keras_interest.training.devices import OneDevice, on_host

_SAMPLES = 500_000
# A prior that changes nothing keeps a split of few positives from changing much.
_PRIOR_DEVIATIONS = np.array([0.5, 3.0])
# How much a label's log-odds are expected to differ between training and validation.
_DRIFT = 0.2
# The order of candidates must stay.
_LEAST_SLOPE = 0.05


def calibrate(model: keras.Model, data: Split, keep_slopes: bool = False) -> None:
    """Change each task's logits to `a·z + b`. Models without a `Calibration` stay as they are.

    The slope gives the least log loss on validation. The offset makes the mean probability there
    the label's rate: that of training, moved towards validation's as far as its evidence goes.
    """
    layer, timeline = calibration_of(model), data.timeline
    if layer is None or data.validation is None:
        return
    with OneDevice(model).model() as plain:
        found = predictions(with_cached_items(plain), data, VALIDATION, _SAMPLES)
    trained = blocks.thinned(data.rows(TRAIN))
    outcomes, lines = timeline.outcomes(trained), []
    for number, task in enumerate(layer.tasks):
        own, known = found.at(_usable(found.labels, number, task)), _usable(outcomes, number, task)
        logits, labels = own.shown[:, number], own.labels[:, number]
        if not (own.weights.any() and known.any() and np.isfinite(logits).all()):
            lines.append((1.0, 0.0))
            continue
        usual = _log_odds(outcomes[known, number], timeline.weights(trained[known]))[0]
        latest, variance = _log_odds(labels, own.weights)
        trust = _DRIFT**2 / (_DRIFT**2 + variance)
        if number and expit(latest) < LEAST_SHARE * expit(usual):
            trust = 0.0  # The positives of a later label, such as purchases, may be yet to come.
        slope = 1.0 if keep_slopes else _best_slope(logits, labels, own.weights)
        rate = expit(usual + trust * (latest - usual))
        lines.append((slope, _offset_for(rate, slope * logits, own.weights)))
    slopes, offsets = np.array(lines, np.float32).T
    layer.offset.assign(slopes * on_host(layer.offset) + offsets)
    layer.slope.assign(slopes * on_host(layer.slope))


def carry_calibration(source: keras.Model, target: keras.Model, data: Split) -> None:
    """Calibrate a `target` that has learned the validation split of `data`, as `source` hasn't.

    Its fit to those labels is too good, so it takes the slopes of `source`. Its offsets are its
    own, fitted with the items and users that were new to `source` counted as unknown.
    """
    if (theirs := calibration_of(source)) and (ours := calibration_of(target)):
        ours.slope.assign(on_host(theirs.slope))
        schema = schema_of(target)
        timeline = recoded(data.timeline, data.schema, schema)
        if schema.users:
            users = np.where(data.trained_users, timeline.user_indices, np.int32(UNKNOWN))
            timeline = timeline.changed(user_indices=users)
        calibrate(target, Split(schema, timeline, data.settings), keep_slopes=True)


def _usable(labels: np.ndarray, number: int, task: Task) -> np.ndarray:
    return (labels[:, number] >= 0) & (labels[:, 0] > 0 if task.given else True)


def _log_odds(labels: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return the labels' log-odds and its variance. Each class counts half a row more."""
    totals, variance = [], 0.0
    for own in (weights[labels > 0], weights[labels == 0]):
        own = own.astype(np.float64) if own.any() else np.zeros(1)
        typical = own @ own / own.sum() if own.any() else weights.mean()
        totals.append(own.sum() + typical / 2)
        variance += typical / totals[-1]
    return float(np.log(totals[0] / totals[1])), variance


def _offset_for(rate: float, logits: np.ndarray, weights: np.ndarray) -> float:
    def excess(offset: float) -> float:
        return np.average(expit(logits + np.float64(offset)), weights=weights) - rate

    return brentq(excess, logit(rate) - logits.max() - 1, logit(rate) - logits.min() + 1)


def _best_slope(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    weights = weights.astype(np.float64) / weights.sum(dtype=np.float64)
    # The slope turns about the mean, so that it and the offset are fitted apart.
    terms = np.stack([logits - weights @ logits, np.ones_like(logits)], axis=1)
    prior = np.sum(weights**2) / _PRIOR_DEVIATIONS**2

    def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
        changed = logits + terms @ change
        gradient = (weights * (expit(changed) - labels)) @ terms + prior * change
        return weights @ log_losses(labels, changed) + prior @ change**2 / 2, gradient

    bounds = [(_LEAST_SLOPE - 1, None), (None, None)]
    return 1 + minimize(loss, np.zeros(2), jac=True, bounds=bounds, tol=1e-12).x[0]
