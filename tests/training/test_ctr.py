"""A CTR model from the log to the export, and from one day to the next."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import keras_interest as ki
from keras_interest.cli.commands import app
from keras_interest.models.parts.calibration import calibration_of
from keras_interest.models.transforms.freezing import frozen
from keras_interest.schema.inputs import WHOLE_HISTORY
from tests.helpers import SMALL, Page, assert_close, impressions, to_numpy

pytestmark = pytest.mark.once

LOG = impressions(400)
EARLY, LATE = LOG[:1400], LOG[1400:]
SETTINGS = SMALL | {"epochs": 1, "max_history": 4, "batch_size": 512, "label_column": "click,buy"}
SETTINGS |= {"candidate_features": "discount", "context_features": "device"}
SETTINGS |= {"position_column": "slot", "task_head": "esmm", "cross_layers": 1, "cross_rank": 4}


def test_the_export_recovers_the_true_probabilities(tmp_path):
    """Poor items are mostly shown first, a discount draws clicks, and most skips were dropped."""
    rng, requests, quality = np.random.default_rng(0), 24_000, np.linspace(-3, -1, 8)
    items = np.argsort(rng.random((requests, 8)))[:, :4]
    items = np.take_along_axis(
        items, np.argsort(quality[items] + rng.normal(0, 0.7, items.shape)), 1
    )
    discounts = rng.choice([0, 0.25], items.shape)
    clicks = rng.random(items.shape) < expit(quality[items] + 4 * discounts - 0.5 * np.arange(4))
    request = np.arange(items.size) // 4
    log = pd.DataFrame({"user": request // 2, "time": 1_700_000_000 + 60 * request})
    log = log.assign(item=items.ravel(), discount=discounts.ravel(), click=clicks.ravel())
    log = log.assign(slot=log.index % 4)[log["click"] | (rng.random(len(log)) < 0.2)]
    settings = {"candidate_features": "discount", "position_column": "slot", "negatives_kept": 0.2}
    settings |= {"embedding_dim": 16, "head_units": "32", "max_history": 4}
    run = ki.training.train(log, "pooling", tmp_path / "run", settings=settings)

    client = ki.serving.Client(ki.serving.export(run, tmp_path / "export"))
    assert client.inputs().keys() == {"history", "candidates", "candidate_discount"}
    for histories, discount in itertools.product([[[]], np.arange(8)[:, None]], [0, 0.25]):
        found = [client.score(h, range(8), candidate_discount=[discount] * 8) for h in histories]
        ratios = np.mean(found, axis=0) / expit(quality + 4 * discount)
        assert np.abs(ratios - 1).max() < 0.25
        assert ratios.mean() == pytest.approx(1, abs=0.1)
    assert run.metrics["history"]["objective"] == "log_loss"
    assert run.metrics["test"]["predicted_over_observed"] == pytest.approx(1, abs=0.08)


@pytest.fixture(scope="module")
def run(tmp_path_factory, untraced):
    return ki.training.train(EARLY, "din", tmp_path_factory.mktemp("run"), settings=SETTINGS)


@pytest.fixture(scope="module")
def version(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository") / "shop"
    return ki.serving.export(run, folder, batching=True, blend={"click": 1, "buy": 5})


def request_of(rows):
    """The first of these slates, with the history that the run has."""
    slate, first = rows[:4], rows.iloc[0]
    earlier = EARLY[EARLY["user_id"] == first["user_id"]]
    request = {"history": earlier["item_id"], "candidates": slate["item_id"]}
    request |= {f"history_{name}": earlier[name] for name in ("click", "buy")}
    return request | {"candidate_discount": slate["discount"], "device": first["device"]}


@pytest.mark.parametrize("way", ["rest", "grpc"])
def test_predict_gives_each_of_the_exports_outputs(run, version, tmp_path, way):
    from tests.serving.model_server import serving

    with serving(version.parent.parent, True) as addresses:
        (reply,) = ki.serving.Client(addresses[way], "shop", timeout=60).call([request_of(LATE)])
    assert reply.keys() == {"scores", "click", "buy", "buy_given_click", "blend"}
    assert np.array_equal(reply["scores"], reply["click"])
    assert_close(reply["buy"], reply["click"] * reply["buy_given_click"])
    assert_close(reply["blend"], reply["click"] + 5 * reply["buy"])

    # Rows may be slates, too.
    slates = LATE.groupby(["time", "user_id", "device"], as_index=False).agg(list)
    rows, out = {"rest": LATE, "grpc": slates}[way], tmp_path / "scores.csv"
    scored = pd.read_csv(ki.training.predict(run, rows, out, blend={"click": 1, "buy": 5}))[:4]
    for name, scores in reply.items():
        assert_close(
            scored["score" if name == "scores" else f"score_{name}"].to_numpy(), scores, 1e-4
        )


def test_recommend_and_explain_agree_with_the_export(run, version, capsys):
    client, request = ki.serving.Client(version), request_of(LATE)
    scores = client.score(**request)
    user, discounts = str(LATE["user_id"].iloc[0]), list(request.pop("candidate_discount"))
    candidates, features = list(request.pop("candidates")), {"device": request["device"]}
    given = features | {"candidate_discount": discounts}
    assert_close(
        ki.training.explain(run, candidates, user=user, features=given).scores, scores, 1e-4
    )

    flags = f"--user {user} --feature device={request['device']} --blend click=1,buy=5 -k 3 --json"
    app(["recommend", str(run.folder), *flags.split()], standalone_mode=False)
    found = [(each["item"], each["score"]) for each in json.loads(capsys.readouterr().out)]
    assert found == [(i, pytest.approx(s, 1e-4)) for i, s in client.recommend(k=3, **request)]
    assert all(finding.passed for finding in ki.serving.check(version))


def test_what_a_request_lacks_is_named(run, tmp_path):
    with pytest.raises(ki.InputError, match="lacks 'discount'"):
        ki.training.predict(run, LATE.drop(columns="discount"), tmp_path / "scores.csv")
    with pytest.raises(ki.InputError, match="needs the feature candidate_discount"):
        ki.training.explain(run, ["1"], ["2"])
    with pytest.raises(ki.InputError, match=r"names 'like'.*click, buy"):
        ki.training.recommend(run, ["2"], blend={"like": 1})


def test_catching_up_and_continuing_keep_the_calibration(run, tmp_path):
    later = ki.training.continue_run(run, pd.concat([EARLY[-80:], LATE]), tmp_path / "next")
    lines = [
        [to_numpy(w).tolist() for w in calibration_of(model).non_trainable_weights]
        for model in (run.measured_model, run.model, later.model)
    ]
    assert lines[0] == lines[1] == lines[2] != [[1, 1], [0, 0]]
    assert later.metrics["test"]["labels"]["buy"]["positives"] == LATE["buy"].sum()
    assert len(later.latest_data.timeline.history_rows) == len(LOG)
    assert (later.folder / "reliability.png").is_file()
    assert ki.training.evaluate_on(run, LATE)["auc"] == later.metrics["test"]["auc"]
    with pytest.raises(ki.InputError, match="a down-sampled log can't"):
        ki.training.evaluate_on(run, LATE, settings={"negatives_kept": 0.5})


@pytest.mark.usefixtures("untraced")
def test_ready_made_histories_are_predicted_from_and_continued(tmp_path):
    log = LOG.assign(history=[f"{n // 4 % 30}^{50 + n // 40}" for n in range(len(LOG))])
    settings = SMALL | {"epochs": 1, "batch_size": 999, "label_column": "click"}
    run = ki.training.train(log[:1400], "bst", tmp_path / "run", settings=settings)
    scored = pd.read_csv(ki.training.predict(run, log[1400:], tmp_path / "scores.csv"))
    histories, candidates = scored["history"].str.split("^").tolist(), scored[["item_id"]]
    inputs = ki.encode_request(
        run.latest_data.schema, {"history": histories, "candidates": candidates}
    )
    logits = run.model({name: inputs[name] for name in run.model.input})
    assert_close(scored[["score"]].to_numpy(), expit(to_numpy(logits)), 1e-4)

    later = ki.training.continue_run(run, log[1200:], tmp_path / "next")
    assert later.metrics["test"]["samples"] == 200
    assert later.metrics["test"]["auc"] == pytest.approx(
        ki.metrics.auc(LATE["click"], scored["score"])
    )
    thinned = ki.training.evaluate_on(run, log[1400:], settings={"negatives_kept": 0.5})
    weights = 2 - LATE["click"].to_numpy()
    ratio = weights @ scored["score"] / LATE["click"].sum()
    assert thinned["predicted_over_observed"] == pytest.approx(ratio, 1e-4)
    user = str(log["user_id"].iloc[-1])
    assert ki.training.explain(later, ["1"], user=user).events == log["history"].iloc[-1].split("^")
    with pytest.raises(ki.InputError, match="only 200 events that"):
        ki.training.continue_run(later, log[1400:], tmp_path / "again")


@pytest.mark.usefixtures("untraced")
def test_an_ensemble_and_a_student_have_every_label(run, tmp_path):
    settings = SETTINGS | {"teacher": str(run.folder), "adversarial_epsilon": 0.1}
    student = ki.training.train(EARLY, "stamp", tmp_path / "student", settings=settings)
    both = ki.training.ensemble([run, student], tmp_path / "both")
    losses = [each.metrics["test"]["log_loss"] for each in (run, student, both)]
    assert losses[2] <= np.mean(losses[:2])
    assert both.metrics["test"]["labels"].keys() == {"click", "buy", "buy_given_click"}
    with pytest.raises(ki.InputError, match="A teacher needs the same labels"):
        ki.training.train(EARLY, "stamp", tmp_path / "x", settings=settings | {"task_head": "ple"})


@pytest.mark.usefixtures("in_process", "untraced")
def test_compare_gives_intervals_of_each_label(tmp_path):
    settings = SETTINGS | {"objective": "auc", "catch_up": False}
    models = ["pooling task_head=mmoe label_weights=buy:2"]
    found = ki.comparing.compare(EARLY, models, tmp_path, settings=settings, seeds=1)
    rows = {row["name"]: row for row in found.report["models"]}
    assert {"constant rate", "item rate", "user rate"} < rows.keys()
    for metric, second in itertools.product(
        ["auc", "buy/auc", "log_loss"], ["pooling", "item rate"]
    ):
        gain = found.difference(models[0], second, metric)
        assert gain.mean == pytest.approx(
            rows[models[0]]["test"][metric] - rows[second]["test"][metric]
        )
        assert gain.low < gain.mean < gain.high
    ndcgs = [rows[name]["test"]["ndcg@10"] for name in ("pooling", "popularity")]
    gain = found.difference("pooling", "popularity", "ndcg@10")
    assert gain.mean == pytest.approx(ndcgs[0] - ndcgs[1], abs=1e-6)
    assert rows["popularity"]["test"]["auc"] is not None
    assert "buy gain" in Page(tmp_path / "comparison.html").text


@pytest.mark.usefixtures("in_process", "untraced")
def test_a_search_over_heads_ends_calibrated(tmp_path):
    settings = {name: value for name, value in SETTINGS.items() if name != "task_head"}
    space = {"task_head": ["shared", "ple"]}
    run = ki.tuning.tune(
        EARLY, "pooling", tmp_path, settings=settings, space=space, default_space=False
    )
    validation = run.metrics["validation"]
    ends = sorted([1, validation["chance"]["predicted_over_observed"]])
    assert ends[0] - 1e-4 < validation["predicted_over_observed"] < ends[1] + 1e-4


def test_the_signals_read_only_the_clicks_of_a_history(run, rng):
    model = ki.training.Run(run.folder).model
    model.mixer.network[0].assign(rng.normal(size=model.mixer.network[0].shape))
    request = request_of(LATE) | {"history": LATE["item_id"][:3], "history_buy": [0, 0, 0]}
    for clicks in ([1, 0, 1], [0, 0, 0]):
        given = {name: [values] for name, values in (request | {"history_click": clicks}).items()}
        inputs = ki.encode_request(ki.models.schema_of(model), given)
        inputs = {name: inputs[name] for name in model.input}
        expected = model(inputs | {WHOLE_HISTORY: inputs["history"] * clicks})
        for form in (model, frozen(model)):
            assert_close(form(inputs), expected, 1e-4)
