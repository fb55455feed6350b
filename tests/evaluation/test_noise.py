"""On noise, a model and popularity score chance, whatever flaws the log has."""

import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from tests.helpers import usually

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("undrawn")]

USERS, EVENTS, START = 1200, 6, 1_700_000_000
SETTINGS = {"epochs": 2, "max_history": 4, "embedding_dim": 16, "learning_rate": 0.01}
SETTINGS |= {"catch_up": False, "test_fraction": 0.2}


def noise(items):
    random, rows = np.random.default_rng(0), np.arange(USERS * EVENTS)
    log = pd.DataFrame({"user": rows // EVENTS, "item": random.integers(items, size=len(rows))})
    return log.assign(time=START + 7 * log["user"] + 3600 * (rows % EVENTS)), random


def with_copies(log):
    """A tenth of the rows come again at once, and a tenth a second or two later."""
    late = log[1::10].assign(time=log["time"] + 1 + log.index % 2)
    return pd.concat([log, log[::10], late])


def table_of(log, role, size):
    """With a column that was counted from the log itself."""
    total = np.bincount(log[role], log.get("label"), size)
    return pd.DataFrame({role: range(size), "total": total, "kind": np.arange(size) % 7})


def events():
    log, _ = noise(8000)
    log = with_copies(log)
    return log.sort_values("item"), {"items": table_of(log, "item", 8000)}


def days_sorted_by_item():
    log, _ = noise(500)
    log["time"] = [f"2023-11-{14 + row % EVENTS // 3}" for row in log.index]
    return pd.concat([log, log[::5]]).sort_values(["user", "time", "item"]), {}


def no_times():
    log, _ = noise(3000)
    return pd.concat([log, log[::3]]).sort_values(["user", "item"]).drop(columns="time"), {}


def sessions():
    log = with_copies(noise(500)[0]).rename(columns={"user": "session"})
    return log.sort_values("time", ascending=False), {"settings": {"test_fraction": 0.3}}


def ratings():
    log, random = noise(500)
    log = with_copies(log.assign(rating=random.integers(2, 6, len(log))))
    return log, {"settings": {"like_threshold": 3}}


def typed():
    log, random = noise(3000)
    log = with_copies(log.assign(event=random.choice(["view", "buy", "buy"], len(log))))
    return log, {"settings": {"target_events": ["buy"]}}


def slates():
    """Of three rows, two and one."""
    return impressions(np.array([0, 0, 0, 1, 1, 2]))


def impressions(slate=None):
    log, random = noise(300)
    if slate is not None:
        log["time"] = START + log["user"] + 9000 * ((slate[log.index % EVENTS] + log["user"]) % 3)
    log = with_copies(log.assign(label=random.random(len(log)) < 0.3))
    tables = {"users": table_of(log, "user", USERS), "items": table_of(log, "item", 300)}
    return log.sort_values("label"), tables | {"settings": {"test_fraction": 0.4}}


LOGS = [events, days_sorted_by_item, no_times, sessions, ratings, typed, impressions, slates]


@pytest.mark.parametrize("make", usually(LOGS, events, days_sorted_by_item, impressions, slates))
def test_noise_scores_chance(make, tmp_path):
    log, given = make()
    settings = SETTINGS | given.pop("settings", {})
    report = ki.training.train(log, "stamp", tmp_path, settings=settings, **given).metrics["test"]
    chance = report["chance"]
    # Items that were shown alone have no rank.
    hit_rate = {slates: 1, impressions: None}.get(make, 0.1)
    assert chance["hr@10"] == pytest.approx(hit_rate, abs=0.002)
    for found in (report, report["popularity"]):
        # Each margin is over three standard errors.
        assert found["auc"] == pytest.approx(0.5, abs=0.04)
        assert found["hr@10"] == pytest.approx(chance["hr@10"], abs=0.035)
        assert found["mrr"] == pytest.approx(chance["mrr"], abs=0.04 if make is slates else 0.015)
    assert report["relaimpr"] is None


@pytest.mark.usefixtures("in_process")
def test_no_gain_over_popularity_where_all_items_are_equally_popular(tmp_path):
    random = np.random.default_rng(0)
    turns = np.array([random.permutation(400) for _ in range(5)])
    log = pd.DataFrame({"user": np.tile(range(400), 5), "item": turns.ravel()})
    log["time"] = START + 60 * log.index
    found = ki.comparing.compare(
        log, ["stamp"], tmp_path, settings=SETTINGS, seeds=1, baseline="popularity"
    )
    (popularity,) = (row for row in found.report["models"] if row["name"] == "popularity")
    assert popularity["test"]["hr@10"] == pytest.approx(0.1, abs=0.01)
    assert found.difference("stamp", "popularity").within_noise
