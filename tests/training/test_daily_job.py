"""A broken day is neither learned nor shipped, and late data is learned."""

import runpy
import shutil

import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.cli.commands import app
from keras_interest.data.timeline_recoding import recoded
from keras_interest.evaluation import gating
from keras_interest.evaluation.backtesting import backtest
from keras_interest.models.parts.calibration import calibration_of
from keras_interest.serving import promoting
from keras_interest.training import continuing, final_fit
from tests.helpers import ROOT

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("untraced", "undrawn")]

START, DAY, ROWS = 1_704_067_200, 86_400, 1500
QUICK = {"epochs": 2, "max_history": 4, "embedding_dim": 8, "head_units": "8", "shortlist": 0}
QUICK |= {"learning_rate": 0.03, "head_activation": "relu", "group_by_length": False}
DEVICE = {"context_features": ["device"]}
LABELS = {"label_column": "click,buy", "context_features": "device"}


def day(number, clicks=1.0, buys=1.0, rows=ROWS):
    """Day 0 is 1 January 2024. Even items are clicked four times as often as odd ones."""
    random = np.random.default_rng(number)
    items = random.integers(20, size=rows)
    clicked = random.random(rows) < clicks * np.where(items % 2, 0.12, 0.48)
    return pd.DataFrame(
        {
            "user": random.integers(400, size=rows),
            "item": items,
            "time": START + number * DAY + np.arange(rows) * (DAY // rows),
            "device": random.choice(["tv", "phone", f"model {number}"], rows),
            "click": 1 * clicked,
            "buy": 1 * (clicked & (random.random(rows) < 0.3 * buys)),
        }
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "first"
    return ki.training.train(pd.concat([day(0), day(1)]), "pooling", out, settings=QUICK | LABELS)


@pytest.fixture(scope="module")
def second(run):
    return ki.training.continue_run(run, day(2), run.folder.with_name("second"))


class Passed(Exception):
    """Carries the events that a continued run was about to learn."""


@pytest.fixture
def to_learn(monkeypatch, tmp_path):
    """Continue a run up to its first step, and return the labels that it would learn."""

    def stop(model, data, *_, **__):
        raise Passed(data.timeline.outcomes(data.rows(0)))

    def go_on(run, *days, **settings):
        with monkeypatch.context() as patch:
            patch.setattr(final_fit, "fit_model", stop)
            patch.setattr(continuing, "evaluate", lambda *_: {})
            with pytest.raises(Passed) as stopped:
                ki.training.continue_run(run, pd.concat(days), tmp_path / "a", settings=settings)
        return stopped.value.args[0]

    return go_on


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (day(2, clicks=0.5), "the rate of 'click' is 0.1"),
        (day(2, clicks=0), "the rate of 'click' is 0,"),
        (day(2).assign(click=1), "the rate of 'click' is 1,"),
        (day(2, buys=0), "the rate of 'buy' is 0,"),
        (day(2).eval("user = user * (index % 10 > 2)"), "the user '0' has 45. of the 1,500"),
        (day(2).eval("user = user * (index % 4 > 0) + index % 3"), "the user '.' and 2 more have"),
        # Each item gets the same share of the clicks, which a shuffle would give only roughly.
        (day(2).assign(item=day(2).groupby("click").cumcount() % 20), "the model's AUC is 0.[45]"),
        (day(2).assign(item="sku-" + day(2)["item"].astype(str)), "the model's AUC is 0.[45]"),
    ],
)
def test_a_broken_day_is_named_and_can_be_left_out_or_accepted(
    run, broken, message, tmp_path, to_learn
):
    with pytest.raises(ki.InputError, match=f"^On 2024-01-03 .UTC., {message}") as refusal:
        ki.training.continue_run(run, pd.concat([broken, day(3)]), tmp_path / "next")
    assert "skip_days=2024-01-03. If they are right, give accept_days=2024-01-03." in str(
        refusal.value
    )
    assert not list(tmp_path.iterdir())
    assert len(to_learn(run, broken, day(3), skip_days="2024-01-03")) == ROWS
    assert len(to_learn(run, broken, day(3), accept_days="2024-01-03")) > 1.9 * ROWS


@pytest.mark.parametrize(
    "ordinary", [day(2, 0.8, rows=500), day(2, 1.4, 2.0, rows=5000), day(2, rows=30)]
)
def test_a_weekend_or_a_sale_passes(run, ordinary, to_learn):
    assert to_learn(run, ordinary).sum() == ordinary[["click", "buy"]].sum().sum()


def test_late_labels_are_learned_at_their_days_rate(second, to_learn, tmp_path):
    final = day(2)
    late = (final.click == 1) & (final.buy == 0) & (final.index % 5 == 0)
    final.loc[late, "buy"] = 1
    for given in (final, final[late]):
        clicks, buys = to_learn(second, given).T
        assert (clicks.max(), buys.sum()) == (-1, late.sum())
        assert buys.mean() == pytest.approx(final.buy.mean(), rel=0.15)
    corrected = ki.training.continue_run(second, final[late], tmp_path / "corrected")
    assert len(to_learn(corrected, day(2), day(3))) == ROWS  # The first file undoes nothing.
    with pytest.raises(ki.PromotionError, match="no metrics of its own"):
        gating.check_run(corrected, None, None, None)
    with pytest.raises(ki.InputError, match=r"On 2024-01-03 .UTC., the rate of 'click'"):
        to_learn(second, final.assign(click=final.click * (final.index % 2), buy=0), day(3))


def test_a_label_that_hasnt_arrived_is_learned_once_it_has(run, tmp_path, to_learn, caplog):
    assert (to_learn(run, day(2, buys=0))[:, 1] == -1).all()
    assert "On 2024-01-03 (UTC), buy had far fewer positives" in caplog.text
    early = ki.training.continue_run(run, day(2, buys=0), tmp_path / "early")
    labels = to_learn(early, day(2).query("buy == 1"))
    assert (len(labels), labels.max(axis=0).tolist()) == (ROWS, [-1, 1])
    assert labels[:, 1].sum() == day(2).buy.sum()
    final = ki.training.continue_run(early, day(2), tmp_path / "final")
    assert (final.metrics["catch_up"]["awaited"], final.info["log"]["events"]) == ({}, 3 * ROWS)


def test_rows_from_a_wrong_clock_block_no_later_day(run, tmp_path):
    ahead = day(8, rows=50).assign(user=999)
    first = ki.training.continue_run(run, pd.concat([day(2), ahead]), tmp_path / "a")
    assert ki.training.evaluate_on(first, day(3))["samples"] == ROWS
    later = ki.training.continue_run(first, day(3), tmp_path / "b")
    assert later.info["log"]["dropped"] == {"wrong clock": 50}
    assert later.latest_data.timeline.seconds.max() < START + 4 * DAY


@pytest.fixture
def exported(monkeypatch):
    """The runs that `promote` passes on to `export`."""
    runs = []
    monkeypatch.setattr(promoting, "export", lambda run, *_, **__: runs.append(run))
    return runs


@pytest.mark.parametrize(
    ("later", "reason"),
    [
        (day(3, clicks=0.5), r"isn't calibrated.* predicts [12]\.\d\d times"),
        (day(3).assign(item=day(9)["item"]), "doesn't beat a constant rate"),
        (day(3, rows=30), "too few to judge"),
        (day(3, buys=3), r"isn't calibrated.* positives of buy"),
    ],
)
def test_a_run_that_fails_a_baseline_isnt_exported(second, later, reason, tmp_path, exported):
    with pytest.raises(ki.PromotionError, match=reason):
        ki.serving.promote(second, tmp_path / "shop", on=later)
    ki.serving.promote(second, tmp_path / "shop", on=day(3, buys=0.1))
    ki.serving.promote(second, tmp_path / "shop")
    assert exported == [second, second]


def test_a_run_that_is_worse_than_the_live_one_isnt_exported(run, second):
    gating.check_run(second, run, day(3), None)
    blunt = ki.training.Run(second.folder)
    calibration, mixer = calibration_of(blunt.model), blunt.model.mixer
    mixer.set_weights(ki.models.Mixer.from_config(mixer.get_config()).get_weights())
    calibration.slope.assign(calibration.slope * [0.3, 1])
    calibration.offset.assign(calibration.offset * [0.3, 1] + [-0.6, 0])
    gating.check_run(blunt, None, day(3), None)
    with pytest.raises(ki.PromotionError, match=r"worse than the live run.* from \+0\.\d+ to \+"):
        gating.check_run(blunt, run, day(3), None)


def test_the_live_run_gets_the_same_histories_whatever_its_vocabularies(run, second):
    other = ki.data.split(ki.data.read_events(day(7), label_column="click,buy", **DEVICE)).schema
    events = backtest(second, day(3), None)
    ours, rows = events.timeline, events.data.rows(2)
    for schema in (run.latest_data.schema, other):
        theirs = recoded(ours, events.schema, schema)
        first, again = ours.inputs(events.schema, rows, 4), theirs.inputs(schema, rows, 4)
        assert schema.items.decode(again["history"].flat) == events.schema.items.decode(
            first["history"].flat
        )
        devices = events.schema.context_features[0].vocabulary.decode(first["device"])
        assert schema.context_features[0].vocabulary.decode(again["device"]) == [
            name * (name != "model 3") for name in devices
        ]


def test_a_next_item_run_must_beat_popularity_and_the_live_run(tmp_path):
    def walks(number, step=1):
        """Each user goes from an item to the next one."""
        rows = np.arange(600)
        items = (np.random.default_rng(number).integers(40, size=100)[rows // 6] + step * rows) % 40
        times = START + number * DAY + 100 * rows
        return pd.DataFrame({"user": 100 * number + rows // 6, "item": items, "time": times})

    settings = {"epochs": 6, "max_history": 1, "embedding_dim": 16, "learning_rate": 0.05}
    good = ki.training.train(walks(0), "stamp", tmp_path / "good", settings=settings)
    gating.check_run(good, good, walks(1), None)
    with pytest.raises(ki.PromotionError, match="doesn't beat popularity"):
        gating.check_run(good, None, walks(1, 17).query("index % 6 < 3"), None)
    with pytest.raises(ki.InputError, match=r"On 2024-01-02 .UTC., the model's AUC is"):
        ki.training.continue_run(good, walks(1, 17), tmp_path / "next")
    blunt = ki.training.Run(good.folder)
    table = blunt.model.get_layer("items").ids.table.embeddings
    table.assign(table.numpy() * (np.arange(table.shape[0]) % 3 > 0)[:, None])
    with pytest.raises(ki.PromotionError, match=r"worse than the live run. Its NDCG@10"):
        gating.check_run(blunt, good, walks(1), None)


def test_the_example_and_the_command(run, second, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run.folder, "runs/first")
    (tmp_path / "days").mkdir()
    main = runpy.run_path(str(ROOT / "examples" / "daily_job.py"))["main"]
    app(["promote", "runs/first", "saved_models/daily"], standalone_mode=False)

    def job(events):
        events.to_csv("days/2.csv", index=False)
        day(3).to_csv("later.csv", index=False)
        status = main(["runs/first", "--name=day2", "--events=days", "--later=later.csv"])
        return status, ki.serving.read_card("saved_models/daily")["run"]["name"]

    assert job(day(2, clicks=0.5)) == (1, "first")
    assert job(day(2)) == job(day(2)) == (0, "day2")
    shutil.move("runs/day2", "elsewhere")
    with pytest.raises(ki.PromotionError, match="run, day2, isn't beside this one"):
        ki.serving.promote(run, "saved_models/daily", on="later.csv")
    shutil.move("elsewhere", "runs/day2")
    main(["runs/first", "--roll-back"])
    assert ki.serving.live_run("saved_models/daily", near=second).folder == run.folder
    assert len(list((tmp_path / "saved_models" / "daily").iterdir())) == 3
