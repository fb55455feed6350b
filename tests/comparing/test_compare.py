import json
import shutil

import numpy as np
import pytest

import keras_interest as ki
from keras_interest.cli.arguments import parse_models
from keras_interest.cli.commands import app
from keras_interest.reports.comparison_table import comparison_table
from keras_interest.runs.lock import holding
from tests.helpers import Page

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("in_process", "untraced")]

METRIC = "all_items_ndcg@10"
QUICK = {
    "epochs": 1,
    "max_history": 4,
    "embedding_dim": 8,
    "head_units": "4",
    "learning_rate": 0.03,
    "catch_up": False,
    "signals": "none",
}


def test_from_the_command_to_the_table_the_json_and_the_page(shop, tmp_path, capsys):
    log, out = shutil.copy(shop[0], tmp_path / "<b>&$x$.csv"), tmp_path / "out"

    def command(*flags):
        settings = [f"--set={name}={value}" for name, value in QUICK.items()]
        paths = [str(log), f"--items={shop[1]}", f"--out={out}"]
        app(["compare", *paths, *settings, *flags], standalone_mode=False)
        return capsys.readouterr()

    command("--models=stamp", "--seeds=1")
    printed, progress = command("--models=stamp,afm learning_rate=1e30", "--seeds=2", "--json")
    assert ("stamp, seed 0" in progress, "stamp, seed 1" in progress) == (False, True)
    report = json.loads(printed)
    assert report == json.loads((out / "comparison.json").read_text())
    rows = {row["name"]: row for row in report["models"]}
    assert "The loss became" in rows.pop("afm learning_rate=1e30")["error"]
    assert list(rows) == sorted(rows, key=lambda name: -rows[name]["validation"][METRIC])

    runs = {n: [ki.training.Run(out / r["folder"]) for r in row["runs"]] for n, row in rows.items()}
    terms = [(r.settings["seed"], r.settings["negatives"]) for r in runs["pooling"] + runs["stamp"]]
    assert terms == [(0, None), (1, None)] * 2
    stamp, pooling, popularity = (rows[name] for name in ("stamp", "pooling", "popularity"))
    by_seed = [run.metrics["test"]["all_items"]["ndcg@10"] for run in runs["stamp"]]
    assert stamp["test"][METRIC] == pytest.approx(np.mean(by_seed))
    assert stamp["spread"] == pytest.approx(abs(by_seed[0] - by_seed[1]) / 2**0.5)
    assert popularity["test"]["gauc"] == runs["stamp"][0].metrics["test"]["popularity"]["gauc"]
    for row in (stamp, popularity):
        gain, relaimpr = row["gain"], (row["test"]["gauc"] - 0.5) / (pooling["test"]["gauc"] - 0.5)
        expected = row["test"][METRIC] - pooling["test"][METRIC]
        assert gain["low"] < gain["mean"] == pytest.approx(expected, abs=1e-6)
        assert (row["relaimpr"], gain["high"] > expected) == (pytest.approx(relaimpr - 1), True)
    weights = runs["stamp"][0].model.trainable_weights
    assert stamp["parameters"] == sum(np.prod(weight.shape) for weight in weights)
    assert min(stamp["latency_ms"], stamp["training_seconds"]) > 0
    reverse = ki.comparing.Comparison(out).difference("pooling", "stamp")
    assert reverse.low == pytest.approx(-stamp["gain"]["high"])

    page = Page(out / "comparison.html")
    assert "<b>&$x$.csv" in page.text
    assert "afm learning_rate=1e30 failed" in page.text
    assert (len(page.pictures), "b" in page.tags) == (3, False)
    printed, progress = command("--models=stamp", "--seeds=2")
    assert f"{stamp['test'][METRIC]:.4f} ± " in printed
    assert "Epoch" not in progress

    with pytest.raises(ki.InputError, match=r"other values of: epochs\."):
        command("--models=stamp", "--epochs=2")
    saved = out / stamp["runs"][0]["folder"] / "settings.json"
    saved.write_text(json.dumps(json.loads(saved.read_text()) | {"unknown_rate": 0.5}))
    with pytest.raises(ki.InputError, match=r"other values of: unknown_rate\."):
        command("--models=stamp")
    with holding(out), pytest.raises(ki.InputError, match="Another command"):
        command("--models=stamp")


def test_negatives_are_shared_where_every_model_can_share_them(shop, tmp_path):
    options = {"seeds": 1, "baseline": "popularity", "all_items": True}
    options["settings"] = QUICK | {"catch_up": True, "signals": "auto"}
    report = ki.comparing.compare(shop[0], ["stamp"], tmp_path, **options).report
    (row,) = (row for row in report["models"] if row["runs"])
    run = ki.training.Run(tmp_path / row["runs"][0]["folder"])
    assert run.settings["negatives"] is None
    expected = ki.training.evaluate(run.model, run.data, all_items=True)["all_items"]
    assert row["all_items"]["hr@10"] == pytest.approx(expected["hr@10"])
    assert row["without_signals"] == pytest.approx(expected["bare"]["ndcg@10"])
    assert "hr@10, all items" in comparison_table(report).headers

    for other in ("afm shortlist=0", "stamp loss=pairwise"):
        with pytest.raises(ki.InputError, match="whether every model can share"):
            ki.comparing.compare(shop[0], ["stamp", other], tmp_path, **options)
    (tmp_path / "notes.txt").write_text("mine")
    ki.comparing.compare(shop[0], ["afm"], tmp_path, overwrite=True, **options)
    assert [path.name for path in tmp_path.glob("runs/*/")] == ["afm"]
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("models", "settings", "message"),
    [
        (["dinn"], {}, "no model 'dinn'"),
        (["din test_fraction=0.2"], {}, "may differ"),
        (["din seed=4"], {}, "may differ"),
        (["din embedding_dim=wide"], {}, "can't be 'wide'"),
        (["din"], {"epoch": 1}, "Did you mean epochs"),
        (["stamp shared_negatives=9", "afm shortlist=0"], {}, "would have no effect"),
        (["dsin"], {"time_column": ""}, "no time column"),
    ],
)
def test_mistakes_are_found_before_any_training(models, settings, message, shop, tmp_path):
    with pytest.raises(ki.InputError, match=message):
        ki.comparing.compare(shop[0], models, tmp_path / "out", settings=settings)
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_files_is_left_alone(shop, tmp_path, write):
    notes = write("{}", "plan.json")
    with pytest.raises(ki.InputError, match="other files"):
        ki.comparing.compare(shop[0], ["pooling"], tmp_path, overwrite=True)
    assert list(tmp_path.iterdir()) == [notes]


def test_a_settings_commas_dont_part_models():
    assert parse_models("din head_units=8,4, bst,") == ["din head_units=8,4", "bst"]
