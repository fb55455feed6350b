"""Text in any model, the two towers, and what helps new items."""

import dataclasses

import keras
import numpy as np
import pytest

import keras_interest as ki
from keras_interest.models.transforms.catalogue import with_catalogue
from keras_interest.models.transforms.freezing import frozen, with_cached_items
from tests.helpers import (
    SMALL,
    SMALL_TEXT,
    assert_close,
    model_inputs,
    randomise,
    raw_request,
    rich_schema,
    text_schema,
    to_numpy,
    usually,
)

SCHEMA = text_schema()
LABELS = np.tile([1.0, 0, 0, 0], (4, 1)).astype("float32")
EVERYTHING = {"prototype_events": 3.0, "category_bias": True, "text_pooling": "attention"}


def batch(model, lengths=(6, 3, 1, 0)):
    return model_inputs(model, raw_request(SCHEMA, lengths, np.random.default_rng(0)))


def two_tower(schema=SCHEMA, **options):
    model = ki.models.TwoTower(schema, **SMALL, **SMALL_TEXT, **options)
    randomise(model, np.random.default_rng(0), 0.3)
    return model


@pytest.fixture(scope="module")
def model():
    return two_tower(**EVERYTHING)


@pytest.mark.once
@pytest.mark.parametrize("name", usually(ki.models.MODELS, "din", "sim", "hstu", "two-tower"))
def test_every_model_reads_text_unless_told_not_to(name):
    model = ki.models.MODELS[name](SCHEMA, **SMALL, **SMALL_TEXT, text_blocks=0)
    inputs = batch(model)
    for encoder in ("items", "user-texts"):
        before = to_numpy(model(inputs))
        randomise(model.get_layer(encoder).text_encoder, np.random.default_rng(0))
        assert np.abs(to_numpy(model(inputs)) - before).max() > 1e-5, encoder


@pytest.mark.once
def test_text_can_be_left_out():
    model = two_tower(text=False)
    schema = ki.models.schema_of(model)
    assert schema.item_table.keys() == rich_schema().item_table.keys()
    assert "user" not in model.input


@pytest.mark.every_case("jax", "torch")
def test_each_distinct_items_text_is_encoded_once(model, monkeypatch):
    encoder, rows = model.get_layer("items"), []
    original = encoder.text_encoder.call

    def spy(texts, targets=(), training=None):
        rows.append(int(to_numpy(texts[0]).any(axis=1).sum()))
        return original(texts, targets, training)

    monkeypatch.setattr(encoder.text_encoder, "call", spy)
    inputs = batch(model) | {"history": np.tile([3, 4, 3, 5, 0, 0], (4, 1))}
    model(inputs | {"candidates": np.array([[4, 6, 6, 3]])})
    assert rows == [4]


@pytest.mark.every_case("jax")
def test_an_items_vector_is_its_own_in_any_company_and_when_cached(model):
    encoder, items = model.get_layer("items"), np.array([[5, 2, 5], [0, 21, 2]])
    alone = np.stack([to_numpy(encoder(np.array([item])))[0] for item in items.flat])
    assert_close(encoder(items), alone.reshape(2, 3, -1))
    assert not alone[3].any()
    assert_close(frozen(model)(batch(model)), model(batch(model)))


@pytest.mark.every_case("jax", "torch")
def test_the_cache_for_evaluation_follows_the_weights(rng):
    model = two_tower(text_blocks=0)
    first = with_cached_items(model)
    randomise(model, rng)
    assert with_cached_items(model) is first
    assert_close(first(batch(model)), model(batch(model)))


@pytest.mark.every_case("jax")
def test_every_weight_trains_under_jit(quick_compiler):
    model = two_tower(**EVERYTHING, text_attention="window", unknown_rate=0.2, user_id=True)
    jit = keras.config.backend() != "torch"
    model.compile(keras.optimizers.SGD(0.5), ki.losses.SampledSoftmax(), jit_compile=jit)
    before = [to_numpy(weight) for weight in model.trainable_weights]
    assert np.isfinite(model.train_on_batch(batch(model), LABELS))
    pairs = zip(model.trainable_weights, before, strict=True)
    assert [w.path for w, old in pairs if np.array_equal(to_numpy(w), old)] == []
    assert all(np.isfinite(to_numpy(weight)).all() for weight in model.weights)


@pytest.mark.every_case("jax")
def test_mixed_precision(model):
    keras.config.set_dtype_policy("mixed_float16")
    half, inputs = two_tower(**EVERYTHING), batch(model)
    half.set_weights(model.get_weights())
    assert_close(half(inputs, training=False), model(inputs), 0.1)
    assert np.isfinite(to_numpy(half(inputs, training=True))).all()
    assert np.isfinite(to_numpy(sum(half.losses)))


@pytest.mark.every_case("jax", "torch")
def test_saves_with_both_tables(model, tmp_path):
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(loaded(batch(model)), model(batch(model)))
    schema = ki.models.schema_of(loaded)
    assert schema.get_config() == SCHEMA.get_config()
    np.testing.assert_equal(schema.item_table, SCHEMA.item_table)
    np.testing.assert_equal(schema.user_table, SCHEMA.user_table)


@pytest.mark.once
def test_targets_add_a_loss_and_change_no_score(model):
    table = SCHEMA.item_table | {"picture": -SCHEMA.item_table["picture"]}
    other, inputs = (
        with_catalogue(model, dataclasses.replace(SCHEMA, item_table=table)),
        batch(model),
    )
    assert_close(other(inputs), model(inputs))
    losses = []
    for each in (model, other):
        each(inputs, training=True)
        (alignment,) = each.get_layer("items").text_encoder.alignments
        losses.append(float(sum(alignment.losses)))
    assert sum(losses) == pytest.approx(2)
    assert losses[0] != pytest.approx(1)


@pytest.mark.every_case("jax", "torch")
def test_rare_ids_are_blended_with_their_categorys_prototype(rng):
    kind = ki.Categorical("category", ki.Vocabulary("xy"))
    table, counts = {"category": kind.encode(list("xxy"))}, np.array([12, 4, 0])
    schema = ki.Schema(ki.Vocabulary("abc"), [kind], table, counts)
    encoder = ki.models.ItemEncoder(schema, 4, scale=1.0, prototype_events=4)
    encoder.build((None,))
    randomise(encoder, rng)
    ids, prototypes, features = (
        to_numpy(part.table.embeddings)
        for part in (encoder.ids, encoder.prototypes, *encoder.feature_encoders)
    )
    own = np.array([[0.75], [0.5], [0]])
    expected = own * ids[[2, 3, 1]] + (1 - own) * prototypes[[2, 2, 3]] + features[[2, 2, 3]]
    assert_close(encoder(np.array([2, 3, 4])), expected)


@pytest.mark.once
@pytest.mark.parametrize("name", ["two-tower", "din", "sasrec"])
def test_the_category_bias_draws_attention_to_the_same_category(name):
    kind = ki.Categorical("category", ki.Vocabulary("xy"))
    schema = ki.Schema(ki.Vocabulary("abcd"), [kind], {"category": kind.encode(list("xyxy"))})
    model = ki.models.MODELS[name](schema, **SMALL, category_bias=True)
    (bias,) = (x for x in model.layers if isinstance(x, ki.layers.SimilarityBias))
    bias.strength.assign(1000.0)
    inputs = {"history": np.array([[2, 3, 5, 4]]), "candidates": np.array([[2]])}
    weights = to_numpy(ki.models.attention_of(model)(inputs))[0, 0]
    assert (weights > 1e-4).tolist() == [True, False, False, True]


@pytest.mark.parametrize("name", ["two-tower", "gru4rec"])
@pytest.mark.every_case("jax", "torch")
def test_the_towers_product_is_the_logit(name, model, tmp_path):
    if name != "two-tower":
        model = ki.models.MODELS[name](rich_schema(), **SMALL, embedding_l2=0.1)
        randomise(model, np.random.default_rng(0))
    towers = []
    for tower in (ki.models.user_tower(model), ki.models.item_tower(model)):
        tower.save(tmp_path / "tower.keras")
        towers.append(keras.saving.load_model(tmp_path / "tower.keras"))
    inputs = batch(model) | {"candidates": np.array([[2, 1, 21]])}
    users = to_numpy(towers[0]({key: x for key, x in inputs.items() if key != "candidates"}))
    assert_close(users @ to_numpy(towers[1](inputs["candidates"][0])).T, model(inputs), 1e-4)


@pytest.mark.once
def test_what_is_refused():
    with pytest.raises(ki.InputError, match="has no towers"):
        ki.models.user_tower(ki.models.DIN(ki.Schema(SCHEMA.items)))
    with pytest.raises(ki.InputError, match="prototype_events needs each item's category"):
        ki.models.DIN(ki.Schema(SCHEMA.items, item_counts=np.ones(20)), prototype_events=1)
    with pytest.raises(ValueError, match="can't carry"):
        ki.Schema(SCHEMA.items, context_features=SCHEMA.user_texts)
    with pytest.raises(TypeError, match="text_dims"):
        ki.models.DIN(ki.Schema(SCHEMA.items), text_dims=3)


@pytest.mark.once
def test_the_full_size():
    encoder = ki.models.text_encoder(SCHEMA.item_features, 64, text_size="full")
    blocks = encoder.sentences.blocks
    assert (encoder.sentences.token_dim, len(blocks), blocks[0].heads) == (512, 4, 8)
    assert encoder.max_tokens is None
