"""Evaluation sees counts as of the last refresh, and stands the model beside counting."""

import collections

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_interest as ki
from keras_interest.data.partitioning import TEST
from keras_interest.evaluation.replay import Replay, in_order
from keras_interest.evaluation.verdicts import verdict

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("untraced")]

START, HOUR = 1_700_006_400, 3600
SPLIT = {"validation_from": START + 4 * HOUR, "test_from": START + 5 * HOUR}
SPLIT |= {"refresh_every": "1h", "exclude_seen": False, "max_history": 4}
ITEMS = pd.DataFrame({"item": [f"i{n}" for n in range(30)], "title": list("abcde") * 6})


def log_of(seed=0, orders=400):
    """Orders of one to three lines, over nine hours. The items from `i30` on come late."""
    random = np.random.default_rng(seed)
    times = START + random.choice(9 * HOUR // 10, orders, replace=False) * 10
    rows = [
        (f"u{user}", f"i{item}", time)
        for time, user in zip(times, random.integers(25, size=orders), strict=True)
        for item in random.choice(30 if time < START + 5 * HOUR else 45, time % 3 + 1, False)
    ]
    return pd.DataFrame(rows, columns=["user", "item", "time"])


def split_of(log):
    return ki.data.split(ki.data.read_events(log, ITEMS, item_features=[]), **SPLIT)


def counts_in(log, hour):
    """Each table as the requests of this hour see it, by the items' ids."""
    data = split_of(log)
    replay = Replay(ki.training.default_signals(data), data, TEST)
    rows = data.rows(TEST)[data.timeline.seconds[data.rows(TEST)] < START + (hour + 1) * HOUR]
    for some in in_order(data.timeline, rows, replay, 1000):
        replay.features(some, np.full((len(some), 1), 2))
    ids = ["", "", *data.schema.items.values, *data.timeline.later_ids]
    found = {}
    for signal in (signal for signal in replay._signals if signal.weights):
        first, second = signal.get_weights()
        for item, own, values in zip(ids, first, second, strict=True):
            if first.dtype.kind == "i":
                pairs = zip(own, values, strict=True)
                found |= {(signal.name, item, ids[n]): list(x) for n, x in pairs if n}
            elif own.any():
                found[signal.name, item] = list(own)
    return found


@settings(max_examples=10)
@given(st.integers(5, 7), st.sampled_from(["item", "user", "time", "drop"]), st.integers(0, 99))
def test_changing_events_of_a_period_changes_no_signal_inside_it(hour, change, seed):
    log, random = log_of(), np.random.default_rng(seed)
    within = (log["time"] - START) // HOUR == hour
    chosen = within & (random.random(len(log)) < 0.5)
    changed = log[~chosen].copy() if change == "drop" else log.copy()
    if change == "time":
        changed.loc[chosen, "time"] = START + hour * HOUR + random.integers(HOUR, size=chosen.sum())
    elif change != "drop":
        changed.loc[chosen, change] = random.choice([log[change][0], "novel"], chosen.sum())
    before = counts_in(log, hour)
    assert {name for name, *_ in before} == {"trend", "age", "covisitation", "together", "text"}
    assert counts_in(changed, hour) == before
    assert counts_in(changed, hour + 1) != counts_in(log, hour + 1)


def test_the_baselines_are_what_a_user_would_write():
    """Ties make a rank a range, which the library's must lie in."""
    log = log_of(orders=1500)
    data = split_of(log)
    model = ki.models.Pooling(data.schema, embedding_dim=4)
    results = ki.training.event_results(model, data, all_items=True)
    tested = log[log["time"] >= SPLIT["test_from"]]
    listed = zip(results["user"], results["item"], results["time"], strict=True)
    assert sorted(listed) == sorted(tested.itertuples(index=False, name=None))

    def assert_ranked_by(counts, item, ndcg):
        if counts[item]:
            ahead, level = (sum(n > counts[item] - x for n in counts.values()) for x in (0, 1))
            worst, best = ((rank <= 10) / np.log2(rank + 1) for rank in (level, ahead + 1))
            assert worst - 1e-6 <= ndcg <= best + 1e-6

    for n in range(0, len(tested), 7):
        user, item, time = (results[name][n] for name in ("user", "item", "time"))
        counted = log[log["time"] < time // HOUR * HOUR]
        # Counts stand as of the latest event but a few.
        now = np.sort(counted["time"])[-1 - len(counted) // 1000]
        once = counted.assign(hour=counted["time"] // HOUR).sort_values("time")
        once = once.drop_duplicates(["user", "item", "hour"])
        sellers = collections.Counter(once["item"][once["time"] > now - HOUR])
        assert_ranked_by(sellers, item, results["bestsellers"]["ndcg@10"][n])
        own = log["item"][(log["user"] == user) & (log["time"] < time)]
        own = collections.Counter(own[own.isin(counted["item"])])
        assert_ranked_by(own, item, results["own_items"]["ndcg@10"][n])

    report = ki.training.evaluate(model, data, all_items=True)["all_items"]
    names = {"bestsellers", "covisitation", "own_items", "similar_text", "popularity"}
    assert report["gains"].keys() == names
    for name, gain in report["gains"].items():
        assert report[name]["ndcg@10"] == pytest.approx(results[name]["ndcg@10"].mean())
        assert gain["mean"] == pytest.approx(report["ndcg@10"] - report[name]["ndcg@10"], abs=1e-6)
        assert gain["low"] < gain["mean"] < gain["high"]


@pytest.mark.parametrize(
    ("low", "high", "result"),
    [(0.01, 0.1, "beats"), (-0.1, 0.1, "ties with"), (-1, -0.1, "loses to")],
)
def test_the_verdict_is_on_the_best_baseline(low, high, result):
    gains = {"popularity": {"mean": 0.2, "low": 0.1, "high": 0.3}}
    gains["covisitation"] = {"mean": (low + high) / 2, "low": low, "high": high}
    found = verdict(
        {"all_items": {"gains": gains, "ndcg@10": 0.3, "covisitation": {"ndcg@10": 0.25}}}
    )
    assert (found["baseline"], found["result"]) == ("covisitation", result)
    assert found["sentence"].startswith(f"The model {result} the best baseline, co-visitation")


@pytest.mark.parametrize("text", ["1", "0s", "soon", "-1h", "1e9d"])
def test_a_period_needs_its_unit(text, tmp_path):
    with pytest.raises(ki.InputError, match=r"refresh_every can't be .* as in 900s"):
        ki.training.train(log_of(), "pooling", tmp_path, settings={"refresh_every": text})
