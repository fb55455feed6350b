"""Column roles are records. Runs of formats 1 and 2 have only phrases, which are migrated."""

import functools
import json

import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.data.column_roles import ColumnRoles
from keras_interest.data.reading.later_logs import read_later_log
from keras_interest.runs.migrations.column_roles import with_column_roles
from keras_interest.runs.run import Run
from tests.helpers import impressions
from tests.release.saved_files import unpack, write_tables

pytestmark = pytest.mark.once

KEYS = {"log": "columns", "item": "item_columns", "user": "user_columns"}


@pytest.fixture(scope="module")
def old_runs(tmp_path_factory):
    @functools.cache
    def runs(number):
        folder = unpack(number, tmp_path_factory.mktemp("saved"))
        return {file.parent.name: Run(file.parent) for file in folder.glob("*/run.json")}

    return runs


@pytest.mark.parametrize("number", [1, 2])
def test_an_old_runs_records_say_all_that_its_phrases_did(old_runs, number):
    assert len(old_runs(number)) > 10
    for run in old_runs(number).values():
        for table, key in KEYS.items():
            phrases = {c: text for c, text in run.info["log"][key].items() if "vectors" not in c}
            phrases = {c: x.replace("ignored (free text)", "free text") for c, x in phrases.items()}
            assert run.column_roles[table].describe() == phrases


@pytest.mark.parametrize("number", [1, 2])
def test_a_later_log_is_read_as_an_old_runs_was(old_runs, number, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tables()
    events = pd.read_csv("events.csv").eval("kept = opened * (rating > 2)")
    events["before"] = events["item_id"].shift(2) + "|" + events["item_id"].shift(1)
    for run in {str(run.column_roles["log"]): run for run in old_runs(number).values()}.values():
        earlier = run.column_roles["log"]
        log = read_later_log(events[earlier.columns], earlier, run.later_reading({}), {})
        assert (log.kind, log.roles.column_of) == (run.info["log"]["kind"], earlier.column_of)
        assert log.roles.kinds == earlier.kinds


def test_every_part_of_a_record_survives_json_and_the_migration():
    flat = impressions(60).eval("item_id = item_id + 100")
    flat["buy"] = flat["buy"].replace(0, -1)
    lists = flat.astype(str).groupby(["user_id", "time", "device"], as_index=False).agg("|".join)
    items = pd.DataFrame({"item_id": range(100, 140), "brand": "acme", "note": None})
    log = ki.data.read_events(
        lists.drop(columns=["impression_id", "slot"]),
        items,
        label_column="click,buy",
        event_features=["discount"],
        candidate_features=["discount"],
    )
    assert (log.roles.labels, log.roles.without_zeros) == (["click", "buy"], ["buy"])
    assert (log.roles.separators, log.item_table.roles.ignored) == (
        {"item_id": "|"},
        {"note": "empty"},
    )
    assert (
        log.summary()["columns"]["discount"] == "numeric event feature, numeric candidate feature"
    )

    stored = json.loads(json.dumps(log.record()))["column_roles"]
    assert ColumnRoles(**stored["log"]) == log.roles
    stored["log"]["groups"].pop("context")  # No phrase tells of an empty group.
    for roles in stored.values():  # Nor of the frame that a table came from.
        roles |= {"id_types": {}, "library": None}
    assert with_column_roles({"log": log.summary()})["log"]["column_roles"] == stored
