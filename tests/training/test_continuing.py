"""Catching up, going on from a run, and measuring one on later events."""

import json
import shutil

import keras
import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.cli.commands import app
from keras_interest.runs.job import TrainingJob
from keras_interest.training import continuing, final_fit
from tests.helpers import assert_close

pytestmark = pytest.mark.usefixtures("untraced", "undrawn")

START, DAY, EACH_DAY = 1_704_067_200, 86_400, 400
QUICK = {"epochs": 3, "max_history": 4, "embedding_dim": 8, "head_units": "8", "user_id": True}
QUICK |= {"learning_rate": 0.05, "head_activation": "relu", "group_by_length": False}
QUICK |= {"context_features": "device", "validation_from": "2024-01-03", "test_from": "2024-01-04"}


def day(number):
    """Four new items come each day. Even ones are clicked, which only their ids can tell."""
    random = np.random.default_rng(number)
    items = random.integers(8, size=EACH_DAY) + 4 * number
    return pd.DataFrame(
        {
            "user": [f"u{n}" for n in random.integers(40, size=EACH_DAY) + number],
            "item": [f"i{n}" for n in items],
            "time": START + number * DAY + 200 * np.arange(EACH_DAY),
            "clicked": (items % 2 == 0) ^ (random.random(EACH_DAY) < 0.05),
            "device": f"model {number // 2}",
        }
    )


def days(*numbers):
    return pd.concat(map(day, numbers))


def item_table(count, brand="acme"):
    return pd.DataFrame({"item": [f"i{n}" for n in range(count)], "brand": brand})


def train(out, **settings):
    # The table's last items get no events until after others that it lacks.
    items = pd.concat([item_table(8), item_table(99)[-2:]])
    return ki.training.train(
        days(0, 1, 2, 3), "pooling", out, items=items, settings=QUICK | settings
    )


def scores(run, *items, user="u5"):
    found = ki.training.recommend(run, user=user, among=items, k=99)
    return [{each.item: each.score for each in found}[item] for item in items]


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("runs") / "first", catch_up_epochs=2)


@pytest.fixture(scope="module")
def second(run):
    before = contents(run.folder)
    items = item_table(20, ["acme", "zenith"] * 10)[4:]
    settings = {"batch_size": 64}
    second = ki.training.continue_run(
        run, days(3, 4, 4), run.folder.with_name("second"), items=items, settings=settings
    )
    assert contents(run.folder) == before
    return second


@pytest.mark.every_case("jax")
def test_the_shipped_model_knows_the_items_that_the_measured_one_doesnt(run):
    assert "i16" not in ki.models.schema_of(run.measured_model).items
    clicked, skipped = np.reshape(scores(run, "i16", "i18", "i17", "i19"), (2, 2))
    assert clicked.min() > skipped.max() + 0.1
    test = run.metrics["test"]
    assert (test["unknown_item_share"], test["bare"]["auc"]) == (1, pytest.approx(0.5, abs=0.1))
    assert test["slices"]["new_items"]["samples"] > test["slices"]["new_users"]["samples"] > 0
    assert run.metrics["catch_up"]["samples"] == 2 * EACH_DAY


@pytest.mark.once
def test_items_without_events_still_share_the_unknown_id(run):
    schema = ki.models.schema_of(run.model)
    table = run.model.get_layer("items").ids.table.embeddings.numpy()
    assert schema.items.encode("i97") < schema.items.encode("i16")
    np.testing.assert_array_equal(table[schema.items.encode(["i97", "i98"])], table[[1, 1]])


@pytest.mark.once
def test_no_model_is_measured_on_what_it_learned(run, capsys):
    expected = pytest.approx(run.metrics["test"]["log_loss"], 1e-5)
    model = keras.saving.load_model(run.folder / "model.keras")
    assert ki.training.evaluate(model, run.data)["log_loss"] == expected
    app(["evaluate", str(run.folder), "--json"], standalone_mode=False)
    assert json.loads(capsys.readouterr().out)["log_loss"] == expected
    with pytest.raises(ki.InputError, match="has learned events that this split holds out"):
        ki.training.fit(model, run.data)
    model.weights[0].assign(2 * model.weights[0])
    with pytest.raises(ki.InputError, match="measured_model"):
        ki.training.evaluate(model, run.data)


@pytest.mark.once
def test_leave_one_out_doesnt_catch_up_and_its_held_out_events_are_learned_later(tmp_path):
    periods = dict.fromkeys(["validation_from", "test_from"])
    run = train(tmp_path / "run", split="leave-one-out", epochs=1, **periods)
    assert (run.caught_up, run.model) == (False, run.measured_model)
    held_out = len(run.data.validation.rows) + len(run.data.test.rows)
    continued = ki.training.continue_run(run, day(4), tmp_path / "next")
    assert continued.metrics["catch_up"]["samples"] == held_out + EACH_DAY


@pytest.mark.every_case("jax")
def test_a_continued_run_learns_the_new_day_and_keeps_the_old_ones(run, second):
    earlier, schema = (ki.models.schema_of(each.model) for each in (run, second))
    assert schema.items.values[: len(earlier.items)] == earlier.items.values
    assert schema.users.values[: len(earlier.users)] == earlier.users.values
    assert schema.context_features[0].vocabulary.values == ("model 0", "model 1", "model 2")
    brands = schema.item_table["brand"][schema.items.encode(["i1", "i5", "i22"]) - 2]
    assert schema.item_features[0].vocabulary.decode(brands) == ["acme", "zenith", ""]
    assert schema.item_counts.sum() == second.info["log"]["events"] == 5 * EACH_DAY
    clicked, skipped = np.reshape(scores(second, "i0", "i20", "i22", "i1", "i21", "i23"), (2, 3))
    assert clicked.min() > skipped.max()
    assert second.moments.steps == run.moments.steps + 2 * 7
    assert (second.settings["learning_rate"], second.settings["batch_size"]) == (0.05, 64)


@pytest.mark.once
def test_its_metrics_are_those_of_the_earlier_run_on_the_new_events(run, second):
    report, test = ki.training.evaluate_on(run, day(4)), second.metrics["test"]
    assert report.pop("left_out") == 0
    assert report == test == ki.training.evaluate(second.model, second.data)
    assert test["unknown_item_share"] == (day(4)["item"] >= "i20").mean()
    assert test["unknown_user_share"] == (day(4)["user"] == "u43").mean() > 0
    assert (
        ki.training.evaluate_on(second, day(5))["auc"]
        > ki.training.evaluate_on(run, day(5))["auc"] + 0.1
    )


@pytest.mark.parametrize("sparse_rows", [pytest.param(0, marks=pytest.mark.every_case("jax")), 24])
def test_training_goes_on_from_the_optimizers_state(run, sparse_rows, tmp_path, monkeypatch):
    """With 24, the item table passes the size for sparse updates as it grows."""
    found, fit = [], final_fit.fit_model

    def spied(model, *arguments, **options):
        callback = keras.callbacks.LambdaCallback(
            on_train_begin=lambda _: found.append(
                final_fit.without_hardware(model, None, plain, {})
            )
        )
        return fit(model, *arguments, callbacks=[callback], **options)

    monkeypatch.setattr(final_fit, "fit_model", spied)
    earlier = ki.training.Run(run.folder)
    earlier.settings["sparse_rows"] = sparse_rows
    plain = continuing.settings_for("pooling", {})
    later = ki.training.continue_run(earlier, day(4), tmp_path, settings={"learning_rate": 1e-9})
    (steps, velocities), before = found[0].moments, run.moments
    assert steps == before.steps > 0
    for new, old in zip(velocities, before.velocities, strict=True):
        assert_close(new[: len(old)], old)
    request = {"history": [["i3", "i22"]], "candidates": [["i2", "i21", "i97"]], "user": ["u43"]}
    inputs = (ki.encode_request(ki.models.schema_of(each.model), request) for each in (run, later))
    assert_close(
        *(
            r.model.ranker({n: x[n] for n in r.model.ranker.input})
            for r, x in zip((run, later), inputs, strict=True)
        )
    )


@pytest.mark.once
def test_later_events_that_would_flatter_the_run(run):
    with pytest.raises(ki.InputError, match="trained on 400 of these 800 events"):
        ki.training.evaluate_on(run, days(3, 4))
    with pytest.raises(ki.InputError, match="seen their future"):
        ki.training.evaluate_on(run, day(1).assign(time=day(1)["time"] + 7))
    stray = ki.training.evaluate_on(run, pd.concat([day(3)[-2:], day(4)]))
    named = ki.training.evaluate_on(run, days(3, 4), settings={"test_from": "2024-01-05T12:00"})
    assert (stray["left_out"], stray["samples"], named["samples"]) == (2, 400, 184)


@pytest.mark.once
@pytest.mark.parametrize(
    ("events", "options", "message"),
    [
        (day(1).assign(time=day(1)["time"] + 7), {}, "nothing to predict from 2024-01-04"),
        (day(3), {}, "only 400 events that .* has learned"),
        (
            day(4).rename(columns={"item": "sku", "device": "os"}),
            {},
            "'item', 'device'.*'sku', 'os'",
        ),
        (day(4), {"items": item_table(9).rename(columns={"brand": "make"})}, "'brand'.*'make'"),
        (day(4), {"users": pd.DataFrame({"user": ["u5"], "age": [3]})}, "without a table of users"),
        (day(4), {"settings": {"embedding_dim": 16}}, "embedding_dim is 8"),
        (day(4), {"settings": {"context_features": ""}}, "context_features is device"),
        (day(4), {"settings": {"label_column": ""}}, "can only rename"),
        (day(4), {"settings": {"refit": True}}, "doesn't apply"),
        (day(4), {"settings": {"learning_rate": 1e30}}, "loss became"),
    ],
)
def test_what_cant_be_continued_leaves_nothing(run, tmp_path, events, options, message):
    with pytest.raises(ki.InputError, match=message):
        ki.training.continue_run(run, events, tmp_path / "next", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.once
def test_the_earlier_run_is_never_the_output(run):
    for out in (run.folder, run.folder / "data" / "next"):
        with pytest.raises(ki.InputError, match="it stays"):
            ki.training.continue_run(run, day(4), out, overwrite=True)


@pytest.mark.once
def test_unfinished_work_gives_no_leave_to_replace_a_run(run, tmp_path):
    out = shutil.copytree(run.folder, tmp_path / "other")
    TrainingJob(out, overwrite=True).begin({"model": "din"})
    with pytest.raises(ki.InputError, match="overwrite=True"):
        ki.training.continue_run(run, day(4), out)


@pytest.mark.once
def test_the_first_files_habits_hold_and_newer_profiles_dont_reach_the_metrics(tmp_path):
    def written(rows):
        """From 30 January on, with the day first. The last file's dates fit either order."""
        times = pd.to_datetime(rows["time"] + 29 * DAY, unit="s").dt.strftime("%d/%m/%Y %H:%M:%S")
        return rows.assign(time=times, clicked=np.where(rows["clicked"], "buy", "view"))

    def users(plans):
        return pd.DataFrame({"user": [f"u{n}" for n in range(44)], "plan": plans * 22})

    settings = {"epochs": 1, "max_history": 4, "embedding_dim": 4, "initial_stddev": 0.3}
    settings |= {"type_column": "clicked", "target_events": "buy", "min_item_events": 2}
    log = written(days(0, 1, 2))
    log.iloc[5, [1, 3]] = "rare", "buy"
    run = ki.training.train(log, "afm", tmp_path / "a", users=users(["x", "y"]), settings=settings)
    later, given = written(day(3)).rename(columns={"clicked": "action"}), {"type_column": "action"}
    expected = ki.training.evaluate_on(run, later, settings=given)["log_loss"]
    assert "rare" not in run.latest_data.schema.items
    both = pd.concat([log.rename(columns={"clicked": "action"}), later])
    run = ki.training.continue_run(
        run, both, tmp_path / "b", users=users(["y", "z"]), settings=given
    )
    for report in (run.metrics["test"], ki.training.evaluate(run.measured_model, run.data)):
        assert report["log_loss"] == pytest.approx(expected, 1e-5)
    schema, timeline = run.latest_data.schema, run.latest_data.timeline
    assert run.metrics["catch_up"]["samples"] == (later["action"] == "buy").sum() + 1
    assert set(schema.user_features[0].vocabulary.decode(timeline.features["plan"])) == {"y", "z"}


@pytest.mark.once
def test_the_command_takes_renamed_columns_and_bounds_the_past(second, tmp_path, capsys):
    file, out = tmp_path / "day.csv", shutil.copytree(second.folder, tmp_path / "third")
    day(5).rename(columns={"item": "sku"}).assign(flag=[0, 1] * 200).to_csv(file, index=False)
    flags = ["--set=item_column=sku", "--set=keep_days=1", "--overwrite"]
    app(
        ["train", str(file), f"--from={second.folder}", f"--out={out}", *flags],
        standalone_mode=False,
    )
    printed = capsys.readouterr()
    assert "new columns, which are ignored: 'flag'" in printed.err
    assert f"The metrics are those of {second.folder} on the new events" in printed.out
    third = ki.training.Run(out)
    assert third.data.timeline.seconds.min() > START + 4 * DAY
    with pytest.raises(ki.InputError, match="only 400 events"):
        ki.training.continue_run(third, day(1).rename(columns={"item": "sku"}), tmp_path / "next")


@pytest.mark.once
def test_a_log_without_times_ships_a_model_that_knows_each_users_last_events(tmp_path):
    """Item i9 occurs only as the last event of a history, after i8."""
    events = [(f"u{u}", f"i{n}") for u in range(60) for n in (u % 4, 4 + u % 3, 7, 8, 9)]
    log = pd.DataFrame(events, columns=["user", "item"])
    settings = {"epochs": 1, "batch_size": 8, "learning_rate": 0.01, "signals": "none"}
    run = ki.training.train(log, "stamp", tmp_path, settings=settings)
    assert run.metrics["catch_up"]["samples"] == 120

    def best_after(model, history):
        unseen = [f"i{n}" for n in range(10) if f"i{n}" not in history]
        encode = ki.models.schema_of(model).items.encode
        given = {"history": encode(history)[None], "candidates": encode(unseen)[None]}
        return unseen[model.predict(given, verbose=0).argmax()]

    history = ["i0", "i4", "i7", "i8"]
    assert best_after(run.model, history) == "i9" != best_after(run.measured_model, history)


@pytest.mark.once
def test_a_log_without_times_cant_go_on(tmp_path):
    log, settings = (
        day(0).drop(columns="time"),
        {"epochs": 1, "embedding_dim": 4, "catch_up": False},
    )
    run = ki.training.train(log, "afm", tmp_path, settings=settings)
    assert not run.caught_up
    with pytest.raises(ki.InputError, match="had no times"):
        ki.training.evaluate_on(run, log)
