"""A ranker with a retriever in one export, and each tower alone."""

import dataclasses

import numpy as np
import pytest

import keras_interest as ki
from keras_interest.serving import checking
from tests.helpers import (
    SMALL,
    SMALL_TEXT,
    assert_close,
    assert_fit_to_serve,
    model_inputs,
    randomise,
    raw_request,
    text_schema,
    to_numpy,
)

pytestmark = pytest.mark.once

SCHEMA = text_schema()
CATALOGUE = np.array(SCHEMA.items.values, object)


@pytest.fixture(scope="module")
def towers():
    model = ki.models.TwoTower(SCHEMA, **SMALL, **SMALL_TEXT, category_bias=True)
    randomise(model, np.random.default_rng(0), 0.3)
    return model


@pytest.fixture(scope="module")
def ranker():
    """It numbers the items otherwise, sees fewer events, and takes no features."""
    schema = ki.Schema(ki.Vocabulary(CATALOGUE[::-1]), max_history=3, exclude_seen=True)
    model = ki.models.Pooling(schema, **SMALL)
    randomise(model, np.random.default_rng(1), 0.3)
    return model


@pytest.fixture(scope="module")
def both(ranker, towers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository") / "both"
    with pytest.MonkeyPatch.context() as patch:  # As from another backend.
        patch.setattr(checking, "_can_convert_here", lambda: False)
        return ki.serving.export(ranker, folder, retriever=towers, shortlist=5)


def test_recommend_ranks_the_retrievers_best(both, ranker, towers, rng):
    request, ks = raw_request(SCHEMA, [9, 2, 0, 6], rng, width=9), [3, 5, 8, 20]
    request["candidates"] = np.tile(CATALOGUE, (4, 1))
    rough, fine = (to_numpy(model(model_inputs(model, request))) for model in (towers, ranker))
    with ki.serving.Client(both) as client:
        assert client.inputs().keys() == {"history", "candidates"}
        asked = {name: (request | {"k": ks})[name] for name in client.inputs("recommend")}
        reply = client.predict(asked, "recommend")
        # The shortlist is drawn from the items that pass, even if the retriever likes them least.
        worst = CATALOGUE[np.argsort(rough[2])[:2]]
        assert {item for item, _ in client.recommend([], among=worst)} == set(worst)
    for row, k in enumerate(ks):
        unseen = [i for i in np.argsort(-rough[row]) if CATALOGUE[i] not in request["history"][row]]
        best = sorted(unseen[: max(5, k)], key=lambda i: -fine[row, i])[:k]
        assert reply["items"][row].tolist() == [*CATALOGUE[best], *[""] * (20 - len(best))]
        assert_close(reply["scores"][row, : len(best)], fine[row, best], 1e-4)
    assert ki.serving.read_card(both)["retriever"] == {"model": "two-tower", "shortlist": 5}


@pytest.fixture(scope="module")
def alone(towers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    return [ki.serving.export(towers, folder / tower, tower=tower) for tower in ("user", "item")]


def test_each_tower_alone(alone, towers, rng):
    request = raw_request(SCHEMA, [9, 0], rng, width=9)
    request["candidates"] = np.array([["新品", "never seen", "i3"]] * 2, object)
    with ki.serving.Client(alone[0]) as users, ki.serving.Client(alone[1]) as items:
        theirs = users.predict({name: request[name] for name in users.inputs()})["vectors"]
        its = items.predict({"items": request["candidates"][0]})["vectors"]
        assert users.call([{"history": ["i1"]}])[0]["vectors"].shape == (8,)
        for client, version in zip((users, items), alone, strict=True):
            example = ki.serving.read_card(version)["example_request"]["inputs"]
            assert client.predict(example)["vectors"].shape[1] == 8
        with pytest.raises(ki.InputError, match="item tower"):
            items.score([], ["i1"])
    assert_close(theirs @ its.T, towers(model_inputs(towers, request)), 1e-4)


def test_a_server_can_run_them(both, alone, replay):
    assert_fit_to_serve(replay, both, *alone)


def test_what_is_refused(ranker, towers, tmp_path):
    other = ki.models.Pooling(ki.Schema(ki.Vocabulary("abc")), **SMALL)
    numeric = dataclasses.replace(
        ki.models.schema_of(ranker), user_features=[ki.Numeric("userKind")]
    )
    for model, options, message in [
        (towers, {"retriever": ranker}, "has no towers"),
        (ranker, {"tower": "user"}, "has no towers"),
        (towers, {"tower": "both"}, "user or item"),
        (towers, {"tower": "user", "retriever": towers}, "either"),
        (ranker, {"retriever": towers, "shortlist": 10**6}, "1 to 20,000"),
        (other, {"retriever": towers}, "doesn't know 3 of"),
        (ki.models.Pooling(numeric, **SMALL), {"retriever": towers}, "different kinds"),
    ]:
        with pytest.raises(ki.InputError, match=message):
            ki.serving.export(model, tmp_path / "model", **options)
    assert list(tmp_path.iterdir()) == []
