"""What is particular to one model."""

import keras
import numpy as np
import pytest

import keras_interest as ki
from tests.helpers import SMALL, assert_close, randomise, to_numpy
from tests.layers import reference

pytestmark = pytest.mark.once

KIND = ki.Categorical("kind", ki.Vocabulary("xyz"))
# Items 2 to 7 are of the kinds x, x, y, y, z and none.
SCHEMA = ki.Schema(
    ki.Vocabulary("abcdef"), [KIND], {"kind": KIND.encode([*"xxyyz", ""])}, has_times=True
)
HOUR = 3600.0


def only(model, kind):
    (layer,) = (layer for layer in model.layers if isinstance(layer, kind))
    return layer


def request(model, history, candidates, ages=None):
    inputs = {
        "history": np.array([history]),
        "history_age": np.array([ages or [0.0] * len(history)]),
        "candidates": np.array([candidates]),
    }
    return {name: inputs[name] for name in model.input}


@pytest.mark.parametrize("position", [None, "recency"])
def test_bst_is_the_plain_transformer_over_history_and_candidate(position, rng):
    model = ki.models.BST(SCHEMA, **SMALL, position=position)
    randomise(model, rng, 0.3)
    block = only(model, ki.layers.TransformerBlock)
    read_out = keras.Model(model.input, only(model, keras.layers.Dense).input)
    actual = read_out(request(model, [2, 0, 5, 3], [4, 7], [HOUR, 9.0, 60.0, 1.0]))

    items = to_numpy(model.get_layer("items")(np.arange(8)))
    if position is None:
        positions = only(model, ki.layers.AgeEmbedding)(np.array([HOUR, 60.0, 1.0, 0.0]))
    else:
        positions = only(model, keras.layers.Embedding)(np.array([3, 2, 1, 0]))
    for index, candidate in enumerate([4, 7]):
        sequence = np.hstack([items[[2, 5, 3, candidate]], to_numpy(positions)])
        assert_close(actual[0, index], reference.transformer(block, sequence)[0][-1], 1e-4)


def test_bst_flattens_from_the_right_and_zeroes_padding():
    model = ki.models.BST(SCHEMA, **SMALL, read_out="flatten", blocks=2, position_dim=2)
    flat = keras.Model(model.input, only(model, keras.layers.Flatten).output)
    positions = to_numpy(flat(request(model, [2, 0, 5, 0], [4]))).reshape(50, 10)
    assert np.flatnonzero(positions.any(axis=1)).tolist() == [48, 49]


def test_dsin_sees_the_latest_events_of_the_latest_sessions():
    model = ki.models.DSIN(SCHEMA, **SMALL, max_sessions=2, session_length=2)
    ages = [9 * HOUR, 5 * HOUR, 5 * HOUR - 60, 5 * HOUR - 120, 60.0]
    inputs = request(model, [2, 3, 4, 5, 6], [7], ages)
    weights = to_numpy(ki.models.attention_of(model)(inputs))[0, 0]
    assert (weights > 0).tolist() == [False, False, True, True, True]
    assert (weights[2], weights.sum()) == pytest.approx((weights[3], 1))
    assert_close(model(request(model, [4, 5, 6], [7], ages[2:])), model(inputs))


@pytest.mark.parametrize("branch", ["din", "dien"])
def test_sim_sees_the_recent_events_and_the_latest_that_match(branch):
    model = ki.models.SIM(SCHEMA, **SMALL, search_events=2, recent_events=1, recent_branch=branch)
    inputs = request(model, [2, 3, 4, 2, 7, 5], [3, 4, 6, 7])
    weights = to_numpy(ki.models.attention_of(model)(inputs))[0]
    assert [np.flatnonzero(row).tolist() for row in weights] == [[1, 3, 5], [2, 5], [5], [5]]
    assert weights.sum(axis=1) == pytest.approx([1, 1, 0.5, 0.5])
    assert np.isfinite(to_numpy(model(inputs))).all()


@pytest.mark.parametrize("timed", [True, False])
def test_hstu_scores_the_cosine_of_its_last_state(timed, rng):
    model = ki.models.HSTU(ki.Schema(SCHEMA.items, has_times=timed), **SMALL)
    randomise(model, rng, 0.3)
    assert ("history_age" in model.input) == timed
    items = to_numpy(model.get_layer("items")(np.arange(8)))
    states, times = items[[2, 5, 3]], [-HOUR, -60, -5] if timed else None
    for block in (layer for layer in model.layers if isinstance(layer, ki.layers.HSTUBlock)):
        states, weights = reference.hstu(block, states, times, 0)
    inputs = request(model, [2, 0, 5, 3], [4, 7], [HOUR, 9.0, 60.0, 5.0])
    expected = only(model, ki.layers.CosineHead)(states[-1:], items[None, [4, 7]])
    assert_close(model(inputs), expected, 2e-4)
    assert_close(to_numpy(ki.models.attention_of(model)(inputs))[0, 0, [0, 2, 3]], weights[-1])


@pytest.mark.parametrize("timed", [True, False])
def test_twin_sees_the_recent_events_and_the_best_scoring_without_a_category(timed):
    schema = ki.Schema(SCHEMA.items, has_times=timed)
    model = ki.models.TWIN(schema, **SMALL, search_events=2, recent_events=1, heads=1)
    assert ("history_age" in model.input) == timed
    # With these weights, an item scores highest for itself.
    search = only(model, ki.layers.TWINAttention)
    model.get_layer("items").ids.table.embeddings.assign(np.eye(8))
    for dense in (search.query, search.key):
        dense.kernel.assign(np.eye(8))
    inputs = request(model, [2, 3, 2, 0, 3, 4, 5], [2, 3])
    weights = to_numpy(ki.models.attention_of(model)(inputs))[0]
    assert [np.flatnonzero(row).tolist() for row in weights] == [[0, 2, 6], [1, 4, 6]]
    assert weights.sum(axis=1) == pytest.approx([1, 1])
    assert weights[0, 0] != pytest.approx(weights[0, 2])  # One item, but two recencies.


@pytest.mark.parametrize(
    ("names", "given", "expected"),
    [
        (["location", "Sub-Category"], None, "Sub-Category"),
        (["brand", "cate_id"], None, "cate_id"),
        (["brand", "colour"], None, "brand"),
        (["brand", "genres"], "brand", "brand"),
        (["brand", "genre/style"], None, "genre/style"),
    ],
)
def test_sims_choice_of_feature(names, given, expected):
    features = [ki.Numeric("class_size"), *(ki.Categorical(n, KIND.vocabulary) for n in names)]
    schema = ki.Schema(SCHEMA.items, features, {f.name: np.ones(6) for f in features})
    assert schema.category(given).name == expected
    assert ki.models.SIM(schema, **SMALL, category_feature=given).name == "sim"


@pytest.mark.parametrize(
    ("name", "schema", "options", "message"),
    [
        ("dsin", ki.Schema(SCHEMA.items), {}, "DSIN needs the time.*no time column"),
        ("bst", ki.Schema(SCHEMA.items), {"position": "time"}, "position=time needs the time"),
        ("din", ki.Schema(SCHEMA.items), {"time_decay": True}, "time_decay=true needs the time"),
        ("din", SCHEMA, {"embedding_l2": 0.1}, "`item_counts`"),
        ("sim", ki.Schema(SCHEMA.items), {}, "Give an item table"),
        ("sim", SCHEMA, {"category_feature": "brand"}, "can't be 'brand'.*are: kind"),
    ],
)
def test_data_that_doesnt_suit_the_model(name, schema, options, message):
    with pytest.raises(ki.InputError, match=message):
        ki.models.MODELS[name](schema, **options)


def test_dcgn_without_attention_is_a_plain_gru_over_the_gated_history():
    model = ki.models.DCGN(SCHEMA, **SMALL, use_attention=False)
    gates, augru = only(model, ki.layers.GLUInterestExtractor), only(model, ki.layers.AUGRU)
    gated, state = keras.Model(model.input, [gates.output, augru.output])(
        request(model, [2, 5, 3], [4])
    )
    gru = keras.layers.GRU(8, use_cudnn=False)
    gru.build((None, None, 8))
    gru.set_weights(augru.get_weights())
    assert_close(state, gru(4 * to_numpy(gated)))  # With `open_gates`.
    with pytest.raises(ValueError, match="no attention"):
        ki.models.attention_of(model)


def test_dcgn_crosses_with_the_slate_only_on_request():
    for partners, depends in (("history", False), ("candidates", True)):
        model = ki.models.DCGN(SCHEMA, **SMALL, cross_partners=partners)
        first, second = (to_numpy(model(request(model, [2], [4, c])))[0, 0] for c in (5, 6))
        assert (abs(first - second) > 1e-5) == depends
