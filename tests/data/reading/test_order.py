"""The order of a user's events, and rows that were logged twice."""

import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.data import read_events

pytestmark = pytest.mark.once

USERS, EVENTS = 30, 8
STEP = np.tile(np.arange(EVENTS), USERS)
LOG = pd.DataFrame(
    {
        "user": [f"u{row // EVENTS:02}" for row in range(USERS * EVENTS)],
        "item": np.random.default_rng(0)
        .permuted(np.tile(range(120), (USERS, 1)), axis=1)[:, :EVENTS]
        .ravel(),
        "time": 1_700_000_000 + 604_800 * STEP,
    }
)
BY_DAY = LOG.assign(time=[f"2023-11-{14 + step // 4}" for step in STEP])


def items(source, **settings):
    log = read_events(source, **settings)
    return log.item_ids[log.items].astype(int).tolist()


def predicted(source, **settings):
    log = read_events(source, **settings)
    timeline = ki.data.split(log, split="leave-one-out").timeline
    return log.item_ids[log.items[timeline.is_sample]].astype(int).tolist()


@pytest.mark.parametrize("by", ["time", "user"])
@pytest.mark.parametrize("log", [BY_DAY, BY_DAY.assign(item=STEP + np.arange(len(STEP)) // EVENTS)])
def test_a_log_is_read_forwards_whichever_way_it_was_written(log, by):
    forwards = log.sort_values(by, kind="stable")
    assert items(forwards) == items(forwards[::-1]) == log["item"].tolist()
    assert items(forwards[::-1], tie_order="file") != log["item"].tolist()


def test_newest_days_first_with_each_days_rows_forwards():
    chain = BY_DAY.assign(item=(STEP + np.arange(len(STEP)) // EVENTS) * 7 % 23)
    assert (
        items(chain.sort_values("time", ascending=False, kind="stable")) == chain["item"].tolist()
    )


def test_each_file_has_its_own_direction(tmp_path):
    BY_DAY[:120].to_csv(tmp_path / "a.csv", index=False)
    BY_DAY[120:][::-1].to_csv(tmp_path / "b.csv", index=False)
    assert items(tmp_path) == LOG["item"].tolist()


@pytest.mark.parametrize("log", [BY_DAY, LOG.drop(columns="time")], ids=["days", "no times"])
def test_ties_dont_take_the_order_of_a_sort(log):
    keyed = log.assign(text=log["item"].astype(str), price=log["item"] * 37 % 120)
    first = [column for column in ("user", "time") if column in log]
    sorts = ["item", "price", [*first, "item"], [*first, "text"]]
    files = [keyed.sort_values(by, kind="stable") for by in sorts]
    files.append(keyed.sort_values([*first, "item"], ascending=[True] * len(first) + [False]))
    expected = items(log, tie_order="random")
    assert 0.4 < np.mean(np.diff(expected) > 0) < 0.6
    for file in files:
        assert items(file[log.columns]) == expected


def test_sessions_in_any_order_each_keep_their_own():
    blocks = [rows for _, rows in BY_DAY.groupby(["user", "time"])]
    order = np.random.default_rng(0).permutation(len(blocks))
    assert items(pd.concat([blocks[n] for n in order])) == LOG["item"].tolist()


@pytest.mark.parametrize(
    "times",
    [
        [1_700_000_000_000_000_000 + n for n in (3, 1, 2, 0)],
        [f"1700000000.00000000{n}" for n in (3, 1, 2, 0)],
        [f"2023-11-14T22:13:20.00000000{n}Z" for n in (3, 1, 2, 0)],
        pd.to_datetime([1_700_000_000_000_000_000 + n for n in (3, 1, 2, 0)]),
    ],
    ids=["integers", "decimals", "text", "timestamps"],
)
def test_times_keep_their_nanoseconds(times):
    log = read_events(pd.DataFrame({"user": "u", "item": list("dbca"), "time": times}))
    assert list(log.item_ids[log.items]) == list("abcd")
    assert log.nanoseconds.tolist() == [1_700_000_000_000_000_000 + n for n in range(4)]


@pytest.mark.parametrize("late", [0, 1, 2.5, 30])
@pytest.mark.parametrize("start", [0, 1_700_000_000])
def test_a_log_that_was_fired_twice_reads_as_a_clean_one(late, start):
    twice = pd.concat([LOG.assign(time=LOG["time"] - start + delay) for delay in (0, late)])
    assert items(twice) == LOG["item"].tolist()
    assert read_events(twice).dropped == {"duplicate": len(LOG)}
    assert len(read_events(twice, drop_duplicates=False)) == len(twice)


@pytest.mark.parametrize(
    "log",
    [
        pd.concat([LOG, LOG[7::16].assign(time=LOG["time"] + 2)]),
        pd.concat([BY_DAY, BY_DAY[7::16]]),
        pd.concat([LOG, LOG[7::16]]).drop(columns="time"),
        pd.concat([LOG, LOG]).drop(columns="time"),
        pd.concat([LOG, LOG[STEP >= 4][:20]]).drop(columns="time"),
    ],
    ids=["seconds later", "same day", "next row", "whole file", "overlap"],
)
def test_what_may_be_a_copy_stays_in_histories_and_isnt_predicted(log):
    assert (len(items(log)), predicted(log)) == (len(log), LOG["item"].tolist())
    assert items(log, drop_duplicates=True) == LOG["item"].tolist()
    assert len(predicted(log, drop_duplicates=False)) == len(log)


def test_real_repeats_stay_events():
    weekly = LOG.assign(item=np.arange(len(LOG)) // EVENTS)
    assert predicted(weekly) == predicted(weekly.assign(time=STEP)) == weekly["item"].tolist()
    now_and_then = LOG.assign(item=np.where(STEP % 3, LOG["item"], 999)).drop(columns="time")
    assert predicted(now_and_then) == now_and_then["item"].tolist()


def test_another_type_or_impression_is_no_copy():
    def dropped(*rows, columns, **settings):
        frame = pd.DataFrame(rows, columns=["item", *columns]).assign(user="u", time=1_700_000_001)
        return read_events(frame, **settings).dropped.get("duplicate", 0)

    funnel = ("x", "view"), ("x", "buy"), ("x", "view")
    assert dropped(*funnel, columns=["event"], target_events=["buy"]) == 1
    assert dropped(*funnel, columns=["event"]) == 2
    assert dropped(("x", 0), ("y", 0), ("x", 1), ("x", 1), columns=["label"]) == 2
    slates = [("x", 1, 1), ("y", 0, 1), ("y", 0, 2), ("z", 0, 2), ("x", 1, 3), ("y", 0, 3)]
    assert dropped(*slates, columns=["label", "impression"]) == 2
