"""Hashing, and the least count for a row of an id's own."""

import numpy as np
import pandas as pd
import pytest
from keras import ops

import keras_interest as ki
from tests.helpers import SMALL, assert_close, model_inputs, randomise

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("untraced", "undrawn")]

QUICK = SMALL | {"epochs": 1, "max_history": 3, "user_id": True, "context_features": "query"}
TEXTS = ["a", "ab", "abc", "abcd", "abcde", "新品", " 7.0", "True", "", " ", "é" * 256, "x" * 257]


def log(start=0):
    """Items, users and queries from 0 to 9 are common. Each of the others has one event."""
    numbers = np.arange(start, start + 300)
    random, rare = np.random.default_rng(start), numbers % 10 == 0
    columns = {
        name: [f"{name}{n}" for n in np.where(rare, 100 + numbers, random.integers(10, size=300))]
        for name in ("user", "item", "query")
    }
    return pd.DataFrame(columns | {"time": 1_700_000_000 + 600 * numbers})


def encoder_of(model):
    return model.get_layer("items")


def test_the_hash_is_murmur3():
    # The algorithm's published value for this text.
    text, buckets = "The quick brown fox jumps over the lazy dog", 2**30
    assert ki.HashedVocabulary(buckets).encode(text) == 2 + 0x2E4FF723 % buckets


@pytest.mark.parametrize("format", ["saved_model", "onnx"])
def test_an_export_hashes_as_training_does(format, tmp_path):
    hashed = ki.HashedVocabulary(997)
    features = [ki.Categorical("query", hashed), ki.MultiValued("words", hashed, 2)]
    schema = ki.Schema(ki.Vocabulary("abc"), users=hashed, context_features=features)
    model = ki.models.Pooling(schema, **SMALL, user_id=True, shortlist=0)
    randomise(model, np.random.default_rng(0))
    texts = np.array(TEXTS, object)
    request = {"user": texts, "query": texts[::-1], "words": texts + "|" + np.roll(texts, 1)}
    request |= dict.fromkeys(["history", "candidates"], np.full((len(texts), 1), "a", object))
    client = ki.serving.Client(ki.serving.export(model, tmp_path / "model", format=format))
    assert_close(client.predict(request)["scores"], model(model_inputs(model, request)), 1e-4)


def test_hashed_tables_keep_their_size_as_a_run_goes_on(tmp_path):
    items = pd.DataFrame({"item": [f"item{n}" for n in range(10)], "brand": list("abcdeabcde")})
    buckets = {"item": 16, "user": 8, "query": 4, "brand": 3}
    settings = QUICK | {"hash_buckets": buckets, "embedding_l2": 0.01}
    first = ki.training.train(log(), "pooling", tmp_path / "first", items=items, settings=settings)
    second = ki.training.continue_run(first, log(300), tmp_path / "second")
    for run in first, ki.training.Run(second.folder):
        tables = [w for w in run.model.weights if "id_table" in w.path]
        assert sorted(table.shape[0] for table in tables) == [5, 6, 10, 18]
    schema = ki.models.schema_of(second.model)
    assert len(schema.items) == 70
    rows = ops.convert_to_numpy(encoder_of(second.model).id_rows)[2:]
    assert rows.tolist() == ki.HashedVocabulary(16).encode(schema.items.values).tolist()
    with pytest.raises(ki.InputError, match="can't be filtered by 'brand'"):
        ki.training.recommend(second, ["item1"], where={"brand": "a"})


def test_rare_ids_share_a_row_until_they_have_the_events(tmp_path):
    first = ki.training.train(log(), "pooling", tmp_path / "a", settings=QUICK | {"min_count": 3})
    schema = ki.models.schema_of(first.model)
    assert (len(schema.items), encoder_of(first.model).ids.input_dim) == (40, 12)
    assert (len(schema.users), len(schema.context_features[0].vocabulary)) == (10, 10)
    vectors = encoder_of(first.model)(schema.items.encode(["item100", "item110", "never seen"]))
    assert_close(vectors[:2], ops.stack([vectors[2]] * 2))

    later = log(300)
    later.loc[[1, 101], "item"] = "item100"
    second = ki.training.continue_run(first, later, tmp_path / "b")
    grown = ki.models.schema_of(second.model)
    changed = np.flatnonzero(grown.item_rows[:40] != schema.item_rows)
    assert (schema.items.decode(2 + changed), *grown.item_rows[changed]) == (["item100"], 12)
    assert encoder_of(second.model).ids.input_dim == 13


def test_a_least_count_that_no_user_reaches_is_named():
    data = ki.data.split(ki.data.read_events(log()), min_count=1000)
    with pytest.raises(ki.InputError, match="none with min_count=1000 events"):
        ki.models.Pooling(data.schema, user_id=True)


def test_a_misspelt_name_is_refused():
    events = ki.data.read_events(log(), context_features=["query"])
    with pytest.raises(ki.InputError, match=r"names 'qery'.*among: item, user, query"):
        ki.data.split(events, hash_buckets={"qery": 10})
