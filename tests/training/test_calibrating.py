"""Calibration moves only as far as its evidence goes."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import keras_interest as ki
from keras_interest.evaluation.ctr import predictions
from keras_interest.training.calibrating import calibrate

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("untraced", "undrawn")]


@pytest.mark.parametrize(
    ("rows", "in_validation", "expected"),
    [
        (2000, (0.005, 0), (0.17, 0.05)),  # One click says little.
        (2000, (0.25, 0.08), (0.23, 0.06)),
        (40_000, (0.1, 0.08), (0.104, 0.077)),
        (40_000, (0.2, 0.01), (0.2, 0.05)),  # The purchases may be late.
    ],
)
def test_the_rate_follows_validation_as_far_as_that_has_positives(rows, in_validation, expected):
    numbers = np.arange(rows)
    rates = np.where((numbers[:, None] * 10 // rows) == 8, in_validation, (0.2, 0.05))
    labels = 1 * (numbers[:, None] % 200 < 200 * rates)
    log = {"user": numbers % 997, "item": numbers % 7, "time": 1_700_000_000 + 60 * numbers}
    log = pd.DataFrame(log | {"click": labels[:, 0], "buy": labels[:, 1]})
    data = ki.data.split(ki.data.read_events(log, label_column="click,buy"), max_history=2)
    model = ki.models.Pooling(data.schema, embedding_dim=4, head_units=(4,), shortlist=0)
    calibrate(model, data)
    predicted = expit(predictions(model, data, 1, None).served).mean(axis=0)
    assert predicted == pytest.approx(expected, rel=0.05)


def test_a_refitted_model_is_calibrated_on_items_that_it_doesnt_know(tmp_path, rng):
    slates = np.arange(3000) // 10
    log = {"user": slates % 20, "item": slates + np.arange(3000) % 10, "time": 600 * slates + 1.7e9}
    log = pd.DataFrame(log | {"click": np.arange(3000) % 10 == rng.integers(10, size=300)[slates]})
    settings = {"epochs": 1, "max_history": 2, "embedding_dim": 4, "head_units": "4"}
    settings |= {"shortlist": 0, "refit": True, "catch_up": False}
    run = ki.training.train(log, "pooling", tmp_path, settings=settings)
    # Seeds give up to 1.07. Without calibration, it is over 5.
    assert run.metrics["test"]["predicted_over_observed"] == pytest.approx(1, abs=0.15)
