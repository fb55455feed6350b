"""A split by time: its periods, and that nothing of a later one reaches training."""

import datetime

import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.data.partitioning import TEST, TRAIN, VALIDATION
from keras_interest.data.splitting import with_latest_events

pytestmark = pytest.mark.once

START, DAY = 1_704_067_200, 86_400  # 2024-01-01
PERIODS = {"validation_from": "2024-01-08", "test_from": "2024-01-10"}
KINDS = {
    "events": {"label_column": ""},
    "ratings": {"like_threshold": 3},
    "sessions": {"user_column": "", "session_column": "user", "label_column": ""},
    "impressions": {},
}
FEATURES = {"context_features": ["device", "load"], "event_features": ["device"]}


def ten_days(seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "user": random.integers(30, size=500),
            "item": random.integers(60, size=500),
            "time": START + np.arange(500) * (DAY // 50),
            "label": random.integers(2, size=500),
            "rating": random.integers(1, 6, size=500),
            "device": random.choice(["app", "web"], 500),
            "load": random.random(500),
        }
    )


def with_another_future(log):
    later = ten_days(1)[350:]
    other = {"user": later["user"] + 15, "item": later["item"] + 30, "device": "tv", "load": 99.5}
    return pd.concat([log[:350], later.assign(**other)])


def times_of(data, part):
    return data.timeline.seconds[data.timeline.parts == part]


@pytest.mark.parametrize("kind", KINDS)
def test_by_default_each_period_follows_the_last(kind):
    data = ki.data.split(ki.data.read_events(ten_days(), **KINDS[kind]))
    assert times_of(data, TRAIN).max() < times_of(data, VALIDATION).min()
    assert times_of(data, VALIDATION).max() < times_of(data, TEST).min()
    if kind != "sessions":
        shares = [len(data.rows(part)) / data.timeline.is_sample.sum() for part in range(3)]
        assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.005)


@pytest.mark.parametrize("kind", KINDS)
def test_training_is_the_same_whatever_comes_later(kind):
    one, other = (
        ki.data.split(ki.data.read_events(log, **KINDS[kind], **FEATURES), **PERIODS)
        for log in (ten_days(), with_another_future(ten_days()))
    )
    assert one.schema.get_config() == other.schema.get_config()
    for data in (one, other):
        assert len(times_of(data, TRAIN)) == 350
        for inputs, _ in data.train:
            assert inputs["candidates"].min() > 1
    histories = [[inputs["history"] for inputs, _ in data.train] for data in (one, other)]
    np.testing.assert_equal(*histories)


def test_histories_grow_through_the_test_period():
    log = ten_days()
    data = ki.data.split(ki.data.read_events(log, label_column=""), max_history=99, **PERIODS)
    rows = data.rows(TEST)
    lengths = np.count_nonzero(data.timeline.inputs(data.schema, rows, 99)["history"], axis=1)
    expected = log.groupby("user").cumcount()[450:]
    assert lengths[np.argsort(data.timeline.seconds[rows])].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("settings", "sizes"),
    [
        ({"test_from": "2024-01-09T12:00:00"}, [375, 50, 75]),
        ({"test_from": "2024-01-09T14:00:00+02:00"}, [375, 50, 75]),
        ({"validation_from": 20240107}, [300, 100, 100]),
        (
            {"validation_from": datetime.date(2024, 1, 9), "test_from": START + 9 * DAY},
            [400, 50, 50],
        ),
    ],
)
def test_named_periods(settings, sizes):
    data = ki.data.split(ki.data.read_events(ten_days()), **settings)
    assert np.bincount(data.timeline.parts).tolist() == sizes


def test_an_impression_goes_with_its_latest_row():
    log = ten_days().assign(user=np.arange(500) // 4 % 9, impression_id=np.arange(500) // 4)
    data = ki.data.split(ki.data.read_events(log, drop_duplicates=False), **PERIODS)
    assert np.bincount(data.timeline.parts).tolist() == [348, 100, 52]


def test_leave_one_out_holds_out_whole_impressions():
    log = ten_days().assign(user=np.arange(500) // 4 % 9, impression_id=np.arange(500) // 4)
    data = ki.data.split(ki.data.read_events(log, drop_duplicates=False), split="leave-one-out")
    assert np.bincount(data.timeline.parts).tolist() == [500 - 72, 36, 36]


@pytest.mark.parametrize(
    ("reading", "settings", "message"),
    [
        ({}, {"test_from": "2025-01-01"}, "test split would be empty.*runs from 2024-01-01"),
        ({}, {"validation_from": "2023-01-01"}, "training split would be empty"),
        ({}, {"validation_from": "2024-01-09", "test_from": "2024-01-08"}, "must be earlier"),
        ({}, {"test_from": "soon"}, "'soon' can't be read"),
        ({}, {"split": "leave-one-out", "test_from": "2024-01-09"}, "no meaning"),
        ({"time_column": ""}, {"split": "time"}, "split=time needs times"),
        ({"time_column": ""}, PERIODS, "validation_from needs times"),
    ],
)
def test_periods_that_cant_be(reading, settings, message):
    log = ki.data.read_events(ten_days(), label_column="", **reading)
    with pytest.raises(ki.InputError, match=message):
        ki.data.split(log, **settings)


@pytest.mark.parametrize("kind", KINDS)
def test_the_grown_schema_knows_everything_and_gives_the_first_one_back(kind):
    log = ki.data.read_events(with_another_future(ten_days()), **KINDS[kind], **FEATURES)
    data = ki.data.split(log, **PERIODS)
    latest = with_latest_events(data, log)
    assert latest.schema.items.values[: len(data.schema.items)] == data.schema.items.values
    assert latest.schema.items.decode(latest.timeline.items) == list(log.item_ids[log.items])
    assert latest.schema.item_counts.tolist() == np.bincount(latest.timeline.items)[2:].tolist()
    device, load = latest.schema.context_features
    assert (device.vocabulary.values, load) == (
        ("app", "web", "tv"),
        data.schema.context_features[1],
    )
    assert latest.timeline.known_to(data.schema, latest.schema).equals(data.timeline)
    assert not latest.timeline.equals(data.timeline)


def test_coarse_times_give_each_period_a_day_or_leave_one_out():
    log = ten_days().drop(columns="label")
    three = log.assign(time=START + DAY * np.repeat([0, 1, 2], [440, 40, 20]))
    parts = ki.data.split(ki.data.read_events(three, drop_duplicates=False)).timeline.parts
    assert np.bincount(parts).tolist() == [440, 40, 20]
    two = ki.data.split(ki.data.read_events(three[:480], drop_duplicates=False))
    assert (len(two.rows(TEST)), "from" in two.describe()) == (30, False)
