import json
import os
import re
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import keras_interest as ki

pytestmark = pytest.mark.once

SCRIPT = Path(sysconfig.get_path("scripts")) / "keras-interest"
QUICK = ["--epochs", "1", "--set", "embedding_dim=8", "--set", "head_units=8,4"]


def script(*arguments, **environment):
    command = [SCRIPT, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["inspect", "LOG"]])
def test_help_and_inspect_dont_import_keras(arguments, shop):
    arguments = [shop[0] if word == "LOG" else word for word in arguments]
    imports = script(*arguments, PYTHONPROFILEIMPORTTIME="1").stderr.split()
    assert "typer" in imports
    assert "keras" not in imports


def test_inspect(cli, shop):
    status, out, _ = cli("inspect", shop[0], "--items", shop[1], "--json", "--set", "epochs=2")
    summary = json.loads(out)
    assert (status, summary["users"]) == (0, 150)
    assert summary["events"] == len(shop[0].read_text().splitlines()) - 1
    assert summary["item_columns"]["title"] == "free text"
    assert "timestamp  time" in cli("inspect", shop[0])[1]


def test_from_impressions_to_a_served_model(cli, shop, tmp_path, write):
    frame = pd.read_csv(shop[0]).assign(device=lambda f: np.where(f.index % 2, "app", "web"))
    skipped = frame.assign(item_id=np.roll(frame["item_id"], 500), clicked="no")
    events = write(pd.concat([frame.assign(clicked="yes"), skipped]).to_csv(index=False))
    title = "[bold]Tea[/bold] :smile: \x1b[2J"
    items = write(pd.read_csv(shop[1]).assign(title=title).to_csv(index=False), "items.csv")
    users = write("user_id,tier\nu0001,gold\nu0002,basic\nnewcomer,gold\n", "users.csv")
    config = write('{"context_features": ["device"], "position": "time", "epochs": 9}', "c.json")
    run = tmp_path / "run"

    files = [events, "--items", items, "--users", users, "--config", config]
    status, out, err = cli("train", *files, "--model", "din", "--out", run, *QUICK)
    assert status == 0, err
    assert "within each impression" in out
    assert "Epoch 1" in err
    assert "Epoch 2" not in err

    report = json.loads(cli("evaluate", run, "--json", "--all-items", "--samples", "50")[1])
    assert {"auc", "gauc", "hr@10", "ndcg@10", "mrr", "log_loss"} <= report["protocols"].keys()
    assert 0 <= report["all_items"]["hr@10"] <= 1

    assert "Give the history's times" in cli("recommend", run, "--history", "p0001")[2]
    request = ["--history", "p0001,gone", "--times", "1767225600000,2026-01-01T01:00", "-k", "3"]
    request += ["--user", "newcomer", "--feature", "device=app"]
    _, out, err = cli("recommend", run, *request)
    assert "[bold]Tea[/bold] :smile: \\x1b[2J" in out
    assert "doesn't know the items gone" in err
    found = json.loads(cli("recommend", run, *request, "--json")[1])

    request = [word for word in request if word not in ("-k", "3")]
    plot = ["--candidate", found[0]["item"], "--plot", tmp_path / "map.png"]
    status, out, _ = cli("explain", run, *request, *plot)
    assert f"{found[0]['score']:.4f}" in out
    assert "p0001: [bold]Tea[/bold] :smile: \\x1b[2J" in out
    assert "relative (softmax)" in out
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")

    newer = pd.read_csv(shop[1]).head(2).assign(item_id=["fresh", "fresher"])
    options = ["--items", write(newer.to_csv(index=False), "new.csv"), "--quantize", "float16"]
    status, out, err = cli("export", run, tmp_path / "saved_models" / "shop", *options)
    assert "has 2 new items" in err
    assert re.search(r"auc on [\d,]+ validation samples: 0\.\d+ before", err)
    assert ki.serving.read_card(out.strip())["metrics"]["test"]["samples"] > 50
    assert (status, out) == (0, f"{tmp_path / 'saved_models' / 'shop' / '1'}\n")
    client = ki.serving.Client(out.strip())
    fields = {"history_time": [1767225600, 1767229200], "time": 1767229200}
    fields |= {"tier": "gold", "device": "app", "history_clicked": [None, None]}
    served = dict(client.recommend(["p0001", "gone"], 1000, **fields))
    assert {"fresh", "fresher"} < served.keys()
    for item in found:
        assert served[item["item"]] == pytest.approx(item["score"], abs=1e-3)


@pytest.mark.usefixtures("untraced")
def test_runs_from_two_backends_make_an_ensemble(cli, small_shop, tmp_path):
    first, second, both = (tmp_path / name for name in ("first", "second", "both"))
    train = ["train", small_shop[0], "--items", small_shop[1], *QUICK, "--set", "max_history=4"]
    train += ["--set=shortlist=0", "--set=catch_up=false", "--set=group_by_length=false"]
    script(*train, "--model", "pooling", "--out", first, "--backend", "jax")
    assert ki.training.Run(first).info["backend"] == "jax"
    assert "category is its feature category" in cli(*train, "--model", "sim", "--out", second)[2]

    status, out, _ = cli("ensemble", first, second, "--out", both)
    assert status == 0
    assert "ndcg@10, tail" in out
    explained = cli("explain", first, "--history", "a", "--candidate", "b", "--json")[1]
    assert json.loads(explained)["is_attention"] is False
    assert [m["model"] for m in ki.training.Run(both).info["members"]] == ["pooling", "sim"]


def test_demo(cli, tmp_path):
    """CI has run the demo already, from a fresh install, and has kept its folder and its output."""
    if folder := os.environ.get("KERAS_INTEREST_DEMO"):
        out = Path(f"{folder}.txt").read_text()
    else:
        status, out, _ = cli("demo", "--out", folder := tmp_path)
        assert status == 0
    test = ki.training.Run(Path(folder, "run")).metrics["test"]
    assert test["ndcg@10"] > 3 * test["popularity"]["ndcg@10"]
    assert out.split("The SavedModel recommends:")[1].split("A visitor")[0].count("coffee") >= 4
    assert "isn't empty" in cli("demo", "--out", folder)[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("inspect absent.csv", "absent.csv: There is no such file"),
        ("inspect LOG --set colour=red", "no setting 'colour'"),
        ("inspect LOG --set colour", "KEY=VALUE"),
        ("inspect LOG --config absent.json", "absent.json: No such file"),
        ("inspect LOG --config LOG", "isn't JSON"),
        ("train LOG --model din --out run --backend theano", "no backend 'theano'"),
        ("train LOG --model din --out run --epochs 0", "epochs can't be 0"),
        ("train LOG --model din --out LOG/run", "events.csv"),
        ("evaluate nowhere", "not a run folder"),
        ("recommend nowhere --history a --times soon", "'soon' can't be read"),
        ("export nowhere saved_models/x", "not a run folder"),
    ],
)
def test_mistakes_get_a_message(cli, shop, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, err = cli(*(word.replace("LOG", str(shop[0])) for word in arguments.split()))
    assert (status, out) == (1, "")
    assert message in err.splitlines()[-1]
    assert list(tmp_path.iterdir()) == []
