"""Bulk jobs and filters give what the run's export gives."""

import csv
import json
import re

import duckdb
import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.cli.commands import app
from keras_interest.recommending import bulk
from tests.helpers import assert_close

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("untraced", "undrawn")]

ITEMS = ["007", "=1+1", "-5", '新 "品", 2', *(f"p{n}" for n in range(16))]
TABLE = pd.DataFrame({"item": ITEMS, "size": ["1", "2"] * 10, "tags": ["a|b", "b", "c", ""] * 5})
RANDOM = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "user": RANDOM.choice(["0042", "@home", *"abcdefghijklmnopqrstuvwx"], 200),
        "item": RANDOM.choice(ITEMS, 200),
        "time": 1_700_000_000 + 5000 * np.arange(200),
        "clicked": RANDOM.integers(2, size=200),
        "device": RANDOM.choice(["app", "web"], 200),
    }
)
USERS = pd.DataFrame({"user": [*sorted(set(LOG["user"])), "absent"], "plan": ["x", "y", "z"] * 9})
FILTERS = [
    ({}, ITEMS),
    ({"exclude": ["007", "unknown", "p3"]}, set(ITEMS) - {"007", "p3"}),
    ({"among": ["p1", "p2", "-5", "unknown"], "exclude": ["p2"]}, ["p1", "-5"]),
    ({"among": []}, []),
    ({"where": {"size": 2.0}}, ITEMS[1::2]),
    ({"where": {"tags": ["a", "c"], "size": "1"}}, ITEMS[::2]),
    ({"where": {"tags": "b", "size": "2"}}, ITEMS[1::4]),
]


@pytest.fixture(scope="module", params=["pooling", "stamp"])
def run(request, tmp_path_factory):
    settings = {"epochs": 1, "max_history": 3, "embedding_dim": 4, "head_units": "4"}
    settings |= {"position": "time", "user_id": True, "context_features": "device"}
    settings |= {"exclude_seen": True, "initial_stddev": 0.3}
    settings |= {"label_column": ""} if request.param == "stamp" else {}
    out = tmp_path_factory.mktemp("run")
    return ki.training.train(LOG, request.param, out, items=TABLE, users=USERS, settings=settings)


@pytest.fixture(scope="module")
def client(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository") / "shop"
    return ki.serving.Client(ki.serving.export(run, folder, batching=run.info["model"] == "stamp"))


def request_of(run, user, before=np.inf):
    rows = LOG[(LOG["user"] == user) & (LOG["time"] < before)]
    plan = dict(USERS.to_numpy()).get(user)
    request = {"history": list(rows["item"]), "history_time": list(rows["time"]), "plan": plan}
    if run.data.schema.has_labels:
        request["history_clicked"] = list(rows["clicked"])
    return request | {"user": user, "time": max(rows["time"], default=0)}


def read(path):
    return duckdb.read_parquet(str(path)).df()


def test_all_users_get_what_the_export_recommends(run, client, tmp_path):
    found = read(
        ki.training.recommend_all(run, tmp_path / "a.parquet", k=4, features={"device": "web"})
    )
    assert list(found.columns) == ["user", "item", "rank", "score"]
    assert list(dict.fromkeys(found["user"])) == list(USERS["user"])
    for user, rows in found.groupby("user"):
        items, scores = zip(
            *client.recommend(k=4, device="web", **request_of(run, user)), strict=True
        )
        assert (tuple(rows["item"]), list(rows["rank"])) == (items, [1, 2, 3, 4])
        assert_close(rows["score"].to_numpy(), np.array(scores), 1e-4)


def test_filters_apply_before_the_best_are_taken(run, client):
    request = request_of(run, "0042")
    everything = [item for item, _ in client.recommend(k=20, **request)]
    for filters, allowed in FILTERS:
        expected = [item for item in everything if item in allowed][:3]
        assert [item for item, _ in client.recommend(k=3, **request, **filters)] == expected
        assert [r.item for r in ki.training.recommend(run, user="0042", k=3, **filters)] == expected
    rows = [request | {"k": 20} | filters for filters, _ in FILTERS]
    for reply, (_, allowed) in zip(client.call(rows, "recommend_filtered"), FILTERS, strict=True):
        assert list(reply["items"]) == [item for item in everything if item in allowed]
    for ask in (client.recommend, lambda *a, **k: ki.training.recommend(run, *a, **k)):
        with pytest.raises(ki.InputError, match="size, tags"):
            ask([], where={"colour": "red"})
        with pytest.raises(ki.InputError, match="list"):
            ask([], exclude="p1")


@pytest.mark.parametrize("timed", [True, False])
def test_predict_scores_each_row_as_the_export_does(run, client, tmp_path, timed):
    others = pd.DataFrame({"user": ["stranger", "absent", "a"], "item": ["p1", "unknown", ""]})
    rows = pd.concat([LOG[::-9], others.assign(time=1_800_000_000, clicked=0, device="tv")])
    rows = rows.assign(score="theirs,\r\nof two lines").drop(columns=[] if timed else "time")
    found = read(ki.training.predict(run, rows, tmp_path / "scores.parquet"))
    assert list(found.columns) == [*rows.columns[:-1], "input_score", "score"]
    assert list(found["user"]) == list(rows["user"])
    assert np.isnan(found["score"].iloc[-1])
    for row, score in zip(rows[:-1].to_dict("records"), found["score"], strict=False):
        request = request_of(run, row["user"], row.get("time", np.inf))
        request |= {name: row[name] for name in ("time", "device") if name in row}
        assert client.score(candidates=[row["item"]], **request) == pytest.approx(score, abs=1e-4)
    with pytest.raises(ki.InputError, match="lacks 'device'"):
        ki.training.predict(run, rows.drop(columns="device"), tmp_path / "other.csv")


def test_embeddings_and_similar_items(run, client, tmp_path, capsys):
    app(
        ["embeddings", str(run.folder), f"--out={tmp_path / 'items.parquet'}"],
        standalone_mode=False,
    )
    vectors = dict(read(tmp_path / "items.parquet").to_numpy())
    assert vectors.keys() == set(ITEMS)
    cosines = {item: v @ vectors["007"] / np.linalg.norm(v) for item, v in vectors.items()}
    del cosines["007"]
    app(["similar", str(run.folder), "007", "-k3", "--json"], standalone_mode=False)
    found = [each["item"] for each in json.loads(capsys.readouterr().out)]
    assert found == sorted(cosines, key=cosines.get, reverse=True)[:3]
    with pytest.raises(ki.InputError, match="doesn't know the item '7'"):
        ki.training.similar(run, "7")
    if run.info["model"] == "pooling":
        with pytest.raises(ki.InputError, match="no towers"):
            ki.training.write_embeddings(run, tmp_path / "users.parquet", tower="user")
        return
    users = read(ki.training.write_embeddings(run, tmp_path / "users.parquet", tower="user"))
    products = dict(users.to_numpy())["a"] @ np.stack(list(vectors.values())).T
    assert_close(products, client.score(candidates=list(vectors), **request_of(run, "a")), 1e-4)


def test_csv_is_refused_before_the_work_if_a_cell_would_be_a_formula(run, tmp_path, monkeypatch):
    for worker in ("lists_for", "scores_for", "_item_vectors", "_user_vectors"):
        monkeypatch.setattr(bulk, worker, None)
    out, rows = tmp_path / "out.csv", LOG[:1].assign(user="a", item="p1")
    for job, cell in [
        (lambda: ki.training.recommend_all(run, out), "=1+1"),
        (lambda: ki.training.recommend_all(run, out, among=["p1"]), "@home"),
        (lambda: ki.training.write_embeddings(run, out), "=1+1"),
        (lambda: ki.training.write_embeddings(run, out, tower="user"), "@home"),
        (lambda: ki.training.predict(run, rows.assign(item="-dQw4"), out), "-dQw4"),
        (lambda: ki.training.predict(run, rows.assign(note="+A1"), out), "+A1"),
        (lambda: ki.training.predict(run, rows.assign(**{"=B2": 1}), out), "=B2"),
    ]:
        with pytest.raises(ki.InputError, match=f"'{re.escape(cell)}' as a formula.*Parquet"):
            job()
    assert not list(tmp_path.iterdir())


def test_csv_keeps_ids_as_they_are_and_no_file_is_lost(tmp_path, write):
    log, settings = LOG.replace({"@home": "home", "=1+1": "sum"}), {"epochs": 1, "embedding_dim": 4}
    run = ki.training.train(log, "pooling", tmp_path / "run", settings=settings)
    as_csv = pd.read_csv(ki.training.write_embeddings(run, tmp_path / "v.csv"), dtype={"item": str})
    as_parquet = read(ki.training.write_embeddings(run, tmp_path / "v.parquet"))
    assert list(as_csv.pop("item")) == list(as_parquet["item"])
    assert_close(as_csv.to_numpy(), np.stack(as_parquet["vector"]), 1e-6)
    out, among = tmp_path / "top.csv", write("\ufeff-5\r\n" + ITEMS[3], "ids.txt")
    command = ["recommend", str(run.folder), "--all-users", "--among=007", f"--among-file={among}"]
    app([*command, f"--out={out}"], standalone_mode=False)
    with out.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    assert header == ["user", "item", "rank", "score"]
    assert {row[1] for row in rows} == {"007", "-5", ITEMS[3]}
    assert {"0042", "home"} <= {row[0] for row in rows}
    assert out.stat().st_mode & 0o077 == 0

    before = out.read_bytes()
    for job, message in [
        (lambda: ki.training.recommend_all(run, out), "overwrite=True"),
        (lambda: ki.training.predict(run, out, out, overwrite=True), "is an input"),
        (lambda: ki.training.write_embeddings(run, run.folder / "data" / "x.csv"), "lies in one"),
        (lambda: ki.training.write_embeddings(run, tmp_path / "x.xlsx"), r"\.csv or \.parquet"),
    ]:
        with pytest.raises(ki.InputError, match=message):
            job()
    assert out.read_bytes() == before
    assert read(ki.training.recommend_all(run, tmp_path / "none.parquet", among=[])).shape == (0, 4)
