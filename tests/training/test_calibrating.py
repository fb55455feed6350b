"""Calibration moves only as far as its evidence goes."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import keras_interest as ki
from keras_interest.evaluation.ctr import predictions
from keras_interest.models.parts.calibration import calibration_of
from keras_interest.training.calibrating import calibrate
from tests.helpers import to_numpy

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("untraced", "undrawn")]


@pytest.mark.parametrize(
    ("rows", "in_validation", "expected"),
    [
        (2000, (0.005, 0), (0.17, 0.05)),  # One click says little.
        (2000, (0.25, 0.08), (0.2, 0.05)),  # Chance explains as much.
        (40_000, (0.1, 0.08), (0.104, 0.077)),
        (40_000, (0.2, 0.01), (0.2, 0.05)),  # The purchases may be late.
    ],
)
def test_the_rate_follows_validation_as_far_as_that_has_positives(rows, in_validation, expected):
    numbers = np.arange(rows)
    rates = np.where((numbers[:, None] * 10 // rows) == 8, in_validation, (0.2, 0.05))
    labels = 1 * (numbers[:, None] % 200 < 200 * rates)
    log = {"user": numbers % 1050, "item": numbers % 7, "time": 1_700_000_000 + 60 * numbers}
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


def fast_turnover(seed=0, requests=9000):
    """Ten days of articles that live for one. Fresh ones draw more clicks, and so do newcomers."""
    random, day = np.random.default_rng(seed), 86_400
    times = np.sort(random.integers(10 * day, size=requests)).repeat(4)
    items = (times * 100 // day)[::4, None] - np.argsort(random.random((requests, 100)))[:, :4]
    items = items.ravel() + 100
    regular = random.random(requests) < 0.7
    users = np.where(regular, random.integers(200, size=requests), 200 + np.arange(requests))
    ages, users = times / day - (items - 100) / 100, users.repeat(4)
    logits = -1.5 + random.normal(0, 0.8, 1101)[items] - ages + 0.5 * (users >= 200)
    clicks = random.random(len(items)) < expit(logits)
    return pd.DataFrame(
        {"user": users, "item": items, "time": 1_700_006_400 + times, "click": clicks}
    )


def test_probabilities_are_right_for_new_items_and_new_users(tmp_path):
    settings = {"epochs": 2, "max_history": 4, "embedding_dim": 8, "head_units": "8"}
    settings |= {"shortlist": 0, "batch_size": 1024, "refresh_every": "1h", "catch_up": False}
    report = ki.training.train(fast_turnover(), "pooling", tmp_path, settings=settings).metrics[
        "test"
    ]
    assert report["log_loss"] < min(report[name]["log_loss"] for name in ("chance", "bare")) - 0.01
    assert report["bare"]["log_loss"] < report["chance"]["log_loss"] + 0.002
    for name in ("new_items", "new_users"):
        found = report["slices"][name]
        assert found["predicted_over_observed"] == pytest.approx(
            1, abs=2.5 / found["positives"] ** 0.5
        )


def test_a_slots_term_holds_nothing_of_the_items_that_were_shown_there(rng):
    """Good items were shown first, most skips were dropped, and the model has learned nothing."""
    quality, terms = rng.normal(-2, 0.7, 100), -1.2 * np.log1p(np.arange(4))
    items = rng.integers(100, size=(40_000, 4))
    order = np.argsort(-quality[items] + rng.normal(0, 0.7, items.shape))
    items = np.take_along_axis(items, order, 1)
    clicks, request = rng.random(items.shape) < expit(quality[items] + terms), np.arange(items.size)
    log = {"user": request // 40, "time": 1_700_000_000 + request // 4 * 60, "slot": request % 4}
    log = pd.DataFrame(log | {"item": items.ravel(), "click": clicks.ravel()})
    log = log[log["click"] | (rng.random(len(log)) < 0.2)]
    log = ki.data.read_events(log, position_column="slot", negatives_kept=0.2)
    data = ki.data.split(log, max_history=1)
    model = ki.models.Pooling(data.schema, embedding_dim=4, head_units=(4,))
    calibrate(model, data)
    found = to_numpy(calibration_of(model).position_terms(np.arange(4)))[:, 0]
    assert found == pytest.approx(terms, abs=0.12)
