"""An export is shared more widely than a log, so it holds only what its model needs."""

import os
import sys

import numpy as np
import pandas as pd
import pytest

import keras_interest as ki

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("untraced", "undrawn")]

USED = "USER", "CITY", "DEVICE", "ACTION"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Each kind of value is marked by a word in capitals."""
    folder, random = tmp_path_factory.mktemp("FOLDER"), np.random.default_rng(0)
    events = pd.DataFrame(
        {
            "user_id": [f"USER{row // 8}" for row in range(320)],
            "item_id": [f"i{item}" for item in random.integers(150, size=320)],
            "timestamp": (1_700_000_000 + 3600 * random.permutation(320)).astype(str),
            "device": random.choice(["DEVICE0", "DEVICE1"], 320),
            "page": random.choice(["ACTION0", "ACTION1"], 320),
        }
    )
    events.loc[0, ["user_id", "timestamp"]] = "DROPPED", "DROPPED"
    events.to_csv(folder / "FILE.csv", index=False)
    users = [(f"USER{user}", f"CITY{user % 2}") for user in [*range(40), 0]]
    pd.DataFrame(users, columns=["user_id", "city"]).to_csv(folder / "users.csv", index=False)
    settings = {"epochs": 1, "max_history": 4, "embedding_dim": 4, "head_units": "4"}
    settings |= {"user_id": True, "context_features": "device", "event_features": "page"}
    return ki.training.train(
        folder / "FILE.csv",
        "pooling",
        folder / "run",
        users=folder / "users.csv",
        settings=settings,
    )


def marks_in(version):
    """The files that hold each mark."""
    files = {file.name: file.read_bytes() for file in version.rglob("*") if file.is_file()}
    marks = [*USED, "DROPPED", "FILE.csv", "FOLDER", "keras-interest-", sys.prefix, ki.__path__[0]]
    found = {mark: [n for n, data in files.items() if mark.encode() in data] for mark in marks}
    return {mark: names for mark, names in found.items() if names}


def test_a_runs_export_holds_counts_and_vocabularies(run, tmp_path):
    assert "DROPPED" in str(run.info["log"])
    mask = os.umask(0o022)
    try:
        version = ki.serving.export(run, tmp_path / "shop")
    finally:
        os.umask(mask)
    assert marks_in(version) == {mark: ["saved_model.pb"] for mark in USED}
    assert ki.serving.read_card(version)["data"] == {
        "kind": "events",
        "events": 319,
        "users": 40,
        "items": run.info["log"]["items"],
        "dropped": {"unreadable time": 1},
    }
    # The server runs under another account.
    for path in (version.parent, version, *version.rglob("*"), tmp_path / "models.config"):
        assert path.stat().st_mode & 0o777 == (0o755 if path.is_dir() else 0o644), path


@pytest.mark.parametrize(("tower", "marks"), [("user", USED), ("item", ())])
def test_user_ids_are_only_in_a_graph_that_looks_them_up(run, tmp_path, tower, marks):
    model = ki.models.STAMP(run.data.schema, embedding_dim=4, user_id=True)
    version = ki.serving.export(model, tmp_path / "shop", tower=tower)
    assert marks_in(version) == {mark: ["saved_model.pb"] for mark in marks}
