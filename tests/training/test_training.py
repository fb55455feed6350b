import dataclasses
import json
import shutil

import keras
import numpy as np
import pytest

import keras_interest as ki
from keras_interest.models.builders import known_settings
from keras_interest.settings.resolving import resolve
from keras_interest.training.callbacks.weights import EarlyStopping
from tests.helpers import SMALL, assert_close, skip_tracing, to_numpy, usually

QUICK = SMALL | {"max_history": 8, "epochs": 3, "learning_rate": 0.02, "batch_size": 128}
QUICK |= {"split": "leave-one-out"}
# A few steps, for tests in which nothing need be learned.
BRIEF = {"epochs": 1, "batch_size": 1024}


def train(shop, out, model="pooling", overwrite=False, **settings):
    return ki.training.train(
        shop[0], model, out, items=shop[1], settings=QUICK | settings, overwrite=overwrite
    )


@pytest.fixture(scope="module")
def run(shop, tmp_path_factory):
    return train(shop, tmp_path_factory.mktemp("runs") / "run", "din")


def test_a_run_beats_popularity_and_holds_all_it_needs(run):
    test = run.metrics["test"]
    assert test["ndcg@10"] > 1.5 * test["popularity"]["ndcg@10"]
    assert ki.training.evaluate(run.model, run.data)["ndcg@10"] == pytest.approx(test["ndcg@10"])
    assert (run.info["format_version"], run.info["model"]) == (3, "din")
    assert run.settings.keys() == known_settings(ki.models.DIN).keys()
    assert (run.folder / "learning_curve.png").read_bytes().startswith(b"\x89PNG")
    assert [path.name for path in run.folder.parent.iterdir()] == ["run"]


@pytest.mark.every_case("jax", "torch")
def test_saved_settings_and_seed_repeat_a_run(run, shop, tmp_path):
    again = train(shop, tmp_path / "again", "din", **run.settings)
    assert again.metrics["test"]["log_loss"] == pytest.approx(run.metrics["test"]["log_loss"], 1e-3)


@pytest.mark.once
def test_stops_early_and_keeps_the_best_validation_epoch(shop):
    data = ki.data.split(ki.data.read_events(shop[0]), max_history=4)
    model = ki.models.Pooling(data.schema, embedding_dim=32, head_units=(8,), embedding_dropout=0)
    history = ki.training.fit(
        model, data, epochs=40, learning_rate=0.05, objective="log_loss", min_gain=0
    )
    curve = [epoch["val_log_loss"] for epoch in history["epochs"]]
    assert len(curve) == history["best_epoch"] + 2 == np.argmin(curve) + 3
    assert ki.training.evaluate(model, data, "validation")["log_loss"] == pytest.approx(min(curve))
    assert model.optimizer.global_clipnorm == 5
    assert "test" not in vars(data)


@pytest.mark.once
def test_small_gains_end_training_but_the_best_epoch_is_kept(shop):
    data = ki.data.split(ki.data.read_events(shop[0]), max_history=4)
    model = ki.models.Pooling(data.schema, **SMALL)
    history = ki.training.fit(model, data, learning_rate=0.01, objective="auc", min_gain=0.9)
    assert (history["best_epoch"], len(history["epochs"])) == (3, 3)


@pytest.mark.once
@pytest.mark.parametrize(
    ("scores", "min_gain", "stops"),
    [
        ([0.0020, 0.0025, 0.0029], None, False),
        ([0.0020, 0.00201, 0.00202], None, True),
        ([0.0020, 0.0025, 0.0029], 0.001, True),
        ([0.7400, 0.7405, 0.7409], None, True),
        ([0.7400, 0.7405, 0.7411], None, False),
    ],
)
def test_by_default_a_small_metric_needs_a_small_gain(scores, min_gain, stops):
    stopping = EarlyStopping("val_metric", "max", min_gain, patience=2)
    stopping.scores = scores
    assert stopping.out_of_patience == stops


@pytest.mark.once
def test_a_dot_head_trains_on_shared_negatives_and_only_tables_decay(shop):
    def fit(weight_decay, **splitting):
        keras.utils.set_random_seed(0)
        data = ki.data.split(ki.data.read_events(shop[0]), max_history=4, **splitting)
        model = ki.models.Caser(data.schema, embedding_dim=16, temperature=0)
        options = {"learning_rate": 0.02, "shared_negatives": 60, "weight_decay": weight_decay}
        history = ki.training.fit(model, data, epochs=5, **options)
        return model, data, history["epochs"][0]["loss"]

    model, data, first_loss = fit(0.6)
    assert first_loss > np.log(16) + 0.5 > fit(0.0, negatives=15)[2]
    report = ki.training.evaluate(model, data, "validation", all_items=True)
    assert report["all_items"]["hr@10"] > 1.5 * report["all_items"]["popularity"]["hr@10"]

    before = [to_numpy(weight) for weight in model.trainable_weights]
    model.optimizer._apply_weight_decay(model.trainable_weights)
    for weight, old in zip(model.trainable_weights, before, strict=True):
        assert_close(weight, old * (1 - 0.6 * 0.02 * (weight.name == "embeddings")))


@pytest.mark.every_case("jax", "torch")
def test_averaging_changes_the_weights_that_are_kept_but_not_training(shop):
    def fit(average_weights):
        keras.utils.set_random_seed(0)
        data = ki.data.split(ki.data.read_events(shop[0]), max_history=4)
        # The two optimizers round differently, which could change a shortlist's draws.
        model = ki.models.Pooling(data.schema, **SMALL, shortlist=0)
        history = ki.training.fit(model, data, epochs=2, average_weights=average_weights)
        return [epoch["loss"] for epoch in history["epochs"]], model.get_weights()[0]

    (losses, weights), (plain_losses, plain_weights) = fit(True), fit(False)
    assert losses == pytest.approx(plain_losses, 1e-4)
    assert losses[1] < losses[0]
    assert not np.allclose(weights, plain_weights, atol=1e-4)


@pytest.mark.every_case("torch")
def test_a_fitted_model_predicts_and_still_saves_with_its_optimizer(small_shop, tmp_path):
    log = ki.data.read_events(small_shop[0])
    data = ki.data.split(log, max_history=4, refit=True, batch_size=1024, group_by_length=False)
    model, inputs = ki.models.STAMP(data.schema, **SMALL), data.test[0][0]
    ki.training.fit(model, data, epochs=1)
    scores = model.predict_on_batch(inputs)
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras").predict_on_batch(inputs), scores)


@pytest.mark.once
@pytest.mark.parametrize("loss", usually(["log", "pairwise"], "pairwise"))
def test_the_other_losses_learn(shop, tmp_path, loss):
    test = train(shop, tmp_path / "run", loss=loss, epochs=4).metrics["test"]
    assert test["gauc"] > test["popularity"]["gauc"] + 0.05


@pytest.mark.once
def test_an_ensemble_is_a_run_like_any_other(run, shop, tmp_path):
    techniques = {"inverse_frequency": 0.3, "negative_power": 0.3, "label_smoothing": 0.1}
    other = train(shop, tmp_path / "other", seed=1, **techniques)
    assert (other.data.settings.inverse_frequency, other.data.settings.negative_power) == (0.3, 0.3)
    both = ki.training.ensemble([run, other], tmp_path / "both")
    members = [member.metrics["test"]["log_loss"] for member in (run, other)]
    assert both.metrics["test"]["log_loss"] < np.mean(members)

    def scores(run):
        found = ki.training.recommend(run, user="u0007", k=1000)
        return np.array([item.score for item in sorted(found, key=lambda item: item.item)])

    np.testing.assert_allclose(scores(both), (scores(run) + scores(other)) / 2, atol=1e-4)
    assert [member["model"] for member in both.info["members"]] == ["din", "pooling"]


@pytest.mark.once
def test_runs_that_make_no_ensemble(run, tmp_path):
    copy = ki.training.Run(shutil.copytree(run.folder, tmp_path / "copy"))
    with pytest.raises(ki.InputError, match="one of the members"):
        ki.training.ensemble([run, copy], copy.folder, overwrite=True)
    reversed_parts = dataclasses.replace(run.data.timeline, parts=run.data.timeline.parts[::-1])
    copy.latest_data = dataclasses.replace(run.data, timeline=reversed_parts)
    with pytest.raises(ki.InputError, match="events or split differ"):
        ki.training.ensemble([run, copy], tmp_path / "both")


@pytest.mark.once
def test_refit_trains_on_validation_too(run, shop, tmp_path, monkeypatch):
    skip_tracing(monkeypatch)
    refit = train(shop, tmp_path / "refit", **BRIEF, refit=True)
    assert len(refit.data.train.rows) == len(run.data.train.rows) + len(run.data.validation.rows)
    assert refit.metrics["validation"]["samples"] == refit.metrics["test"]["samples"] == 150
    with pytest.raises(ki.InputError, match="refit"):
        ki.training.evaluate(refit.model, refit.data, "validation")


@pytest.mark.once
def test_a_run_is_replaced_only_on_request_and_only_by_a_finished_one(
    run, shop, tmp_path, monkeypatch
):
    skip_tracing(monkeypatch)
    folder = shutil.copytree(run.folder, tmp_path / "run")
    with pytest.raises(ki.InputError, match="overwrite=True"):
        train(shop, folder)
    with pytest.raises(ki.InputError, match="not a run folder"):
        train(shop, tmp_path, overwrite=True)
    with pytest.raises(ki.InputError, match=r"loss became nan.*learning_rate"):
        train(shop, folder, overwrite=True, **BRIEF, learning_rate=1e30)
    (folder / "notes.txt").touch()
    assert ki.training.Run(folder).info["model"] == "din"
    assert train(shop, folder, overwrite=True, **BRIEF).info["model"] == "pooling"
    assert (folder / "notes.txt").exists()


@pytest.mark.once
@pytest.mark.parametrize("name", ["run.json", "settings.json", "model.keras", "data/items.npy"])
def test_a_damaged_run(run, tmp_path, name):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    (folder / name).write_bytes((folder / name).read_bytes()[:40])
    with pytest.raises(ki.InputError, match="missing or damaged"):
        _ = ki.training.Run(folder).data


@pytest.mark.once
def test_one_changed_bit_is_noticed(run, tmp_path):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    *start, last = (folder / "data" / "seconds.npy").read_bytes()
    (folder / "data" / "seconds.npy").write_bytes(bytes([*start, last ^ 1]))
    with pytest.raises(ki.InputError, match=r"seconds\.npy has changed"):
        _ = ki.training.Run(folder).data


@pytest.mark.once
def test_a_run_from_a_newer_format(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(ki.InputError, match="Upgrade"):
        ki.training.Run(tmp_path)


def test_recommend_ranks_the_unseen_catalogue(run, shop):
    history = [line.split(",")[1] for line in shop[0].read_text().splitlines() if "u0007" in line]
    found = ki.training.recommend(run, history, k=1000)
    assert {item.item for item in found} == set(run.titles) - set(history)
    request = {"history": [history], "candidates": [[item.item for item in found]]}
    inputs = ki.encode_request(run.data.schema, request)
    scores = run.model.predict_on_batch({name: inputs[name] for name in run.model.input})[0]
    np.testing.assert_allclose([item.score for item in found], scores, atol=1e-4)
    assert (np.diff([item.score for item in found]) <= 0).all()
    assert [i.item for i in ki.training.recommend(run, user="u0007")] == [
        i.item for i in found[:10]
    ]
    assert len(ki.training.recommend(run, user="a stranger")) == 10


def test_explain_gives_the_scores_that_recommend_does(run):
    history = run.data.schema.items.values[:3]
    best = ki.training.recommend(run, history, k=2)
    found = ki.training.explain(run, [each.item for each in best], history)
    assert_close(found.scores, [each.score for each in best], 1e-4)
    assert_close(found.weights.sum(axis=1), np.ones(2))


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("head_units", "200, 80", (200, 80)),
        ("head_units", "64", (64,)),
        ("exclude_seen", "false", False),
        ("exclude_seen", "auto", None),
        ("learning_rate", "3e-4", 3e-4),
        ("item_column", "a,b", "a,b"),
        ("item_features", "brand", ["brand"]),
        ("item_features", "", []),
        ("feature_kinds", "a:b:numeric,c:vector", {"a:b": "numeric", "c": "vector"}),
    ],
)
def test_settings_are_parsed_by_their_types(name, text, value):
    assert resolve(known_settings(), {name: text})[name] == value


@pytest.mark.once
@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("dinn", {}, "no model 'dinn'.*pooling, din, dien"),
        ("din", {"max_histroy": 5}, "Did you mean max_history.*attention_units.*embedding_dim"),
        ("din", {"max_history": "0"}, "max_history can't be '0'.*greater than 0"),
        ("din", {"head_units": "8,x"}, "head_units can't be '8,x'.*integer.*200,80"),
        ("din", {"head_units": ""}, "head_units can't be"),
        ("din", {"learning_rate": "inf"}, "finite"),
        ("din", {"loss": "hinge"}, "'softmax', 'pairwise' or 'log'"),
    ],
)
def test_bad_settings_are_refused_before_the_log_is_read(tmp_path, model, settings, message):
    with pytest.raises(ki.InputError, match=message):
        ki.training.train("absent.csv", model, tmp_path / "run", settings=settings)
