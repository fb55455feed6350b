"""A timeline that is joined day by day gives the inputs that the whole log gives."""

import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.data.partitioning import TEST
from keras_interest.data.pruning import pruned
from keras_interest.data.revising import overlap, reopened, with_final_labels
from keras_interest.data.splitting import with_latest_events
from keras_interest.data.timeline_extending import extended

pytestmark = pytest.mark.once

START, DAY, EACH_DAY = 1_704_067_200, 86_400, 120
FEATURES = {"context_features": ["device"], "event_features": ["device"]}


def days(count):
    """Three rows are shown at a time. New users, items and devices keep coming."""
    random, rows = np.random.default_rng(0), np.arange(count * EACH_DAY)
    day = rows // EACH_DAY
    return pd.DataFrame(
        {
            "user": np.repeat(random.integers(8, size=len(rows) // 3), 3) + np.minimum(day, 5),
            "item": 3 * (random.integers(10, size=len(rows)) + day) + rows % 3,
            "time": START + rows // 3 * (3 * DAY // EACH_DAY),
            "label": random.integers(2, size=len(rows)),
            "device": [f"d{n}" for n in day // 2],
        }
    )


def read(rows, **reading):
    return ki.data.read_events(rows, **FEATURES, **reading)


def first_run(rows, exclude_seen=False, **reading):
    log = read(rows, **reading)
    data = with_latest_events(ki.data.split(log, max_history=4, exclude_seen=exclude_seen), log)
    return data.schema, data.timeline


def go_on(schema, timeline, rows, **reading):
    log, past = read(rows, **reading), timeline.changed(parts=0 * timeline.parts)
    learned, _, superseded = overlap(past, schema, log)
    return extended(past, schema, log, np.flatnonzero(learned < 0), superseded)


def requests(schema, timeline, since):
    """Each event from that time on, with its inputs, in ids."""
    rows = np.flatnonzero(timeline.seconds >= since)
    inputs = timeline.inputs(schema, rows, 4) | timeline.own_candidates(schema, rows)
    inputs["time"], inputs["label"] = timeline.seconds[rows], timeline.labels[rows]
    if "history_label" in inputs:
        # Padding holds the mean of the first run's labels.
        inputs["history_label"][inputs["history"] == 0] = 0
    columns = [
        [schema.inputs[name].feature.vocabulary.decode(np.ravel(v)) for v in values]
        if values.dtype == np.int32
        else values.tolist()
        for name, values in sorted(inputs.items())
    ]
    return sorted(zip(*columns, strict=True))


@pytest.mark.parametrize("reading", [{}, {"label_column": "", "tie_order": "file"}], ids=str)
def test_files_that_overlap_or_divide_an_impression(reading):
    log = days(6)
    schema, timeline = first_run(log[:300], **reading)
    first = schema.items.values
    for start, end in [(250, 400), (400, 502), (0, 600), (599, 720)]:
        schema, timeline = go_on(schema, timeline, log[start:end], **reading)
    assert np.count_nonzero(timeline.parts == TEST) == 120
    assert (schema.items.values[: len(first)], schema.item_counts.sum()) == (first, len(log))
    assert requests(schema, timeline, 0) == requests(*first_run(log, **reading), 0)


def test_a_late_event_takes_its_place_in_later_histories():
    log, reading = days(4), {"label_column": "", "tie_order": "file"}
    late = log[150:153]
    schema, timeline = first_run(log[:360].drop(late.index), **reading)
    schema, timeline = go_on(schema, timeline, pd.concat([late, log[360:]]), **reading)
    assert requests(schema, timeline, 0) == requests(*first_run(log, **reading), 0)


@pytest.mark.parametrize("history_events", ["all", "positives"])
def test_a_row_that_comes_again_with_other_labels_replaces_the_earlier_one(history_events):
    final = days(4).assign(buy=lambda rows: rows["label"] * (rows.index % 2))
    early = final[:360].copy()
    early.loc[250:300, ["label", "buy"]] = 0
    early.loc[301:310, "label"] = 1
    early.loc[340:, "buy"] = -1

    def learned(rows):
        log = read(rows, label_column="label,buy")
        data = ki.data.split(log, max_history=4, exclude_seen=False, history_events=history_events)
        data = with_latest_events(data, log)
        return data.schema, data.timeline.changed(parts=0 * data.timeline.parts)

    (schema, past), log = learned(early), read(final[240:], label_column="label,buy")
    twins, _, superseded = overlap(past, schema, log)
    past, due = with_final_labels(past, schema, log, twins, np.zeros(len(log), bool))
    schema, past = reopened(past, schema, due)
    schema, timeline = extended(past, schema, log, np.flatnonzero(twins < 0), superseded)
    differs = (early != final[:360])[["label", "buy"]]
    assert due.sum(axis=0).tolist() == differs.sum().tolist()
    assert np.bincount(timeline.parts)[1:].tolist() == [differs.any(axis=1).sum(), 120]
    assert schema.item_counts.sum() == len(timeline.items) == 480
    expected = learned(final)[1]
    assert len(timeline.history_rows) == len(expected.history_rows)
    for each in (timeline, expected):
        assert each.outcomes(np.arange(480)).sum(axis=0).tolist() == [
            final[name].sum() for name in ("label", "buy")
        ]


def test_a_held_out_event_gives_way_to_its_copy_which_knows_its_item():
    log = days(3)
    data = ki.data.split(read(log), max_history=4, exclude_seen=False, test_fraction=0.3)
    assert (data.timeline.items == 1).any()
    again = read(log)
    learned, _, superseded = overlap(data.timeline, data.schema, again)
    grown = extended(data.timeline, data.schema, again, np.flatnonzero(learned < 0), superseded)
    assert requests(*grown, 0) == requests(*first_run(log), 0)
    assert grown[0].item_counts.sum() == len(log)


def test_a_long_chain_stops_growing_and_loses_no_history():
    log, sizes = days(32), []
    schema, timeline = first_run(log[: 2 * EACH_DAY])
    for day in range(2, 32):
        schema, timeline = go_on(schema, timeline, log[day * EACH_DAY :][:EACH_DAY])
        timeline, forgotten = pruned(timeline, schema, None, anonymous=False)
        sizes.append(len(timeline.items))
    assert max(sizes) <= 16 * EACH_DAY + 13 * 5
    since = timeline.seconds[timeline.is_sample].min()
    assert START + 16 * DAY < forgotten < since
    assert requests(schema, timeline, since) == requests(*first_run(log), since)


@pytest.mark.parametrize(("keep_days", "oldest"), [(None, 0), (20, 10), (2, 28)])
def test_seen_items_stay_unless_the_user_bounds_the_past(keep_days, oldest):
    log = days(31)
    schema, timeline = go_on(*first_run(log[:-EACH_DAY], exclude_seen=True), log[-EACH_DAY:])
    timeline = pruned(timeline, schema, keep_days, anonymous=False)[0]
    assert (timeline.seconds.min() - START) // DAY == oldest
    if keep_days is None:
        assert len(timeline.history_rows) == len(log)


def test_sessions_that_ended_long_ago_are_forgotten():
    log = days(31).assign(user=np.arange(31 * EACH_DAY) // 6)
    reading = {"user_column": "", "session_column": "user", "label_column": ""}
    schema, timeline = go_on(*first_run(log[:-EACH_DAY], **reading), log[-EACH_DAY:], **reading)
    assert np.count_nonzero(timeline.is_sample & (timeline.parts == TEST)) == 60
    timeline = pruned(timeline, schema, None, anonymous=True)[0]
    assert len(timeline.user_ids) == len(timeline.items) / 6 <= 16 * 20


def test_a_purchase_isnt_its_earlier_view_of_the_same_day():
    log = days(4).assign(time=lambda rows: rows["time"] // DAY * DAY, action="view")
    log.loc[log["label"] > 0, "action"], reading = "buy", {"target_events": ["buy"]}
    schema, timeline = first_run(log, **reading)
    bought = log[-EACH_DAY:].drop_duplicates(["user", "item"], keep=False).query("action == 'view'")
    timeline = go_on(schema, timeline, bought.assign(action="buy"), **reading)[1]
    assert np.count_nonzero(timeline.parts == TEST) == len(bought) > 0


def test_an_items_list_may_grow_longer():
    def tagged(rows, tags):
        return ki.data.read_events(rows, pd.DataFrame({"item": range(40), "tags": tags}))

    data = ki.data.split(tagged(days(3)[:240], ["a|b", "b"] * 20))
    log = tagged(days(3)[240:], ["a|b|c", "d"] * 20)
    schema, _ = extended(data.timeline, data.schema, log, np.arange(len(log)), np.zeros(0, int))
    cells = schema.item_table["tags"][schema.items.encode(["0", "1"]) - 2]
    assert list(map(schema.item_features[0].vocabulary.decode, cells)) == [
        list("abc"),
        ["d", "", ""],
    ]
