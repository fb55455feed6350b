"""A user's own builder gives a run that does all that a built-in model's does."""

import json
import subprocess
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.data.schema_growing import with_items
from keras_interest.models import builders
from keras_interest.models.transforms.catalogue import with_catalogue
from tests.helpers import COMMAND, assert_close, impressions, to_numpy
from tests.training import own_models

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("untraced", "undrawn")]

QUICK = {"epochs": 1, "max_history": 4, "batch_size": 512}
SCHEMA = ki.Schema(ki.Vocabulary("abc"))


@pytest.fixture(scope="module")
def run(small_shop, tmp_path_factory):
    settings = QUICK | {"units": 4, "shortlist": 30}
    return ki.training.train(
        small_shop[0], own_models.plain, tmp_path_factory.mktemp("run"), settings=settings
    )


@pytest.fixture
def later(small_shop):
    events = pd.read_csv(small_shop[0])[-40:].eval("timestamp = timestamp + 3_000_000")
    events.iloc[:5, 1] = [f"novelty {n}" for n in range(5)]
    return events


def test_it_recommends_and_exports_with_a_retriever_in_front(run, tmp_path):
    assert (run.info["model"], run.settings["units"]) == ("tests.training.own_models:plain", 4)
    assert run.model.ranker.get_layer("own-table").output_dim == 4
    assert {"ranker", "shortlist"} <= run.metrics["test"]["all_items"].keys()
    version = ki.serving.export(run, tmp_path / "own")
    assert ki.serving.read_card(version)["shortlist"] == 30
    ours = ki.training.recommend(run, ["p0001", "p0002"], k=5)
    items, scores = zip(*ki.serving.Client(version).recommend(["p0001", "p0002"], k=5), strict=True)
    assert list(items) == [each.item for each in ours]
    assert_close(scores, [each.score for each in ours], 1e-4)


def test_without_attention_it_explains_by_leaving_each_event_out(run):
    history, candidates = list(run.data.schema.items.values[:3]), run.data.schema.items.values[3:5]
    found = ki.training.explain(run, candidates, history)
    for place in range(3):
        without = ki.training.explain(run, candidates, history[:place] + history[place + 1 :])
        assert_close(found.weights[:, place], found.scores - without.scores, 1e-4)
    assert np.abs(found.weights).min() > 0
    assert "left out" in found.meaning


def test_it_continues_and_its_own_table_grows(run, later, tmp_path):
    run = ki.training.Run(run.folder)
    continued = ki.training.continue_run(run, later, tmp_path, settings={"learning_rate": 1e-9})
    old, new = (r.model.get_layer("own-table").get_weights()[0] for r in (run, continued))
    assert len(new) == len(old) + 5
    assert_close(new, np.vstack([old, old[[1] * 5]]), 1e-5)
    assert continued.info["model"] == run.info["model"]


def test_a_run_never_chooses_code_to_import(run, later, tmp_path, monkeypatch):
    monkeypatch.setattr(builders, "_given", {})
    with pytest.raises(ki.InputError, match="builder again: `model=`"):
        ki.training.continue_run(run, later, tmp_path)
    with pytest.raises(ki.InputError, match="makes another model"):
        ki.training.continue_run(run, later, tmp_path, model=own_models.din)

    monkeypatch.delitem(keras.saving.get_custom_objects(), "own_models>Product")
    with pytest.raises(ki.InputError, match=r"`import tests\.training\.own_models"):
        ki.training.Run(run.folder).model  # noqa: B018


def test_the_command_line_imports_what_the_user_names(run):
    command = [COMMAND, "--import", "own_models", "recommend", run.folder, "--user", "u0001"]
    done = subprocess.run([*command, "--json"], cwd=Path(__file__).parent, capture_output=True)
    assert done.returncode == 0, done.stderr
    expected = [each.item for each in ki.training.recommend(run, user="u0001")]
    assert [each["item"] for each in json.loads(done.stdout)] == expected


def test_a_built_in_model_has_no_privileges(small_shop, tmp_path):
    settings = QUICK | {"embedding_dim": 8, "head_units": "4", "split": "leave-one-out"}
    ours, theirs = (
        ki.training.train(small_shop[0], model, tmp_path / str(n), settings=settings)
        for n, model in enumerate(["din", "tests.training.own_models:din"])
    )
    assert ours.metrics["test"] == theirs.metrics["test"]
    assert builders.name_of(ki.models.DIN) == "din"

    # Only the second member's schema keeps the user ids.
    by_user = ki.training.train(
        small_shop[0], "pooling", tmp_path / "2", settings=settings | {"user_id": True}
    )
    assert "user" in ki.training.ensemble([theirs, by_user], tmp_path / "both").model.input


def test_a_plain_ctr_model_is_calibrated(tmp_path):
    log = impressions().drop(columns="buy")
    settings = QUICK | {"label_column": "click", "catch_up": False}
    run = ki.training.train(log, own_models.plain, tmp_path, settings=settings)
    assert to_numpy(run.model.calibration.offset) < 0
    # Its logits start near 0, which would predict half of all rows to be clicks.
    assert run.metrics["validation"]["predicted_over_observed"] == pytest.approx(1, abs=0.2)


@pytest.mark.usefixtures("in_process")
def test_tune_and_compare_take_it(small_shop, tmp_path):
    settings = QUICK | {"split": "leave-one-out"}
    space = {"space": {"units": [2, 3]}, "default_space": False}
    run = ki.tuning.tune(
        small_shop[0], own_models.plain, tmp_path / "search", trials=2, settings=settings, **space
    )
    assert run.model.get_layer("own-table").output_dim == run.settings["units"] < 4

    models = [lambda s: own_models.plain(s, units=2), lambda s: own_models.plain(s, units=3)]
    options = {"settings": settings, "seeds": 1, "baseline": "popularity"}
    report = ki.comparing.compare(small_shop[0], models, tmp_path / "both", **options).report
    rows = [row for row in report["models"] if row["runs"]]
    assert len({row["parameters"] for row in rows}) == 2
    assert all(0 <= row["ranker_alone"] <= 1 for row in rows)
    edited = [lambda s: own_models.plain(s, units=4)]
    with pytest.raises(ki.InputError, match="other values of: builder_sha256"):
        ki.comparing.compare(small_shop[0], edited, tmp_path / "both", **options)


def ending_in(layer):
    def build(schema):
        model = own_models.plain(schema)
        return keras.Model(model.input, layer(model.output))

    return build


class Unregistered(keras.layers.Identity):
    pass


@keras.saving.register_keras_serializable("own_models")
class Forgetful(keras.layers.Identity):
    def __init__(self, needed, **kwargs):
        super().__init__(**kwargs)

    def get_config(self):
        return {}


def with_another_input(schema):
    model, price = own_models.plain(schema), keras.Input((1,), name="price")
    return keras.Model([*model.input, price], model.output * price)


@pytest.mark.parametrize(
    ("builder", "settings", "message"),
    [
        ("no.such_module:build", {}, "can't be imported"),
        (lambda schema: None, {}, "must return a Keras model"),
        (lambda schema, *, units: None, {}, "needs a default"),
        (
            ending_in(keras.layers.Lambda(lambda x: x, name="mine")),
            {},
            "couldn't be saved .*Lambda.* layer",
        ),
        (ending_in(Unregistered()), {}, "locate class 'Unregistered'"),
        (ending_in(Forgetful(1)), {}, "positional argument: 'needed'"),
        (ending_in(keras.layers.Activation("sigmoid")), {}, "must return logits"),
        (ending_in(lambda x: x[:, 0]), {}, "one tensor of logits"),
        (with_another_input, {}, "named as the schema's"),
        (own_models.plain, {"shortlist": 0}, "needs an `ItemEncoder`"),
    ],
)
def test_a_model_that_no_run_could_hold_is_refused_before_training(builder, settings, message):
    def build():
        resolved = builders.settings_for(builder, settings)
        builders.compose(resolved.builder, SCHEMA, resolved.options)

    with pytest.raises(ki.InputError, match=message):
        build()


def test_a_builder_may_compose_its_own_recommender():
    def build(schema, **shared):
        return ki.models.Recommender(ki.models.DIN(schema, **shared), ki.models.GRU4Rec(schema))

    for shortlist, expected in [(None, 100), (7, 7), (0, 0)]:
        settings = builders.settings_for(build, {"shortlist": shortlist})
        model = builders.compose(build, SCHEMA, settings.options)
        assert (model.shortlist, model.ranker.name) == (expected, "din")
        assert getattr(model.retriever, "name", None) == ("gru4rec" if expected else None)


def test_a_subclassed_model_is_composed_too():
    model = builders.compose(
        lambda schema: own_models.Popular(schema.items.size), SCHEMA, {"shortlist": 2}
    )
    copy = keras.models.clone_model(model)
    copy.set_weights(model.get_weights())
    inputs = {name: np.array([[2, 3]], "int32") for name in ("history", "candidates")}
    assert_close(copy(inputs), model(inputs))


def test_a_table_of_ones_own_has_no_row_for_an_added_item(run):
    schema = ki.models.schema_of(run.model)
    grown = with_items(schema, ki.Vocabulary([*schema.items.values, "new"]))
    with pytest.raises(ki.InputError, match="own-table has a row for each item"):
        with_catalogue(run.model, grown)


def ids():
    return {n: keras.Input((None,), dtype="int32", name=n) for n in ("history", "candidates")}


def nested(schema):
    inputs = ids()
    return keras.Model(inputs, 2 * ki.models.Pooling(schema, embedding_dim=4)(inputs))


def test_a_model_with_another_inside_it_can_be_opened_again(tmp_path):
    model = builders.compose(nested, SCHEMA, {"shortlist": None})
    model.save(tmp_path / "model.keras")
    inputs = {name: np.array([[2, 3]], "int32") for name in model.input}
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(inputs), model(inputs))


@pytest.mark.parametrize("format", ["saved_model", "onnx"])
def test_masks_and_missing_numbers_reach_an_export(format, tmp_path):
    """This model leaves padding to its encoder's mask, and computes with a raw number."""
    schema = ki.Schema(SCHEMA.items, context_features=[ki.Numeric("hour", 12.0)])
    inputs, encoder = ids() | {"hour": keras.Input((), name="hour")}, ki.models.ItemEncoder(schema)
    interest = ki.layers.MaskedPooling("mean")(encoder(inputs["history"])) * inputs["hour"][:, None]
    model = keras.Model(inputs, ki.layers.MLPHead((4,))([interest, encoder(inputs["candidates"])]))

    request = {"history": [["a", "", ""], ["b", "c", "a"]], "candidates": [["b"], ["c"]]}
    request["hour"] = [float("nan"), 3.0]
    encoded = ki.encode_request(schema, request)
    client = ki.serving.Client(ki.serving.export(model, tmp_path / "own", format=format))
    assert_close(client.predict(request)["scores"], model({n: encoded[n] for n in inputs}), 1e-4)


def test_a_product_that_is_no_pair_of_towers_gets_a_retriever():
    inputs, encoder = ids(), ki.models.ItemEncoder(SCHEMA, 4)
    history, candidates = (encoder(inputs[name]) for name in ("history", "candidates"))
    request = ki.layers.MaskedPooling()(history)
    attended = ki.layers.ActivationUnit("dot")(history, candidates)
    for items, shortlist in [(candidates, 0), (attended, 100)]:
        model = keras.Model(inputs, ki.layers.DotHead()(request, items))
        assert ki.models.Recommender(model).shortlist == shortlist


def test_what_would_fail_only_when_served_is_refused():
    def fixed(schema):
        inputs = ids() | {"history": keras.Input((50,), dtype="int32", name="history")}
        return keras.Model(inputs, ki.models.Pooling(schema, embedding_dim=4)(inputs))

    def uncalibrated(schema):
        return ki.models.Recommender(own_models.plain(schema), ki.models.GRU4Rec(SCHEMA))

    clicks = ki.Schema(SCHEMA.items, tasks=[ki.Task("click", "click", link="sigmoid")])
    for builder, message in [(fixed, "differ in length"), (uncalibrated, "schema=schema")]:
        with pytest.raises(ki.InputError, match=message):
            builders.compose(builder, clicks, {"shortlist": None})
