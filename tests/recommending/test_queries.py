"""The arguments of `recommend` and its kin mean what they say, or are refused."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.recommending.filters import Filters
from keras_interest.recommending.queries import by_input_name, encode_query
from keras_interest.runs.run import Learned, write_run
from tests.helpers import SMALL, impressions

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("undrawn")]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """An untrained one, whose columns have names that no input can have."""
    rng, log = np.random.default_rng(0), impressions(60).drop(columns=["slot", "buy"])
    log = log.rename(columns={"device": "设备", "discount": "折扣"})
    log["城市"], log["停留"] = "x" + (log["impression_id"] % 3).astype(str), rng.random(len(log))
    items = pd.DataFrame({"item_id": range(30), "genres": ["Comedy|Drama", "Horror"] * 15})
    users = pd.DataFrame({"user_id": range(25), "爱好": ["a|b", "b", "c", "a", "a"] * 5})
    settings = {"context_features": ["城市", "设备"], "candidate_features": ["折扣"]}
    settings |= {"event_features": ["停留"]}
    events = ki.data.read_events(log, items=items, users=users, **settings)
    data = ki.data.split(events)
    learned = Learned(ki.models.DIN(data.schema, **SMALL, position="time"), data.timeline)
    info = {"model": "din", "log": events.record()}
    return write_run(tmp_path_factory.mktemp("run"), learned, info, settings, {"test": {}}, {})


def inputs_of(run, history=("1", "2"), times=(5, 9), time=None, **features):
    return encode_query(run, history, times, None, time, features).inputs


def test_features_go_by_their_columns_names(run):
    given = ["设备", "城市", "爱好", "history_停留", "candidate_折扣", "history_click"]
    names = dict(zip(given, by_input_name(run, dict.fromkeys(given)), strict=True))
    features = run.latest_data.schema.feature_inputs
    assert set(names.values()) == features.keys()
    values = {column: set(features[names[column]].vocabulary.values) for column in given[:3]}
    assert values == {"设备": {"phone", "tv"}, "城市": {"x0", "x1", "x2"}, "爱好": set("abc")}
    assert (names["history_停留"][:8], names["candidate_折扣"][:10]) == ("history_", "candidate_")

    found = inputs_of(run, **{"爱好": ["a", "c"]})[names["爱好"]]
    assert features[names["爱好"]].vocabulary.decode(found[0]) == ["a", "c"]
    with pytest.raises(ki.InputError, match="given twice"):
        inputs_of(run, **{"设备": "tv", names["设备"]: "tv"})


def test_times_may_be_dates(run):
    times = [dt.date(2024, 3, 1), pd.Timestamp("2024-03-01 03:00+02:00")]
    for time in dt.datetime(2024, 3, 1, 5), np.datetime64("2024-03-01T05", "ns"), 1709269200:
        assert inputs_of(run, times=times, time=time)["history_age"].tolist() == [[18000, 14400]]


def test_an_empty_history_may_come_with_its_empty_outcomes(run, caplog):
    np.testing.assert_equal(inputs_of(run, [], [], history_click=[]), inputs_of(run, [], []))
    assert not caplog.records
    inputs_of(run)
    assert [(r.levelname, "history_click" in r.message) for r in caplog.records] == [
        ("WARNING", True)
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"user": ["1", "2", "3"]}, "user takes one value"),
        ({"user": np.arange(3)}, "user takes one value"),
        ({"time": [5, 6]}, "time takes one value"),
        ({"time": "noon"}, "time takes a Unix time"),
        ({"history": [["1", "2"]], "times": [5]}, "history must be a flat list"),
        ({"history": {"1", "2"}}, "history must be a list"),
        ({"history": pd.DataFrame({"item_id": [1]})}, "history must be a list"),
        ({"history": ["1"], "times": 5}, "times must be a list"),
        ({"history": [], "features": {"history_click": [1, 0]}}, "0 events"),
        ({"features": {"设备": ["phone", "tv"]}}, "takes one value for each request"),
        ({"features": ["设备"]}, "features must be a dict"),
        ({"exclude": [["1", "2"]]}, "exclude must be a flat list"),
        ({"among": 7}, "among must be a list"),
        ({"where": 7}, "where must be a list"),
        ({"where": {"genres": "!Comedy"}}, "No item has the genres '!Comedy'.* as: 'Comedy'"),
        ({"where": {"genres": ["Drama", "horror"]}}, "No item has the genres 'horror'"),
        ({"where": {"genres": None}}, "empty value for genres"),
        ({"k": 2.5}, "k must be a whole number"),
    ],
)
def test_mistaken_arguments(run, arguments, message):
    with pytest.raises(ki.InputError, match=message):
        ki.training.recommend(run, **arguments)


def test_the_other_functions_refuse_them_too(run, tmp_path):
    with pytest.raises(ki.InputError, match="item takes one value"):
        ki.training.similar(run, ["1"])
    with pytest.raises(ki.InputError, match="candidates must be a flat list"):
        ki.training.explain(run, [["1", "2"]], user="1")
    with pytest.raises(ki.InputError, match="No item has"):
        ki.training.recommend_all(run, tmp_path / "all.parquet", where={"genres": "Western"})
    assert list(tmp_path.iterdir()) == []


def test_values_that_no_item_has_together_leave_none(run):
    schema = run.latest_data.schema
    assert len(Filters(schema, None, {"0", "2"}, {"genres": "Horror"}).items) == 0
    assert len(Filters(schema, None, None, {"genres": "Horror"}).items) == 15
