"""A default run has signals and a mixer, and `refresh` keeps them fresh from log to server."""

import shutil
from unittest import mock

import keras
import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.evaluation.backtesting import backtest
from keras_interest.training import mixer_fitting, mixing
from tests.helpers import assert_close, assert_fit_to_serve

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("undrawn")]

NOON, HOUR = 1_767_225_600 + 36 * 3600, 3600
SETTINGS = {"epochs": 1, "embedding_dim": 8, "head_units": "4", "attention_units": "4"}
SETTINGS |= {"max_history": 1, "refresh_every": "1h", "shortlist": 40, "test_fraction": 0.15}


@pytest.fixture(scope="module")
def news(tmp_path_factory):
    return pd.read_csv(ki.data.write_news(tmp_path_factory.mktemp("news"), 14_000, days=2))


def hours(news, first, last):
    return news[news["timestamp"].between(NOON + first * HOUR, NOON + last * HOUR - 1)]


@pytest.fixture(scope="module")
def run(news, tmp_path_factory, undrawn):
    out = tmp_path_factory.mktemp("runs") / "noon"
    return ki.training.train(hours(news, -99, 0), "din", out, settings=SETTINGS)


@pytest.fixture(scope="module")
def one_oclock(news, run):
    """Refreshed with an hour in which many readers came for a story that is new."""
    scoop = pd.DataFrame({"session_id": [f"new{n}" for n in range(150)], "item_id": "scoop"})
    events = pd.concat([hours(news, 0, 1), scoop.assign(timestamp=NOON + 20 * scoop.index)])
    return ki.training.refresh(run, events, run.folder.with_name("one")), events


@pytest.fixture(scope="module")
def served(run, tmp_path_factory):
    return ki.serving.export(run, tmp_path_factory.mktemp("saved_models") / "news")


def top(run, history, **options):
    return [each.item for each in ki.training.recommend(run, history, **options)]


def test_the_default_beats_the_bare_model_and_counting(news, run):
    assert [signal.name for signal in run.model.signals] == ["trend", "age", "covisitation"]
    report = ki.training.evaluate_on(run, hours(news, 0, 12))
    found = report["all_items"]
    assert found["ndcg@10"] > 1.3 * found["bare"]["ndcg@10"]
    assert found["ndcg@10"] > found["bestsellers"]["ndcg@10"] > 2 * found["popularity"]["ndcg@10"]
    assert report["verdict"]["result"] != "loses to"

    stale = ki.training.evaluate_on(run, hours(news, 0, 12), settings={"refresh_every": "1d"})
    assert stale["faster_refresh"]["every"] == "1h"
    gain = found["ndcg@10"] - stale["all_items"]["ndcg@10"]
    assert stale["faster_refresh"]["mean"] == pytest.approx(gain, abs=0.01)


def test_without_signals_is_the_bare_model_of_the_report(news, run, tmp_path):
    settings = SETTINGS | {"signals": "none", "catch_up": False}
    bare = ki.training.train(hours(news, -99, 0), "din", tmp_path, settings=settings)
    assert (bare.model.signals, bare.model.mixer.network) == ([], [])
    ours, theirs = run.metrics["test"]["all_items"], bare.metrics["test"]["all_items"]
    assert theirs["ndcg@10"] == pytest.approx(ours["bare"]["ndcg@10"], abs=1e-6)
    assert theirs["bestsellers"] == ours["bestsellers"]
    assert bare.metrics["test"]["verdict"]["result"] == "loses to"


def test_served_lists_are_those_of_evaluate_through_a_refresh(news, run, served, tmp_path, replay):
    folder = shutil.copytree(served.parent, tmp_path / "news")
    refreshed = ki.training.refresh(run, hours(news, 0, 1), tmp_path / "one")
    with mock.patch("keras.export.ExportArchive", side_effect=AssertionError("traced again")):
        later = ki.serving.export(refreshed, folder)
    assert all(finding.passed for finding in ki.serving.check(later))
    assert_fit_to_serve(replay, later)

    data = backtest(run, hours(news, 0, 2), None).data
    results = ki.training.event_results(run.model, data, all_items=True)
    for hour, (source, version) in enumerate([(run, served), (refreshed, later)]):
        chosen, found = np.flatnonzero((results["time"] - NOON) // HOUR == hour), []
        with ki.serving.Client(version) as client:
            for user, item, time in zip(
                *(results[n][chosen] for n in ("user", "item", "time")), strict=True
            ):
                history = news["item_id"][(news["session_id"] == user) & (news["timestamp"] < time)]
                items = [item for item, _ in client.recommend(list(history), 10)]
                found.append(1 / np.log2(2 + items.index(item)) if item in items else 0)
        assert np.mean(found) > 0.1
        assert_close(np.array(found), results["ndcg@10"][chosen])
        assert items == top(source, list(history))


def test_an_item_first_seen_at_noon_leads_at_one_and_explain_says_why(run, one_oclock, served):
    (refreshed, _), (first, second) = one_oclock, top(run, [], k=2)
    assert top(refreshed, [])[0] == "scoop"
    assert top(refreshed, [first], among=["scoop", second]) == ["scoop", second]
    found = ki.training.explain(refreshed, ["scoop", second, "no such item"], [first])
    assert found.reasons[0] == ["trending"]
    assert f"often follows {first}" in found.reasons[1]
    assert found.reasons[2] == [f"attention to {first}"]

    request = {"history": [first], "candidates": [second, "no such item"]}
    with ki.serving.Client(served) as client:
        (reply,) = client.call([request], "explain")
    said = [
        f"{a} {b}".strip() for a, b in zip(reply["reasons"], reply["reason_items"], strict=True)
    ]
    assert said == [ki.training.explain(run, [second], [first]).reasons[0][0], "attention"]


def test_a_refresh_changes_no_weight_and_may_be_repeated(run, one_oclock, tmp_path):
    refreshed, events = one_oclock
    again = ki.training.refresh(refreshed, events, tmp_path / "again")
    assert again.kept.timeline.equals(refreshed.kept.timeline)
    for ours, theirs in zip(again.model.weights, refreshed.model.weights, strict=True):
        assert_close(ours, theirs, 0)
    for ours, theirs in zip(
        again.model.trainable_weights, run.model.trainable_weights, strict=True
    ):
        assert_close(ours, theirs, 0)
    assert again.metrics == run.metrics
    report = ki.training.evaluate(again.model, again.data, all_items=False)
    assert report["log_loss"] == pytest.approx(run.metrics["test"]["log_loss"])
    with pytest.raises(ki.InputError, match="A run is already here"):
        ki.training.refresh(refreshed, events, again.folder)
    with pytest.raises(ki.InputError, match="The earlier run is here"):
        ki.training.refresh(again, events, again.folder, overwrite=True)


def test_a_refresh_that_is_cut_short_leaves_no_run(run, one_oclock, tmp_path):
    with (
        mock.patch("keras_interest.runs.run.replace_own", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        ki.training.refresh(run, one_oclock[1], tmp_path / "one")
    with pytest.raises(ki.InputError, match="not a run folder"):
        ki.training.Run(tmp_path / "one")
    assert top(ki.training.refresh(run, one_oclock[1], tmp_path / "one"), [])[0] == "scoop"


@pytest.mark.usefixtures("untraced")
def test_the_next_training_learns_refreshed_events_and_is_measured_without_them(
    news, run, one_oclock, tmp_path
):
    refreshed, events = one_oclock
    day = pd.concat([events, hours(news, 1, 3)])
    sources = {
        "plain": (run, day),
        "whole": (refreshed, day),
        "rest": (refreshed, hours(news, 1, 3)),
    }
    runs = {n: ki.training.continue_run(*pair, tmp_path / n) for n, pair in sources.items()}
    for each in runs.values():
        schema = each.latest_data.schema
        assert schema.item_counts.sum() == len(hours(news, -99, 0)) + len(day)
        assert schema.item_counts[schema.items.values.index("scoop")] == 150
        assert not each.refreshed
    ours, theirs = (runs[name].metrics["test"]["all_items"] for name in ("whole", "plain"))
    assert ours["ndcg@10"] == pytest.approx(theirs["ndcg@10"], abs=1e-3)


@pytest.mark.usefixtures("untraced")
def test_a_delisted_item_stays_out_until_it_is_relisted(news, run, served, tmp_path, cli):
    best, folder = top(run, [], k=1)[0], shutil.copytree(served.parent, tmp_path / "news")
    hours(news, 0, 1).to_csv(tmp_path / "hour.csv", index=False)
    arguments = [run.folder, tmp_path / "hour.csv", "--out", tmp_path / "one", "--export", folder]
    status, out, _ = cli("refresh", *arguments, "--delist", f"{best},unheard of")
    assert (status, out.strip()) == (0, str(folder / "2"))
    with ki.serving.Client(folder) as client:
        assert client.recommend([], 5, among=[best, "unheard of"]) == []
        assert len(client.recommend([], 1000)) == ki.serving.read_card(folder)["items"] - 2
    delisted = ki.training.continue_run(
        ki.training.Run(tmp_path / "one"), hours(news, 1, 2), tmp_path / "two"
    )
    assert top(delisted, [], among=[best]) == []
    back = ki.training.refresh(delisted, hours(news, 1, 2), tmp_path / "three", relist=[best])
    assert top(back, [], among=[best, "unheard of"]) == [best]


def test_onnx_scores_with_the_signals(run, served, tmp_path):
    history = top(run, [], k=3)
    request = history, [*top(run, history), "no such item"]
    with ki.serving.Client(ki.serving.export(run, tmp_path / "news", format="onnx")) as onnx:
        assert_close(onnx.score(*request), ki.serving.Client(served).score(*request), 1e-4)


@pytest.mark.usefixtures("untraced")
def test_a_newer_table_gives_a_new_item_its_similar_ones(small_shop, tmp_path):
    events, items = map(pd.read_csv, small_shop)
    settings = {"epochs": 1, "embedding_dim": 4, "exclude_seen": False}
    run = ki.training.train(events, "stamp", tmp_path / "a", items=items, settings=settings)
    new = items[:1].assign(item_id="twin")
    refreshed = ki.training.refresh(run, events[-1:], tmp_path / "b", items=new)
    own, text = refreshed.model.signals[-2:]
    catalogue = refreshed.latest_data.schema.items
    assert (own.name, refreshed.titles["twin"]) == ("own", items["title"][0])
    assert catalogue.decode(np.array(text.top_k(catalogue.encode([["p0000"]]), 1))[0]) == ["twin"]


@pytest.mark.parametrize(
    ("signals", "message"),
    [("text", "needs an item table with titles"), ("trends", "signals can't be 'trends'")],
)
def test_a_signal_that_the_log_lacks_is_refused(news, signals, message, tmp_path):
    with pytest.raises(ki.InputError, match=message):
        ki.training.train(news, "din", tmp_path, settings={"signals": signals})


def test_a_fit_that_harms_unseen_users_is_dropped(run, monkeypatch):
    model = keras.saving.load_model(run.folder / "data" / "measured.keras")
    before = model.mixer.get_weights()
    monkeypatch.setattr(mixer_fitting, "_fitted", lambda start, *_: [-each for each in start])
    mixing.fit_mixer(model, run.data, 1)
    assert before[-2].any()
    assert all(map(np.array_equal, model.mixer.get_weights(), before))
