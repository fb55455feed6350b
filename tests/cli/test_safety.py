"""A run's files can't run code, users' text stays text, and nothing uses the network."""

import hashlib
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from tests.helpers import run_python

pytestmark = pytest.mark.once

QUICK = {"epochs": 1, "max_history": 4, "embedding_dim": 8, "head_units": "4"}
ODD = "a'b\"c; DROP TABLE t; -- <b>$(x) {{1}} %s"
OFFLINE = """
import sys

calls = []
network = {"socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"}

def refuse(event, arguments):
    if event in network:
        calls.append((event, arguments))
        raise OSError("no network")

sys.addaudithook(refuse)
import keras_interest as ki
import keras_interest.comparing, keras_interest.tuning

events, items, name = sys.argv[1:]
settings = {"epochs": 1, "max_history": 4, "embedding_dim": 8, "context_features": [name]}
settings |= {"shortlist": 0, "catch_up": False}
run = ki.training.train(events, "pooling", name, items=items, settings=settings)
client = ki.serving.Client(ki.serving.export(run, f"saved_models/{name}"))
print(client.recommend([], k=1)[0][0])
assert not calls, calls
"""


@pytest.fixture(scope="module")
def trained(small_shop, tmp_path_factory, untraced, undrawn):
    out = tmp_path_factory.mktemp("run")
    return ki.training.train(small_shop[0], "pooling", out, settings=QUICK)


def with_digest_of(name, folder):
    """The run, with its record of a changed file brought up to date."""
    info = json.loads((folder / "run.json").read_bytes())
    info["sha256"][name] = hashlib.sha256((folder / name).read_bytes()).hexdigest()
    (folder / "run.json").write_text(json.dumps(info))
    return ki.training.Run(folder)


def test_a_pickle_in_a_run_isnt_loaded(trained, tmp_path):
    class Marks:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    folder = shutil.copytree(trained.folder, tmp_path / "run")
    np.save(folder / "data" / "items.npy", np.array([Marks()]), allow_pickle=True)
    with pytest.raises(ki.InputError, match="damaged"):
        _ = with_digest_of("data/items.npy", folder).data
    assert not (tmp_path / "ran").exists()


def test_a_lambda_in_a_run_isnt_loaded(trained, tmp_path):
    folder = shutil.copytree(trained.folder, tmp_path / "run")
    keras.Sequential([keras.Input((1,)), keras.layers.Lambda(lambda x: x)]).save(
        folder / "model.keras"
    )
    with pytest.raises(ki.InputError, match="Lambda"):
        _ = with_digest_of("model.keras", folder).model


def test_odd_names_go_from_a_log_to_a_request_without_the_network(small_shop, tmp_path):
    events, items = (pd.read_csv(file) for file in small_shop)
    files = tmp_path / f"{ODD}.csv", tmp_path / f"{ODD} items.csv"
    for table, file in zip((events, items), files, strict=True):
        columns = {
            "item_id": ODD + table["item_id"],
            ODD: [f"{ODD}{row % 10}" for row in table.index],
        }
        table.assign(**columns).to_csv(file, index=False)
    assert run_python("-c", OFFLINE, *files, ODD, cwd=tmp_path).startswith(f"{ODD}p0")
    assert (tmp_path / "saved_models" / ODD / "1" / "saved_model.pb").is_file()
