"""Fits a CTR model's slopes and offsets on the validation split."""

import keras
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from keras_interest.data.partitioning import VALIDATION
from keras_interest.data.splitting import Split
from keras_interest.models.parts.calibration import calibration_of
from keras_interest.models.transforms.freezing import with_cached_items
from keras_interest.training.devices import OneDevice, on_host
from keras_interest.training.evaluation.ctr import log_losses, predictions

_SAMPLES = 500_000
# A prior that changes nothing keeps a split of few positives from changing much.
_PRIOR_DEVIATIONS = np.array([0.5, 3.0])
# The order of candidates must stay.
_LEAST_SLOPE = 0.05


def calibrate(model: keras.Model, data: Split) -> None:
    """Change each task's logits to `a·z + b`, for the least log loss. Other models stay."""
    layer = calibration_of(model)
    if layer is None or data.validation is None:
        return
    with OneDevice(model).model() as plain:
        found = predictions(with_cached_items(plain), data, VALIDATION, _SAMPLES)
    lines = []
    for number, task in enumerate(layer.tasks):
        usable = (found.labels[:, number] >= 0) & (found.labels[:, 0] > 0 if task.given else True)
        own = found.at(usable)
        lines.append(_best_line(own.shown[:, number], own.labels[:, number], own.weights))
    slopes, offsets = np.array(lines, np.float32).T
    layer.offset.assign(slopes * on_host(layer.offset) + offsets)
    layer.slope.assign(slopes * on_host(layer.slope))


def _best_line(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    if not weights.any() or not np.isfinite(logits).all():
        return 1.0, 0.0
    weights = weights.astype(np.float64) / weights.sum(dtype=np.float64)
    # The slope turns about the mean, so that it and the offset are fitted apart.
    mean = weights @ logits
    terms = np.stack([logits - mean, np.ones_like(logits)], axis=1)
    prior = np.sum(weights**2) / _PRIOR_DEVIATIONS**2

    def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
        changed = logits + terms @ change
        gradient = (weights * (expit(changed) - labels)) @ terms + prior * change
        return weights @ log_losses(labels, changed) + prior @ change**2 / 2, gradient

    bounds = [(_LEAST_SLOPE - 1, None), (None, None)]
    steeper, higher = minimize(loss, np.zeros(2), jac=True, bounds=bounds, tol=1e-12).x
    return 1 + steeper, higher - steeper * mean
