import keras
import keras_tuner
import pytest

import keras_interest as ki
from keras_interest.models.builders import known_settings
from keras_interest.settings import types
from keras_interest.settings.declarations import space_of
from keras_interest.tuning import HyperModel
from tests.helpers import usually

pytestmark = pytest.mark.usefixtures("untraced")

QUICK = {"epochs": 1, "max_history": 4, "negatives": 3, "validation_samples": 40, "batch_size": 999}


@pytest.fixture(scope="module")
def data(shop):
    return ki.data.split(ki.data.read_events(*shop))


def declared(hypermodel):
    hp = keras_tuner.HyperParameters()
    hypermodel.space.declare(hp)
    return hp


@ki.searches(width=[4, 8])
def two_tables(schema, *, width=4):
    """A user's model, without `Wiring`."""
    history, candidates = (
        keras.Input((None,), dtype="int32", name=name) for name in ("history", "candidates")
    )
    past, offered = (keras.layers.Embedding(schema.items.size, width) for _ in range(2))
    logits = ki.layers.DotHead()(keras.ops.sum(past(history), axis=1), offered(candidates))
    return keras.Model({"history": history, "candidates": candidates}, logits)


@pytest.mark.once
@pytest.mark.parametrize("model", usually(ki.models.MODELS, "din", "dien", "stamp"))
def test_each_space_starts_at_the_defaults_and_builds_at_both_ends(model, data):
    hypermodel, known = HyperModel(model, data), known_settings(ki.models.MODELS[model])
    hp = declared(hypermodel)
    assert hp.values.keys() & space_of(ki.models.MODELS[model]).keys()
    assert {"learning_rate", "max_history", "embedding_dim"} < hp.values.keys()
    start = hypermodel.settings_of(hp)
    assert start.pop("objective") == "all_items_ndcg@10"  # What the default, `auto`, comes to.
    assert start == {name: known[name].default for name in start}
    sizes = set()
    for end in (0.0, 0.999):
        hp.values = {entry.name: entry.prob_to_value(end) for entry in hp.space}
        sizes.add(hypermodel.build(hp).count_params())
    assert len(sizes) == 2


@pytest.mark.parametrize(
    ("kind", "options", "objective"),
    [
        pytest.param(
            keras_tuner.RandomSearch,
            {"max_trials": 2, "seed": 1},
            "gauc",
            marks=pytest.mark.every_case("jax"),
        ),
        pytest.param(keras_tuner.GridSearch, {}, "log_loss", marks=pytest.mark.once),
        pytest.param(
            keras_tuner.BayesianOptimization,
            {"max_trials": 3, "num_initial_points": 2},
            "ndcg@5",
            marks=pytest.mark.once,
        ),
        pytest.param(
            keras_tuner.Hyperband,
            {"max_epochs": 2, "factor": 2, "seed": 1},
            "mrr",
            marks=pytest.mark.once,
        ),
    ],
)
def test_stock_tuners_find_and_reload_the_best_model(kind, options, objective, data, tmp_path):
    settings = QUICK | {"objective": objective, "learning_rate": 0.05}
    hypermodel = HyperModel(
        two_tables, data, settings=settings, space={"width": [4, 8]}, default_space=False
    )
    tuner = kind(hypermodel, hypermodel.objective, directory=tmp_path, **options)
    tuner.search(verbose=0)
    trials = list(tuner.oracle.trials.values())
    assert {trial.status for trial in trials} == {"COMPLETED"}
    assert len(trials) >= 2
    if kind is keras_tuner.Hyperband:
        assert any(trial.hyperparameters.values["tuner/initial_epoch"] for trial in trials)

    best = (min if objective == "log_loss" else max)(trial.score for trial in trials)
    report = ki.training.evaluate(
        tuner.get_best_models()[0],
        data.varied(data.settings.updated(QUICK)),
        "validation",
        samples=40,
    )
    assert report[objective] == pytest.approx(best, abs=1e-5)


@pytest.mark.once
def test_a_built_in_model_under_the_tuners_own_hyperparameters(data, tmp_path):
    hp = keras_tuner.HyperParameters()
    hp.Fixed("embedding_dim", 6)
    hp.Choice("loss", ["log"])
    hypermodel = HyperModel("pooling", data, settings=QUICK)
    objective = keras_tuner.Objective("val_gauc", "max")
    tuner = keras_tuner.RandomSearch(hypermodel, objective, 1, 1, hp, directory=tmp_path)
    tuner.search(verbose=0)
    (trial,), (model,) = tuner.oracle.get_best_trials(), tuner.get_best_models()
    assert model.get_layer("items").embedding_dim == 6
    assert hypermodel.settings_of(trial.hyperparameters)["loss"] == "log"
    report = ki.training.evaluate(
        model, data.varied(data.settings.updated(QUICK)), "validation", samples=40
    )
    assert report["gauc"] == pytest.approx(trial.score, abs=1e-5)


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "given", "expected", "start"),
    [
        ("embedding_dim", "16, 8", [16, 8], 16),
        ("embedding_dim", "8..128", ki.Range(8, 128, log=True), 64),
        ("learning_rate", "0.01..0.05", ki.Range(0.01, 0.05), 0.01),
        ("head_units", "8/200,80", [(8,), (200, 80)], (200, 80)),
        ("loss", "log,auto", ["log", None], None),
        ("time_decay", [True, False], [True, False], False),
        ("max_history", [7], [7], 7),
        ("negatives", "7,15", [7, 15], 7),
    ],
)
def test_narrowing_and_extending(name, given, expected, start, data):
    hypermodel = HyperModel("din", data, settings={"attention_score": "dot"}, space={name: given})
    hp = declared(hypermodel)
    assert hypermodel.space.values[name] == expected
    assert hypermodel.settings_of(hp)[name] == start
    assert ("attention_score" in hp, "attention_softmax" in hp) == (False, True)


@pytest.mark.once
def test_a_builders_annotations_may_be_text_or_missing(data):
    def builder(schema, *, rate=0.1, part: "types.Rate" = 0.0): ...

    hp = declared(HyperModel(builder, data, space={"rate": ki.Range(0, 0.5), "part": "0,.2"}))
    assert (hp["rate"], hp["part"]) == (0.1, 0.0)


@pytest.mark.once
@pytest.mark.parametrize("settings", [{"negatives": 31}, {"loss": "pairwise"}])
def test_shared_negatives_arent_searched_where_none_are_shared(settings, data):
    assert "shared_negatives" not in HyperModel("stamp", data, settings=settings).space.searched


@pytest.mark.once
@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"test_fraction": "0.1,0.2"}, "can't be searched"),
        ({"objective": "auc,mrr"}, "can't be searched"),
        ({"blocks": "1,2"}, "can't be searched"),
        ({"embedding_dim": "8,wide"}, "can't be 'wide'"),
        ({"embedding_dim": "64..8"}, "can't range"),
        ({"loss": "log..softmax"}, "can't range"),
        ({"embedding_dim": ""}, "at least one value"),
    ],
)
def test_bad_spaces(space, message, data):
    with pytest.raises(ki.InputError, match=message):
        HyperModel("din", data, space=space)
