"""Estimates what each slot adds to a logit, by comparing impressions of the same item.

In training, the slots' terms are learned beside the items' embeddings, which weight decay and early
stopping keep too small. Where good items were mostly shown first, or last, the terms take up the
rest, and every first-slot probability is off. Within one item there is no such rest.
"""

import keras
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from keras_interest.data import blocks
from keras_interest.data.partitioning import TEST, TRAIN
from keras_interest.data.splitting import Split
from keras_interest.data.timeline import POSITIONS
from keras_interest.evaluation import ctr, protocols
from keras_interest.models.parts.calibration import calibration_of
from keras_interest.models.transforms.copying import without_signals
from keras_interest.models.transforms.freezing import with_cached_items
from keras_interest.schema.features import FIRST_ID
from keras_interest.training.devices import OneDevice

_SAMPLES, _PAIRS = 300_000, 8


def fit_position_bias(model: keras.Model, data: Split, deviation: float) -> None:
    """Set the slots' terms from the rows before the test split. A model without any stays as it is.

    Each positive is paired with negatives of its item, and a logistic regression tells which of a
    pair was the positive from their slots and the model's logits. Down-sampling doesn't affect it.

    Args:
        model: A model with a `Calibration`.
        data: The events.
        deviation: How far a term is expected to be from its present value.
    """
    layer, timeline = calibration_of(model), data.timeline
    if layer is None or not layer.slots or POSITIONS not in timeline.features:
        return
    rows = blocks.where(lambda own, parts: own & (parts < TEST), timeline.is_sample, timeline.parts)
    rows = protocols.sample(data, rows[timeline.items[rows] >= FIRST_ID], _SAMPLES)
    with OneDevice(model).model() as plain:
        found, _ = ctr.of_networks(with_cached_items(without_signals(plain)), data, TRAIN, rows)
        own = calibration_of(plain)
        assert own is not None
        terms = np.array(keras.ops.convert_to_numpy(own.position_terms(np.arange(own.slots + 1))))
    if not np.isfinite(found.served).all():
        return
    slots = timeline.features[POSITIONS][rows]
    for number, task in enumerate(layer.tasks):
        labels = np.where(
            ctr.usable_labels(found.labels, number, task), found.labels[:, number], -1
        )
        pairs = _pairs(timeline.items[rows], labels)
        gaps = np.subtract(*found.served[pairs, number])
        terms[:, number] = _best_terms(terms[:, number], slots[pairs], gaps, deviation)
    layer.assign_position_terms(terms)


def _pairs(items: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the places `(2, N)` of positives, and of random negatives of the same items."""
    negatives = np.flatnonzero(labels == 0)
    negatives = negatives[np.argsort(items[negatives], kind="stable")]
    positives = np.repeat(np.flatnonzero(labels > 0), _PAIRS)
    starts, ends = (items[negatives].searchsorted(items[positives], x) for x in ("left", "right"))
    drawn = starts + (np.random.default_rng(0).random(len(starts)) * (ends - starts)).astype(int)
    return np.stack([positives[ends > starts], negatives[drawn[ends > starts]]])


def _best_terms(
    present: np.ndarray, slots: np.ndarray, gaps: np.ndarray, deviation: float
) -> np.ndarray:
    """Return the terms that best explain pairs of `slots` `(2, N)`, beside the logits' `gaps`."""
    start = np.r_[present, 1.0]

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        margins = values[slots[0]] - values[slots[1]] + values[-1] * gaps
        errors, change = expit(-margins) / _PAIRS, (values - start) / deviation**2
        first, second = (np.bincount(each, errors, len(present)) for each in slots)
        total = np.logaddexp(0, -margins).sum() / _PAIRS + change @ (values - start) / 2
        return total, np.r_[second - first, -errors @ gaps] + change

    terms = minimize(loss, start, jac=True).x[:-1]
    return terms - terms[0]
