"""Every model's ONNX file, and what is particular to that format."""

import dataclasses
import functools

import numpy as np
import onnx
import pytest

import keras_interest as ki
from keras_interest.models.transforms.freezing import frozen
from tests.helpers import (
    SMALL,
    assert_close,
    ctr_schema,
    model_inputs,
    randomise,
    raw_request,
    rich_schema,
    rotating_schema,
    run_python,
    usually,
)

pytestmark = pytest.mark.once

NAMES = list(ki.models.MODELS)
QUANTIZED = {"stamp": "int8", "afm": "float16"}


def build(name, schema, **options):
    model = ki.models.MODELS[name](schema, **SMALL, user_id=True, position="time", **options)
    randomise(model, np.random.default_rng(0), 0.2)
    return model


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    @functools.cache
    def export(name):
        model = build(
            name, rich_schema() if name == "pooling" else rotating_schema(1 + NAMES.index(name))
        )
        folder = tmp_path_factory.mktemp("onnx") / name
        return model, ki.serving.export(model, folder, format="onnx", quantize=QUANTIZED.get(name))

    return export


@pytest.mark.parametrize("name", usually(NAMES, "pooling", "dien", "bst", "stamp"))
def test_scores_are_the_models_at_any_size(name, export, rng):
    model, version = export(name)
    schema, client = ki.models.schema_of(model), ki.serving.Client(version)
    reference = frozen(model, QUANTIZED.get(name))
    for lengths, width, candidates in ([9, 3, 0], 9, 40), ([1], 1, 1), ([0, 0], 0, 2):
        request = raw_request(schema, lengths, rng, width, candidates)
        request["candidates"][0, 0] = "never seen"
        expected = reference(model_inputs(model, request))
        assert_close(client.predict(request)["scores"], expected, 1e-4)
    assert client.predict(raw_request(schema, [2], rng, 2, 0))["scores"].shape == (1, 0)

    request = {"history": ["i1", "i2"], "history_time": [5, 9], "time": 10, "user": "u1"}
    scores = client.score(candidates=schema.items.values, **request)
    best = client.recommend(k=3, **request)
    assert_close(np.array([score for _, score in best]), np.sort(scores)[:-4:-1], 1e-4)
    assert len(client.similar("i1", 5)) == 5


def test_it_takes_what_the_saved_model_takes(export, tmp_path):
    model, version = export("pooling")
    saved = ki.serving.Client(ki.serving.export(model, tmp_path / "pooling"))
    client = ki.serving.Client(version.parent)
    assert client.inputs() == saved.inputs()
    request = {"history_time": [5, 9], "time": 10, "user": "u1", "user_tags": "b| a"}
    scores = (each.score(["i1", " i2 "], ["新品", "i3"], **request) for each in (client, saved))
    assert_close(*scores, 1e-4)
    assert all(finding.passed for finding in ki.serving.check(version))
    assert ki.serving.read_card(version)["format"] == "onnx"
    written = sorted(path.name for path in version.parent.parent.iterdir())
    assert written == ["compose.yaml", "pooling", "pooling.recommend", "pooling.similar"]
    for ours, theirs in (
        [
            dict(each.recommend(["i1", "i2"], at_most="item_tags:2", **request))
            for each in (client, saved)
        ],
        [dict(each.similar("i1", where="itemKind!=a")) for each in (client, saved)],
    ):
        assert ours == pytest.approx(theirs, abs=1e-4)
    with pytest.raises(ki.InputError, match="another format"):
        ki.serving.export(model, version.parent)
    with pytest.raises(ki.InputError, match="another format"):
        ki.serving.export(model, tmp_path / "pooling", format="onnx")


def test_values_are_spelled_as_in_training(tmp_path):
    kinds = ki.Categorical("kind", ki.Vocabulary(["true", "7", "7.50", "a b"]))
    tags = ki.MultiValued("tags", ki.Vocabulary(["a", "b", "[a, b]"]), 2)
    schema = ki.Schema(ki.Vocabulary(range(4)), context_features=[kinds, tags], max_history=2)
    model = ki.models.Pooling(schema, **SMALL, shortlist=0)
    randomise(model, np.random.default_rng(0))
    request = {
        "kind": ["True", " 7.0", "7,00", "7.50", " a b ", "7.5", " ", ""],
        "tags": ["[a, b]", "b|a|b", " a", "|a", "new|b", "", " ", "a||b"],
        "history": [["1.0", " 2"]] * 8,
        "candidates": [["3.00", "0"]] * 8,
    }
    request = {name: np.array(values, object) for name, values in request.items()}
    client = ki.serving.Client(ki.serving.export(model, tmp_path / "model", format="onnx"))
    assert_close(client.predict(request)["scores"], model(model_inputs(model, request)), 1e-4)
    for name, value, cause in ("kind", "7\t", "blanks around it"), ("tags", "['a']", "put bars"):
        with pytest.raises(ki.InputError, match=f"In {name}, .*{cause}"):
            client.score(["1"], ["2"], **{name: value})


def test_bytes_are_text_and_no_features_name_or_separator_is_in_the_way(tmp_path):
    words = ki.MultiValued("words", ki.HashedVocabulary(5), 2, " ")
    features = [words, ki.Numeric("given_history")]
    schema = ki.Schema(ki.Vocabulary(["a", "新品", "7"]), context_features=features, max_history=2)
    model = ki.models.Pooling(schema, **SMALL, shortlist=0)
    randomise(model, np.random.default_rng(0))
    client = ki.serving.Client(ki.serving.export(model, tmp_path / "model", format="onnx"))
    texts = {"history": [["a"]], "candidates": [["新品", "7"]], "words": ["x|y"]}
    number = {"given_history": np.ones(1, "float32")}
    as_bytes = {name: np.char.encode(values, "utf-8") for name, values in texts.items()}
    expected = model(model_inputs(model, texts | number))
    assert_close(client.predict(as_bytes | number)["scores"], expected, 1e-4)
    with pytest.raises(ki.InputError, match="history holds bytes that aren't UTF-8"):
        client.predict(as_bytes | number | {"history": [[b"\xff"]]})


def test_each_label_has_an_output(tmp_path, rng):
    schema = dataclasses.replace(ctr_schema(), max_history=300)
    model = build("pooling", schema, task_head="mmoe")
    version = ki.serving.export(model, tmp_path / "model", format="onnx", blend={"buy": 2.0})
    client, request = ki.serving.Client(version), raw_request(schema, [3, 1], rng)
    reply = client.predict(request)
    assert reply.keys() == {"scores", "click", "buy", "like", "blend"}
    assert_close(reply["blend"], 2 * reply["buy"])

    faults = {
        "as many rows and candidates as candidates": {"candidate_price": np.ones((2, 1))},
        "at most 20,000 candidates": raw_request(schema, [1], rng, 1, 20_001),
        "times events must be at most 5,000,000": raw_request(schema, [1], rng, 300, 20_000),
    }
    for message, changes in faults.items():
        with pytest.raises(ki.InputError, match=message):
            client.predict(request | changes)
    outcomes = {"history_time": [5], "history_click": [1], "history_like": [None]}
    own = {name: values[0, :1] for name, values in request.items() if "candidate_" in name}
    with pytest.raises(ki.InputError, match="Give history_buy, with 1, 0, or None"):
        client.score(["i1"], ["i2"], **outcomes, **own)
    assert client.score(["i1"], ["i2"], **outcomes, **own, history_buy=[0]).shape == (1,)
    assert client.score([], ["i2"], **own).shape == (1,)

    # On CUDA, a `Gather` that is out of range gives 0 and no error.
    nodes = onnx.load(version / "model.onnx").graph.node
    assert {node.op_type for node in nodes if node.name.startswith("Refused")} == {"Reshape"}


def test_options_of_a_saved_model_are_refused(tmp_path):
    model = ki.models.Pooling(ki.Schema(ki.Vocabulary("abc")), **SMALL)
    with pytest.raises(ki.InputError, match="takes no batching"):
        ki.serving.export(model, tmp_path / "model", format="onnx", batching=True)


def test_bfloat16_is_refused(tmp_path):
    with ki.training.hardware(precision="mixed_bfloat16"):
        model = ki.models.Pooling(ki.Schema(ki.Vocabulary("abc")), **SMALL)
    with pytest.raises(ki.InputError, match="can't run a model in bfloat16"):
        ki.serving.export(model, tmp_path / "model", format="onnx")


WITHOUT_TENSORFLOW = """
import sys
sys.modules["tensorflow"] = None
import keras_interest as ki
print(ki.serving.Client(sys.argv[1]).score(["i1"], ["i2", "i3"], history_time=[1]).shape)
"""


def test_the_client_needs_no_tensorflow(export):
    assert "(2,)" in run_python("-c", WITHOUT_TENSORFLOW, export("pooling")[1])
