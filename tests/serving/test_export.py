import keras
import numpy as np
import pytest

import keras_interest as ki
from keras_interest.serving import exporting
from tests.helpers import SMALL, assert_close, model_inputs, randomise, raw_request, rich_schema

SCHEMA = rich_schema()
PLAIN = ki.Schema(ki.Vocabulary("abcdef"))
UNSERVABLE = {"XlaCallModule", "PyFunc", "EagerPyFunc", "CudnnRNN", "CudnnRNNV3"}


def build(name):
    return ki.models.MODELS[name](SCHEMA, **SMALL, user_id=True, position="time")


# Another backend exports through a second process, so there all models go at once.
ALONE = [pytest.param(name, marks=pytest.mark.once) for name in ki.models.MODELS]


@pytest.fixture(scope="module", params=[*ALONE, "all"])
def exported(request, tmp_path_factory):
    name = request.param
    model = ki.models.Ensemble([*map(build, ki.models.MODELS)]) if name == "all" else build(name)
    randomise(model, np.random.default_rng(0), 0.2)
    version = ki.serving.export(model, tmp_path_factory.mktemp("repository") / "model")
    return model, version, ki.serving.SavedRanker(version)


def test_the_export_scores_as_the_model_does(exported, rng):
    model, _, ranker = exported
    request = raw_request(SCHEMA, [9, 3, 1, 0], rng, width=9)
    request["candidates"][0, :3] = ["新品", "never seen", ""]
    request["history"][1, 1] = request["user"][2] = "never seen"
    request["context_size"][0] = np.nan
    assert ranker.inputs == sorted(request)
    assert_close(ranker.score(request), model(model_inputs(model, request)), 1e-4)


def test_padding_is_skipped_and_a_long_history_keeps_its_end(exported, rng):
    *_, ranker = exported
    long = raw_request(SCHEMA, [500], rng, width=500)
    kept = [10, 11, 200, 300, 301, 400]
    long["history"][0, np.setdiff1d(np.arange(10, 500), kept)] = ""

    def cut(places):
        return {k: v[:, places] if k.startswith("history") else v for k, v in long.items()}

    assert_close(ranker.score(long), ranker.score(cut(kept)))
    assert_close(ranker.score(cut([])), ranker.score(cut([12, 13])))


def test_only_plain_ops(exported):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    graph = (
        SavedModel.FromString((exported[1] / "saved_model.pb").read_bytes())
        .meta_graphs[0]
        .graph_def
    )
    nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
    ops = {node.op for node in nodes}
    assert "LookupTableFindV2" in ops
    assert not ops & UNSERVABLE
    assert not any(node.attr["_XlaMustCompile"].b for node in nodes)


@pytest.mark.once
def test_a_model_trained_on_labels_serves_probabilities_and_versions_count_up(tmp_path):
    schema = ki.Schema(PLAIN.items, users=ki.Vocabulary("u"), has_times=True, has_labels=True)
    model = ki.models.Pooling(schema, **SMALL)
    assert ki.serving.export(model, tmp_path) == tmp_path / "1"
    (tmp_path / "9").mkdir()
    assert ki.serving.export(model, tmp_path) == tmp_path / "10"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "10", "9"]

    request = {"history": [["a"]], "candidates": [["b", "c"]]}
    scores = ki.serving.SavedRanker(tmp_path / "10").score(request)
    assert_close(scores, keras.ops.sigmoid(model(model_inputs(model, request))))


@pytest.mark.once
def test_mixed_precision_exports(tmp_path):
    keras.config.set_dtype_policy("mixed_float16")
    ranker = ki.serving.SavedRanker(ki.serving.export(ki.models.DIEN(PLAIN, **SMALL), tmp_path))
    assert ranker.score({"history": [["a"]], "candidates": [["b"]]}).dtype == np.float32


@pytest.mark.once
def test_an_export_that_scores_differently_is_not_published(tmp_path, monkeypatch):
    from keras_interest.serving import graph

    # A graph that cuts histories too short.
    places = graph._latest_places
    monkeypatch.setattr(graph, "_latest_places", lambda history, limit: places(history, 1))
    with pytest.raises(ki.ExportError, match="nothing was published"):
        ki.serving.export(ki.models.Pooling(PLAIN, **SMALL), tmp_path)
    assert list(tmp_path.iterdir()) == []


@keras.saving.register_keras_serializable("tests")
class Double(keras.layers.Layer):
    def call(self, x):
        return 2 * x


@pytest.mark.once
def test_a_users_own_layer_reaches_the_other_process(tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "_can_convert_here", lambda: False)
    x = ki.models.Wiring(PLAIN, **SMALL)
    model = x.model(Double()(x.pooled()))
    request = {"history": [["a"]], "candidates": [["b"]]}
    scores = ki.serving.SavedRanker(ki.serving.export(model, tmp_path)).score(request)
    assert_close(scores, model(model_inputs(model, request)))


@pytest.mark.once
def test_models_that_cant_be_exported(tmp_path):
    with pytest.raises(ValueError, match="holds no schema"):
        ki.serving.export(keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]), tmp_path)
    x = ki.models.Wiring(PLAIN)
    with pytest.raises(ValueError, match="must be a dict"):
        ki.serving.export(keras.Model(list(x.inputs.values()), x.candidates), tmp_path)
    with pytest.raises(ValueError, match="one logit for each candidate"):
        ki.serving.export(keras.Model(x.inputs, x.candidates), tmp_path)
