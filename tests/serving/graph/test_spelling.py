"""A value that is sent as the log spells it scores as in training, on every path."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import keras_interest as ki
from keras_interest.serving.graph.examples import serialize_examples
from tests.helpers import SMALL, assert_close, randomise

pytestmark = pytest.mark.once

ROWS = np.arange(240)
LOG = pd.DataFrame(
    {
        "user": [f"{row // 8}.0" for row in ROWS],
        "item": [f"{20 + item}.0" for item in np.random.default_rng(0).permutation(ROWS) % 60],
        "time": 1_700_000_000_000 + 3_600_000 * ROWS,
        "tab": np.array(["1.0", "2.0", "-1.0"])[ROWS % 3],
        "mobile": np.array(["True", "False"])[ROWS % 2],
        "tags": np.array(["['a', 'b, c']", "['a']", "[]", "[\"it's\", '3.0']"])[ROWS % 4],
        "shelves": np.array(["20,43", "43", "7, 20,43"])[ROWS % 3],
    }
)
CONTEXT = ["tab", "mobile", "tags", "shelves"]
SETTINGS = SMALL | {"epochs": 1, "max_history": 8, "user_id": True, "position": "time"}


@pytest.fixture(scope="module")
def run(tmp_path_factory, untraced, undrawn):
    settings = SETTINGS | {"context_features": CONTEXT, "exclude_seen": False, "shortlist": 0}
    run = ki.training.train(LOG, "din", tmp_path_factory.mktemp("run"), settings=settings)
    randomise(run.model, np.random.default_rng(0), 0.3)
    return run


@pytest.fixture(scope="module")
def version(run, tmp_path_factory):
    return ki.serving.export(run.model, tmp_path_factory.mktemp("models") / "shop")


def request_for(rows):
    """As the log spells it, with the three events before each row."""
    earlier = rows[:, None] - np.array([3, 2, 1])
    request = {name: LOG[name].to_numpy()[rows] for name in ("user", "time", *CONTEXT)}
    items, times = LOG["item"].to_numpy(), LOG["time"].to_numpy()
    return request | {
        "history": items[earlier],
        "history_time": times[earlier],
        "candidates": items[rows][:, None],
    }


def as_trained(run, rows):
    """The model's scores for the split's own encoding of these rows of the log."""
    timeline, schema = run.data.timeline, run.data.schema
    places = np.argsort(timeline.seconds)[rows]
    inputs = timeline.inputs(schema, places, 3) | {"candidates": timeline.items[places][:, None]}
    return run.model({name: inputs[name] for name in run.model.input})


def test_python_the_client_and_the_bare_saved_model(run, version):
    rows = np.array([3, 4, 5, 14])
    request, expected = request_for(rows), as_trained(run, rows)
    assert run.data.schema.feature_inputs["shelves"].vocabulary.values == ("20", "43", "7")
    assert_close(run.model(ki.encode_request(run.data.schema, request)), expected)

    signatures = (loaded := tf.saved_model.load(version)).signatures
    tensors = {name: tf.constant(values) for name, values in request.items()}
    assert_close(signatures["serving_default"](**tensors)["scores"], expected, 1e-4)
    with ki.serving.Client(version) as client:
        examples = tf.constant(serialize_examples(request, client.inputs()))
        assert_close(signatures["score_examples"](examples=examples)["scores"], expected, 1e-4)
        typed = {name: values[1] for name, values in request.items()}
        typed |= {"user": 0.0, "mobile": True, "tab": 2.0, "tags": ["a", "b, c"]}
        typed["history"] = typed["history"].astype(float)
        assert_close(client.score(**typed), expected[1], 1e-4)
    del loaded


@pytest.mark.parametrize("name", ["Mobile", "mobil", "moblie", "mo_bile", "TAB"])
def test_a_misspelt_feature_is_an_error(run, version, name):
    request, meant = request_for(np.array([3])), "tab" if name == "TAB" else "mobile"
    with pytest.raises(ki.InputError, match=f"no feature '{name}'"):
        ki.encode_request(run.data.schema, request | {name: request[meant]})
    with ki.serving.Client(version) as client:
        fields = client.inputs() | dict.fromkeys([name, "label"], client.inputs()[meant])
        request |= dict.fromkeys([name, "label"], request[meant])
        client.predict({"examples": serialize_examples(request, fields)}, "score_examples")
        del fields[meant]
        with pytest.raises(ki.InputError, match=f"lacks {meant}, and has a feature of nearly"):
            client.predict({"examples": serialize_examples(request, fields)}, "score_examples")


def test_recommend_finds_a_user_and_uses_no_later_event(run):
    def best(**question):
        return [
            (found.item, round(found.score, 4)) for found in ki.training.recommend(run, **question)
        ]

    assert best(user=5) == best(user=5.0) == best(user="5.0") == best(user="5") != best()
    early, then = LOG[40:43], LOG["time"][42] + 1000
    expected = best(user="5", history=early["item"], times=early["time"] // 1000, time=then // 1000)
    assert best(user=5, time=then) == best(user=5, time=then // 1000) == expected
    assert best(user=5, history=early["item"], times=early["time"], time=then) == expected
    assert best(user=5, time=1) == best(user=5, history=[])
