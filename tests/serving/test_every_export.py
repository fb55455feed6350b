"""What holds for every model's export. Between them, the cases cover each kind of graph."""

import functools
import sys

import keras
import numpy as np
import pytest

import keras_interest as ki
from keras_interest.models.transforms.freezing import frozen
from tests.helpers import (
    ROOT,
    SERVER_PYTHON,
    SMALL,
    assert_close,
    attends,
    model_inputs,
    randomise,
    raw_request,
    rotating_schema,
    run,
    to_numpy,
    usually,
    with_other_scores,
)

pytestmark = pytest.mark.once

OPTIONS = [(None, False), ("int8", True), ("float16", False), (None, True), ("int8", False)]
CASES = {name: OPTIONS[n % len(OPTIONS)] for n, name in enumerate([*ki.models.MODELS, "ensemble"])}
SCHEMAS = {name: rotating_schema(n, exclude_seen=True) for n, name in enumerate(CASES)}
# These cover each option, each kind of loop, a retriever, and a model without attention.
USUAL = "din", "dien", "dsin", "gru4rec"
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs TensorFlow's Linux wheel")


def build(name, schema):
    if name == "ensemble":
        return ki.models.Ensemble([build("din", schema), build("stamp", schema)])
    retrieving = {"shortlist": 100} if name == "dien" else {}
    return ki.models.MODELS[name](schema, **SMALL, user_id=True, position="time", **retrieving)


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    repository = tmp_path_factory.mktemp("repository")

    @functools.cache
    def export(name):
        model = build(name, SCHEMAS[name])
        randomise(model, np.random.default_rng(0), 0.2)
        options = dict(zip(("quantize", "batching"), CASES[name], strict=True))
        return model, ki.serving.export(model, repository / name, **options)

    return export


class Served:
    def __init__(self, model, version, quantize, batching):
        self.model, self.schema, self.batching = model, ki.models.schema_of(model), batching
        self.client = ki.serving.Client(version)
        self.reference = frozen(model, quantize) if quantize else model

    def __call__(self, request, signature="serving_default"):
        rows, events = request["history"].shape
        length = {"history_length": [events] * rows} if self.batching else {}
        return self.client.predict(length | request, signature)


@pytest.fixture(scope="module", params=usually(CASES, *USUAL))
def served(request, export):
    return Served(*export(request.param), *CASES[request.param])


def test_scores_and_attention_are_the_models(served, rng):
    request = raw_request(served.schema, [9, 3, 1, 0], rng, width=9)
    request["candidates"][0, :3] = ["新品", "never seen", ""]
    request["history"][1, 1] = request["user"][2] = "never seen"
    request["history"][0, 5] = ""
    if "context_size" in request:
        request["context_size"][0] = np.nan
    inputs = model_inputs(served.model, request)
    assert_close(served(request)["scores"], served.reference.predict_on_batch(inputs), 1e-4)

    if not attends(served.model):
        with pytest.raises(ki.InputError, match="no attention"):
            served(request, "explain")
        return
    weights = to_numpy(ki.models.attention_of(served.reference)(inputs))
    expected = np.zeros((4, 4, 9))
    for row, places in enumerate([[2, 3, 4, 6, 7, 8], [0, 1, 2], [0], []]):
        expected[row][:, places] = weights[row, :, : len(places)]
    assert_close(served(request, "explain")["attention"], expected, 1e-4)


def test_padding_is_skipped_and_a_long_history_keeps_its_end(served, rng):
    long = raw_request(served.schema, [500], rng, width=500)
    kept = [10, 11, 200, 300, 301, 400]
    long["history"][0, np.setdiff1d(np.arange(10, 500), kept)] = ""

    def scores(places):
        cut = {k: v[:, places] if k.startswith("history") else v for k, v in long.items()}
        return served(cut)["scores"]

    assert_close(scores(slice(None)), scores(kept))
    assert_close(scores([]), scores([12, 13]))
    assert served(long | {"candidates": np.empty((1, 0), object)})["scores"].shape == (1, 0)


def test_recommend_ranks_the_unseen_catalogue(served, rng):
    request = raw_request(served.schema, [9, 0], rng, width=9)
    catalogue = np.array(served.schema.items.values, object)
    scores = served(request | {"candidates": np.tile(catalogue, (2, 1))})["scores"]
    del request["candidates"]
    reply = served(request | {"k": [5, 5]}, "recommend")
    for row, history in enumerate(request["history"]):
        best = [i for i in np.argsort(-scores[row]) if catalogue[i] not in history][:5]
        assert reply["items"][row].tolist() == catalogue[best].tolist()
        assert_close(reply["scores"][row], scores[row, best], 1e-4)


@pytest.fixture(scope="module")
def versions(export, pytestconfig):
    return [export(name)[1] for name in (CASES if pytestconfig.getoption("every_case") else USUAL)]


@pytest.fixture(scope="module")
def half_precision(tmp_path_factory):
    keras.config.set_dtype_policy("mixed_float16")
    model = ki.models.DIN(ki.Schema(SCHEMAS["din"].items, has_labels=True), **SMALL, shortlist=0)
    keras.config.set_dtype_policy("float32")
    return ki.serving.export(model, tmp_path_factory.mktemp("repository") / "half")


def test_the_servers_loader_replays_the_warm_up(export, half_precision, replay, tmp_path, request):
    """Loading is slow, so by default this takes only two models."""
    names = list(CASES) if request.config.getoption("every_case") else ["dien", "gru4rec"]
    mixed = with_other_scores(export("gru4rec")[1], tmp_path / "mixed")
    result = run(replay, *(export(name)[1] for name in names), mixed)
    *good, bad = result.stdout.splitlines()
    assert (result.returncode, len(good)) == (1, len(names))
    assert "FAILED: A score is" in bad
    for name, line in zip(names, good, strict=True):
        explain = "" if not attends(export(name)[0]) else "explain matches, "
        last = "recommend ran, score_examples matches, similar ran, recommend_filtered ran, "
        last += "recommend_capped ran, similar_filtered ran"
        assert line.endswith(f"default matches, {explain}{last}")
    assert run(replay, "--half", half_precision).returncode == 0


@needs_linux
def test_gpu_fitness(versions, half_precision, tmp_path):
    import tensorflow as tf

    unfit = tf.Module()
    unfit.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def score(ids):
        indices = unfit.table.lookup(ids)
        with tf.device("CPU:0"):
            floats = tf.cast(indices, tf.float32)
        again = unfit.table.lookup(tf.as_string(indices))
        return again, tf.function(tf.nn.softsign, jit_compile=True)(floats)

    tf.saved_model.save(unfit, str(tmp_path), signatures=score)
    tool = ROOT / "tools" / "check_gpu_fitness.py"
    result = run(SERVER_PYTHON, tool, *versions, half_precision, tmp_path)
    *good, bad = result.stdout.splitlines()
    assert [line for line in good if ": fit; " not in line] == []
    assert (result.returncode, len(good)) == (1, len(versions) + 1)
    for fault in "Cast is pinned", "AsString on", "LookupTableFindV2 on", "compiled by XLA":
        assert fault in bad
