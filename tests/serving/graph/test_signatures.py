"""Limits, chunks and examples, on one model."""

import numpy as np
import pytest

import keras_interest as ki
from tests.helpers import SMALL, assert_close, model_inputs, randomise, raw_request, rich_schema

pytestmark = pytest.mark.once

SCHEMA = rich_schema(exclude_seen=True)
LOWEST = np.finfo(np.float32).min


@pytest.fixture(scope="module")
def model():
    model = ki.models.DIN(SCHEMA, **SMALL, user_id=True, position="time")
    randomise(model, np.random.default_rng(0), 0.2)
    return model


@pytest.fixture(scope="module")
def client(model, tmp_path_factory):
    """Its graph takes 7 to 8 candidates in a step, so that small requests need several."""
    from keras_interest.serving.graph import chunks

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "_BUDGET", 520)
        return ki.serving.Client(ki.serving.export(model, tmp_path_factory.mktemp("r") / "din"))


def without_candidates(request, k):
    return {name: values for name, values in request.items() if name != "candidates"} | {"k": k}


@pytest.mark.parametrize("candidates", [3, 17])
def test_steps_of_rows_or_candidates_give_the_whole_result(client, model, rng, candidates):
    request = raw_request(SCHEMA, [6, 0, 3, 1, 2], rng, candidates=candidates)
    inputs, reply = model_inputs(model, request), client.predict(request, "explain")
    assert_close(reply["scores"], model(inputs), 1e-4)
    assert_close(reply["attention"], ki.models.attention_of(model)(inputs), 1e-4)


def test_recommend_across_chunks_with_a_k_for_each_row(client, model, rng):
    request = raw_request(SCHEMA, [12, 12], rng, width=12)
    catalogue = np.array(SCHEMA.items.values, object)
    request["history"][:] = catalogue[[0, 6, 7, 13, 14, 19] * 2]
    request["history"][0, 0] = "i1"  # Too old for the model to see, but seen all the same.
    request["history"][1, 0] = "never seen"
    scores = np.array(model(model_inputs(model, request | {"candidates": [catalogue] * 2})))
    reply = client.predict(without_candidates(request, [25, 3]), "recommend")

    for row, count in enumerate([13, 3]):
        history = request["history"][row]
        best = [i for i in np.argsort(-scores[row]) if catalogue[i] not in history][:count]
        assert reply["items"][row].tolist() == [*catalogue[best], *[""] * (25 - count)]
        assert_close(reply["scores"][row, :count], scores[row, best], 1e-4)
        assert (reply["scores"][row, count:] == LOWEST).all()


@pytest.mark.parametrize(
    ("signature", "rows", "events", "size", "message"),
    [
        ("serving_default", 0, 1, 1, "1 to 1,024 rows. It has 0."),
        ("serving_default", 1025, 1, 1, "1 to 1,024 rows. It has 1025."),
        ("serving_default", 1, 1, 20_001, "at most 20,000 candidates. It has 20001."),
        ("serving_default", 1000, 1, 1001, "at most 1,000,000. They are 1000 1001."),
        ("explain", 1, 2501, 20_000, "at most 50,000,000. They are 1 20000 2501."),
        ("recommend", 65, 1, 1, "1 to 64 rows. It has 65."),
        ("recommend", 1, 1, 0, "k must be 1 to 1,000. It is 0."),
        ("recommend", 1, 1, 2**31 - 1, "k must be 1 to 1,000. It is 2147483647."),
    ],
)
def test_limits(client, rng, signature, rows, events, size, message):
    request = raw_request(SCHEMA, [1] * rows, rng, events, 1 if signature == "recommend" else size)
    if signature == "recommend":
        request = without_candidates(request, [size] * rows)
    with pytest.raises(ki.InputError) as error:
        client.predict(request, signature)
    assert str(error.value).endswith(message)


def test_requests_at_the_limits_are_answered(client, rng):
    assert client.predict(raw_request(SCHEMA, [1], rng, 1, 20_000))["scores"].shape == (1, 20_000)
    assert client.predict(raw_request(SCHEMA, [1] * 1024, rng, 1, 1))["scores"].shape == (1024, 1)
    assert len(client.recommend([], k=1000)) == 20


@pytest.mark.parametrize(
    ("name", "part", "message"),
    [
        ("candidates", np.s_[:1], "candidates must have as many rows as history. They have 1 2."),
        ("time", np.s_[:1], "time must have as many rows"),
        ("history_time", np.s_[:, :1], "history_time must have as many rows and events"),
        ("history_event_vector", np.s_[:, :5], "history_event_vector must have as many"),
    ],
)
def test_inputs_that_dont_fit_together(client, rng, name, part, message):
    request = raw_request(SCHEMA, [6, 6], rng)
    with pytest.raises(ki.InputError, match=message):
        client.predict(request | {name: request[name][part]})


def example(**features):
    import tensorflow as tf

    message = tf.train.Example()
    for name, values in features.items():
        feature = message.features.feature[name]
        if isinstance(values[0], str):
            feature.bytes_list.value.extend(value.encode() for value in values)
        else:
            is_integer = isinstance(values[0], int)
            (feature.int64_list if is_integer else feature.float_list).value.extend(values)
    return message.SerializeToString()


def test_examples_differ_in_length_and_may_leave_features_out(client):
    common = {"history": ["i3", "新品"], "history_time": [10, 5000], "candidates": ["i1"]}
    common |= {"user_vector": [1.0, 2.0, 3.0], "history_event_tags": ["a|b", "c"]}
    examples = [
        example(**common, time=[9000], user=["u1"], history_event_vector=[1.0, 2, 3, 4, 5, 6]),
        example(candidates=["i1", "i2", "i4"], time=[9000]),
    ]
    scores = client.predict({"examples": examples}, "score_examples")["scores"]
    vectors = [[1, 2, 3], [4, 5, 6]]
    expected = client.score(**common, time=9000, user="u1", history_event_vector=vectors)
    assert_close(scores[0, :1], expected)
    assert_close(scores[1], client.score([], ["i1", "i2", "i4"]))

    for bad, message in [
        (example(**common), "time must have 1 value"),
        (example(**common | {"history_time": [10]}, time=[1]), "1 value for each event"),
        (example(**common | {"user_vector": [1.0]}, time=[1]), "user_vector must have 3 values"),
        (b"\xffnot an example", "refused the request"),
    ]:
        with pytest.raises(ki.InputError, match=message):
            client.predict({"examples": [examples[0], bad]}, "score_examples")
