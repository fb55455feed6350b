"""Reads and splits the public data sets of docs/results.md, where they are at hand."""

import os
from pathlib import Path

import pytest

import keras_interest as ki

FOLDER = os.environ.get("KERAS_INTEREST_DATA")

pytestmark = [
    pytest.mark.once,
    pytest.mark.skipif(not FOLDER, reason="KERAS_INTEREST_DATA doesn't name a folder of data"),
]


@pytest.mark.parametrize(
    ("files", "kind", "events", "users", "item_features"),
    [
        (["beauty/events.csv", "beauty/items.csv"], "events", 198_502, 22_363, ["attributes"]),
        (
            ["ml-latest-small/ratings.csv", "ml-latest-small/movies.csv"],
            "events",
            100_836,
            610,
            ["genres"],
        ),
        (["digital-music/ratings.csv"], "events", 64_706, 5_541, []),
        (["yoochoose/clicks.tsv"], "sessions", 70_277, 17_794, []),
        (["ebnerd/impressions.csv"], "impressions", 10_848, 38, []),
        (["office/events.csv", "office/items.csv"], "events", 22_447, 3_231, ["brand"]),
        (["kuairand/days"], "impressions", 193_583, 24_717, []),
    ],
)
def test_public_data_needs_no_settings(files, kind, events, users, item_features):
    log = ki.data.read_events(*(Path(FOLDER) / file for file in files))
    duplicates = {"sessions": {"duplicate": 1}}.get(kind, {})
    assert (log.kind, len(log), len(log.user_ids)) == (kind, events, users)
    assert log.dropped == ({"duplicate": 5_312} if "kuairand" in files[0] else duplicates)
    assert log.has_times == (files[0].split("/")[0] not in ("beauty", "office"))
    schema = ki.data.split(log).schema
    assert [feature.name for feature in schema.item_features] == item_features
    if kind != "impressions":
        assert schema.exclude_seen == (kind == "events")
