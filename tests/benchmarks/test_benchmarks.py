"""The benchmarks run, at the smallest sizes. What they measure isn't judged here."""

import importlib
import sys
from unittest import mock

import pandas as pd
import pytest

import keras_interest as ki
from tests.helpers import ROOT

pytestmark = pytest.mark.once

RUNNER = """
import itertools, sys, harness
name, turns = sys.argv[1:]
assert name.isalpha(), "no letter"
for number in itertools.count():
    with open(turns, "a") as file:
        file.write(name)
    harness.end_round(number)
"""


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")


@pytest.fixture
def last_row(monkeypatch, capsys):
    """Run a benchmark in this process, which has imported Keras, and give its table's last row."""

    def last_row(name, flags):
        script = importlib.import_module(name)
        monkeypatch.setattr(script, "in_new_process", lambda f, *given: f(*given), raising=False)
        script.main(flags.split())
        return capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")

    return last_row


def test_model_speed_is_measured_without_peers(last_row, monkeypatch):
    # Counting FLOPs would take another process, on PyTorch.
    monkeypatch.setattr("model_speed.only_result", lambda *_: 1e6)
    monkeypatch.setattr("model_speed.peak_flops", lambda: 1e9)
    flags = "--models din --parts scoring --rounds 2 --default-only"
    name, milliseconds, *_ = last_row("model_speed", flags)
    assert name == "din"
    assert float(milliseconds.split()[0]) > 0


def test_each_fast_path_can_be_switched_off(monkeypatch):
    """It patches private names, and a patch fails if its name is gone."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks" / "runners")
    from fast_paths import CASES
    from run_ours import switch_off

    try:
        for job in CASES.values():
            switch_off(job.without)
    finally:
        mock.patch.stopall()


def test_a_text_encoder_is_measured_with_gradient_checkpointing(last_row):
    row = last_row("text_encoder", "--kinds window-remat --tokens 8 --dim 8 --blocks 1 --steps 1")
    assert (row[0], len(row)) == ("window-remat", 3)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_input_pipeline_starts_to_train_on_its_generated_log(tmp_path, capsys):
    """It patches private modules."""
    from input_pipeline import DAYS, count, generate, start

    generate(tmp_path / "log.csv", 20_000, 0, DAYS)
    start(tmp_path)
    count(tmp_path)
    rows = [line.split("|") for line in capsys.readouterr().out.splitlines() if "|" in line]
    assert [float(row[3]) > 0 for row in rows] == [True] * 3
    assert not (tmp_path / "stopped" / "run.json").exists()


def test_runners_take_turns_and_one_that_fails_sits_out(write, tmp_path, capsys):
    from runners.interleaving import Runner, interleave

    script, turns = write(RUNNER, "runner.py"), tmp_path / "turns"
    path = {"PYTHONPATH": str(ROOT / "benchmarks" / "runners")}
    three = [Runner(name, sys.executable, script, [name, turns], path) for name in "a?b"]
    first, failed, last = interleave(three, rounds=2, timeout=60)
    assert turns.read_text() == "ababab"
    assert (first["seconds"], failed, last["seconds"]) == ([1, 2], None, [1, 2])
    assert capsys.readouterr().err == "?: AssertionError: no letter\n"


def test_lightgbms_counts_are_of_earlier_seconds(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", mock.Mock())
    script = importlib.import_module("ctr_lightgbm")
    same = dict.fromkeys([*script.CATEGORIES, "video_duration", "server_height", "day"], 0)
    same |= dict.fromkeys(["video_id", "author_id", "user_id"], 1) | {"tag": "a"}
    outcomes = dict.fromkeys(script.OUTCOMES, (1, 1, 0, 0))
    rows = pd.DataFrame({"time_ms": [0, 5000, 5400, 9000], **same, **outcomes})
    table = script.counts(rows, script.USERS + script.ITEMS)
    assert table["user_id_tab_shown"].tolist() == [0, 1, 1, 3]
    assert table["video_id_is_click"].tolist() == [2.5 / 5, 3.5 / 6, 3.5 / 6, 4.5 / 8]


@pytest.mark.usefixtures("untraced")
def test_served_quality_is_what_training_reports(small_shop, tmp_path):
    from served_quality import hits

    settings = {"epochs": 1, "embedding_dim": 8, "split": "leave-one-out", "shortlist": 20}
    run = ki.training.train(small_shop[0], "pooling", tmp_path / "run", settings=settings)
    with ki.serving.Client(ki.serving.export(run, tmp_path / "shop")) as client:
        found = hits(run, client)
    assert found.any(axis=1).mean() == pytest.approx(run.metrics["test"]["all_items"]["hr@10"])
    assert found.any()


@pytest.mark.parametrize("name", ["din", "dien", "dsin", "bst", "dcgn", "sim"])
def test_each_structured_log_is_read_and_each_ablation_builds(name, monkeypatch):
    monkeypatch.setattr("structured_logs.USERS", 60)
    from structures import ABLATIONS, split_for

    data, (_, stand_ins, settings) = split_for(name), ABLATIONS[name]
    whole = ki.models.MODELS[name](data.schema)
    with mock.patch.dict(vars(ki.layers), stand_ins):
        ablated = ki.models.MODELS[name](data.schema, **settings)
    assert len(data.rows(0)) > 100
    assert [type(x) for x in ablated.layers] != [type(x) for x in whole.layers] or name == "dsin"
