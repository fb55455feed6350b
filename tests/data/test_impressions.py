"""What a log of impressions gives a model: histories, candidate features, labels and weights."""

import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.data.reading.later_logs import read_later_log
from keras_interest.schema.inputs import SLOTS
from keras_interest.settings.sections import Reading
from tests.helpers import impressions

pytestmark = pytest.mark.once

LOG = impressions()
# As the timeline has them.
SORTED = LOG.astype({"user_id": str}).sort_values(["user_id", "time"], kind="stable")


def read(table=LOG, **settings):
    return ki.data.read_events(table, **{"label_column": "click,buy"} | settings)


def test_a_history_has_every_earlier_impression_and_nothing_of_its_own_request():
    # A request's rows are logged as the user scrolls, a second apart.
    log = read(LOG.eval("time = time + slot"), event_features=["discount"])
    data = ki.data.split(log, max_history=200)
    inputs = data.timeline.inputs(data.schema, np.arange(len(LOG)), 200)
    for number, row in list(enumerate(SORTED.itertuples()))[::7]:
        earlier = SORTED[(SORTED["user_id"] == row.user_id) & (SORTED["time"] < row.time)]
        real = inputs["history"][number] > 0
        ids = data.schema.items.decode(inputs["history"][number][real])
        assert ids == earlier["item_id"].astype(str).tolist()
        for name in ("click", "buy", "discount"):
            np.testing.assert_allclose(inputs[f"history_{name}"][number][real], earlier[name])


@pytest.mark.parametrize(
    ("table", "reading", "splitting"),
    [
        (LOG, {}, {"history_events": "positives"}),
        (LOG, {"negatives_kept": 0.5}, {}),
        (LOG.eval("weight = 5 - 4 * click"), {"weight_column": "weight"}, {}),
        (LOG[["user_id", "item_id", "click", "buy"]], {}, {}),
    ],
    ids=["asked for", "down-sampled", "weighed back", "no requests"],
)
def test_histories_of_the_positives(table, reading, splitting):
    data = ki.data.split(read(table, **reading), **splitting)
    assert not data.schema.history_labels
    assert np.array_equal(data.timeline.history_rows, np.flatnonzero(data.timeline.labels))


def test_a_batch_has_each_rows_features_labels_slot_and_weight():
    table = LOG.assign(buy=LOG["buy"].where(LOG["click"] > 0), weight=LOG["slot"] % 2 + 1)
    table.loc[table["buy"] > 0, "click"] = np.where(LOG["slot"][table["buy"] > 0] == 1, np.nan, 1)
    settings = {"candidate_features": ["discount"], "position_column": "slot"}
    log = read(table, **settings, weight_column="weight", negatives_kept=0.1)
    data = ki.data.split(log, label_weights={"buy": 0.5}, batch_size=9999)
    assert [(t.name, t.weight, t.negatives_kept) for t in data.schema.tasks] == [
        ("click", 1, 0.1),
        ("buy", 0.5, 1),
    ]
    (inputs, labels, weights), rows = data.train[0], table.loc[SORTED.index[data.train.rows]]
    assert np.array_equal(labels[:, 0], rows[["click", "buy"]].fillna(-1))
    assert np.array_equal(inputs[SLOTS][:, 0], rows["slot"] - 1)
    np.testing.assert_allclose(inputs["candidate_discount"][:, 0], rows["discount"])
    np.testing.assert_allclose(weights[:, 0], rows["weight"] / rows["weight"].mean(), 1e-5)


def test_labels_get_names_that_an_export_allows():
    table = LOG.rename(columns={"click": "a click, or so", "buy": "scores"})
    schema = ki.data.split(read(table, label_column=["a click, or so", "scores"])).schema
    assert list(schema.event_inputs) == ["history_a_click_or_so", "history_scores_label"]
    assert read(table, label_column="a click, or so").summary()["positives"].keys() == {
        "a click, or so"
    }


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({}, {"context_features": ["discount"]}, "'discount' varies within .*candidate_features"),
        ({"device": ["tv", *["phone"] * 1199]}, {"context_features": ["device"]}, "within 1 of"),
        ({}, {"context_features": ["slot"], "impression_column": ""}, "'slot' varies within 300"),
        ({}, {"candidate_features": ["buy"]}, "'buy' is the label"),
        ({}, {"candidate_features": ["buy"], "label_column": "click"}, "'buy' gives the label"),
        (
            {"dwell": LOG.eval("click * slot * 1.5")},
            {"candidate_features": ["dwell"]},
            "'dwell' gi",
        ),
        ({}, {"candidate_features": ["slot"], "position_column": "slot"}, "'slot' is the position"),
        ({"buy": LOG.eval("buy * (1 + (impression_id < 9))")}, {}, "'buy' aren't binary"),
        (
            {"slot": LOG["slot"].where(LOG["click"] > 0)},
            {"position_column": "slot"},
            "'slot' gives",
        ),
        ({"buy": 0}, {}, "'buy' lacks a class"),
        ({}, {"position_column": "device"}, "positions in column 'device'"),
        ({"w": -LOG["slot"]}, {"weight_column": "w"}, "weights in column 'w'"),
        (
            {},
            {"candidate_features": ["discount"], "label_column": ""},
            "candidate_features needs a log of impressions",
        ),
    ],
)
def test_what_no_request_could_carry_is_refused(columns, settings, message):
    with pytest.raises(ki.InputError, match=message):
        read(LOG.assign(**columns), **settings)


def shown_alone(pairs_that_differ):
    """A log of 2,000 rows, of which 40 pairs share an instant."""
    rows = np.arange(2000)
    return pd.DataFrame(
        {
            "user_id": rows // 20,
            "item_id": rows % 97,
            "timestamp": 1_700_000_000 + 60 * np.where(rows < 80, rows // 2, rows),
            "click": (rows % 3 == 0).astype(int),
            "tab": np.where(rows < 2 * pairs_that_differ, rows % 2, rows // 2 % 2),
        }
    )


def test_rows_shown_alone_may_share_an_instant_by_chance():
    settings = {"label_column": "click", "context_features": ["tab"]}
    log = ki.data.read_events(shown_alone(4), **settings)
    assert [column.name for column in log.context_columns] == ["tab"]
    with pytest.raises(ki.InputError, match="'tab' varies within 20 of 40"):
        ki.data.read_events(shown_alone(20), **settings)


def test_a_weight_for_a_label_that_isnt_there():
    with pytest.raises(ki.InputError, match=r"label_weights names 'by'.*click, buy"):
        ki.data.split(read(), label_weights={"by": 2})


@pytest.mark.parametrize(("no", "expected"), [(0, -1), (np.nan, 0)])
def test_an_empty_label_in_a_later_log_means_what_it_did_in_the_first(no, expected):
    uses = read(LOG.assign(buy=LOG["buy"].replace(0, no))).roles
    later = read_later_log(LOG.assign(buy=np.nan), uses, Reading(label_column="click,buy"), {})
    assert set(later.outcomes[:, 1]) == {expected}
