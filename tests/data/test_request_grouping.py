"""A history holds only what was known when its request was made."""

import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from tests.helpers import impressions

pytestmark = pytest.mark.once

START, DAY = 1_704_067_200, 86_400


def lengths(rows, **reading):
    """The length of each row's history, by user and time."""
    timeline = ki.data.split(ki.data.read_events(rows, **reading)).timeline
    starts, ends = timeline.history_spans(np.arange(len(timeline.items)))
    return (ends - starts).tolist()


def orders(line_seconds=0.0, order_seconds=7000):
    """Twenty users each make five orders of three lines."""
    rows = np.arange(300)
    return pd.DataFrame(
        {
            "user_id": rows // 3 % 20,
            "item_id": np.random.default_rng(0).permutation(300),
            "timestamp": START + rows // 3 * order_seconds + rows % 3 * line_seconds,
        }
    )


BY_ORDER, BY_LINE = [n // 3 * 3 for n in range(15)] * 20, list(range(15)) * 20


@pytest.mark.parametrize(
    ("rows", "reading", "expected"),
    [
        (orders(), {}, BY_ORDER),
        (orders(0.25), {}, BY_ORDER),
        (orders(2), {}, BY_ORDER),
        (orders(40), {}, BY_LINE),
        (orders(40), {"request_gap": 60}, BY_ORDER),
        (orders(40).assign(InvoiceNo=np.arange(300) // 3), {}, BY_ORDER),
        (orders(40).assign(order_id=0), {}, BY_LINE),
        (orders(40, 200).assign(order_id=0), {}, BY_LINE),
        (orders(40).assign(order_id=np.arange(300) // 60), {}, BY_ORDER),
        (orders(0, DAY).eval("timestamp = timestamp + (index == 299)"), {}, BY_LINE),
        (orders(), {"request_gap": 0}, BY_LINE),
        (orders(0, DAY), {}, BY_LINE),
        (orders(0, DAY).eval("timestamp = timestamp + 28800"), {}, BY_LINE),
        (orders(0, DAY).assign(order_id=np.arange(300) // 3), {}, BY_ORDER),
        (orders().drop(columns="timestamp").assign(order_id=np.arange(300) // 3), {}, BY_ORDER),
    ],
)
def test_the_lines_of_an_order_stay_out_of_each_others_histories(rows, reading, expected):
    assert lengths(rows, **reading) == expected


def test_leave_one_out_holds_out_whole_orders():
    data = ki.data.split(ki.data.read_events(orders()), split="leave-one-out")
    assert data.timeline.parts.tolist() == ([0] * 9 + [1] * 3 + [2] * 3) * 20


def test_baskets_without_users_have_nothing_to_predict_from():
    baskets = orders().assign(user_id=np.arange(300) // 3).rename(columns={"user_id": "session"})
    with pytest.raises(ki.InputError, match="request_gap=0"):
        lengths(baskets)
    assert lengths(baskets, request_gap=0) == [0, 1, 2] * 100


SLATES = impressions()[["user_id", "item_id", "time", "click", "impression_id", "slot"]]
BARE = SLATES.drop(columns=["impression_id", "slot"])


@pytest.mark.parametrize(
    "rows",
    [
        BARE.assign(time=1000 * SLATES.time + 995 + 3 * SLATES.slot),
        BARE.assign(time=SLATES.time + SLATES.slot),
        BARE.assign(time=SLATES.time + SLATES.slot / 100, impression_id=SLATES.index),
        SLATES.assign(time=SLATES.time + 8 * SLATES.click),
    ],
)
def test_a_slate_is_one_request_however_it_was_logged(rows):
    assert lengths(rows) == lengths(SLATES)


def test_without_times_a_users_adjacent_rows_are_one_slate():
    rows = BARE.drop(columns="time").assign(user_id=10 + np.arange(1200) // 4 % 25)
    clicks = rows.groupby(["user_id", SLATES.impression_id]).click.sum()
    assert lengths(rows) == np.repeat(clicks.groupby("user_id").cumsum() - clicks, 4).tolist()


def test_clicks_with_their_own_time_stop_the_reading():
    delays = np.random.default_rng(0).integers(5, 200, len(BARE))
    rows = BARE.assign(time=BARE.time + delays * BARE.click)
    with pytest.raises(ki.InputError, match=r"time of the click.*impression_column.*request_gap"):
        lengths(rows)
    assert lengths(rows, request_gap=300) == lengths(SLATES)


def test_a_scrolled_feed_whose_clicks_have_their_own_time_stops_the_reading():
    with pytest.raises(ki.InputError, match="time of the click"):
        lengths(BARE.assign(time=BARE.time + 4 * SLATES.slot + 40 * BARE.click))


@pytest.mark.parametrize("pattern", [[0, 1], [0, 1, 1]])
def test_labels_that_take_turns_are_no_responses(pattern):
    rows = np.arange(600)
    log = {"user": rows % 5, "item": rows % 7, "time": START + 10 * rows}
    assert len(lengths(pd.DataFrame(log | {"click": np.resize(pattern, 600)}))) == 600


def test_videos_that_are_shown_one_by_one_keep_their_histories(rng):
    clicked = rng.random(3000) < 0.4
    watched = np.where(clicked, rng.integers(10, 90, 3000), rng.integers(1, 6, 3000))
    rows = {"user_id": np.arange(3000) // 30, "item_id": np.arange(3000) % 97, "click": clicked}
    rows = pd.DataFrame(rows | {"time": START + np.cumsum(watched) - watched})
    assert lengths(rows) == list(range(30)) * 100


@pytest.mark.parametrize("with_ids", [False, True])
@pytest.mark.parametrize("share", [0.4, 1.0])
def test_a_click_that_is_a_second_row_is_the_first_rows_label(rng, share, with_ids):
    whole = impressions()[[*BARE, "buy", *["impression_id"] * with_ids]]
    late = (whole.click == 1) & (rng.random(len(whole)) < share)
    clicks = whole[late].assign(buy=0, time=lambda rows: rows.time + 5 + rows.index % 4)
    buys = whole[late & (whole.buy == 1)].assign(time=lambda rows: rows.time + 100 + rows.index % 4)
    shown = whole.assign(click=whole.click * ~late, buy=whole.buy * ~late)
    rows = pd.concat([shown, clicks, buys]).sort_values("time", kind="stable")
    ours, expected = (ki.data.read_events(r, label_column="click,buy") for r in (rows, whole))
    for name in ("items", "nanoseconds", "outcomes"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(expected, name))


def test_second_rows_are_found_among_items_that_are_shown_again(rng):
    numbers, fate = np.arange(3000), rng.choice(["clicked", "again", "skipped"], 3000)
    shown = {"user_id": numbers % 500, "item_id": numbers % 499, "time": START + 100 * numbers}
    shown = pd.DataFrame(shown | {"click": 0})
    later = shown.assign(time=shown.time + rng.integers(5, 60, 3000), click=1 * (fate == "clicked"))
    log = ki.data.read_events(pd.concat([shown, later[fate != "skipped"]]))
    assert (len(log), log.labels.sum()) == (3000 + np.sum(fate == "again"), later.click.sum())


def test_a_feed_of_single_items_hides_no_slate_whose_clicks_have_their_own_time(rng):
    numbers = np.arange(3000)
    feed = {"user_id": 100 + numbers // 30, "item_id": numbers % 97, "time": START + 7 * numbers}
    feed = pd.DataFrame(feed | {"click": 1 * (rng.random(3000) < 0.3)})
    with pytest.raises(ki.InputError, match="time of the click"):
        lengths(pd.concat([BARE.assign(time=BARE.time + 8 * BARE.click), feed]))


def test_a_later_file_brings_the_final_labels(tmp_path):
    whole = impressions()[[*BARE, "buy"]]
    whole.assign(click=whole.buy, buy=0).to_csv(tmp_path / "1.csv", index=False)
    whole.to_csv(tmp_path / "2.csv", index=False)
    log = ki.data.read_events(tmp_path, label_column="click,buy")
    assert (len(log), log.summary()["positives"]) == (1200, whole[["click", "buy"]].sum().to_dict())
