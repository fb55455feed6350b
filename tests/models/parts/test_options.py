import keras
import numpy as np
import pytest

import keras_interest as ki
from tests.helpers import SMALL, assert_close, model_inputs, raw_request, rich_schema, to_numpy

pytestmark = pytest.mark.once

PLAIN = ki.Schema(ki.Vocabulary("abcdef"))
INPUTS = {"history": np.array([[2, 3, 4]]), "candidates": np.array([[5, 6]])}


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("pooling", {"pooling": "sum"}),
        ("pooling", {"position": "none"}),
        ("pooling", {"head_activation": "prelu"}),
        ("din", {"attention_score": "additive"}),
        ("din", {"attention_softmax": False}),
        ("din", {"attention_units": (3,)}),
        ("din", {"attention_activation": "sigmoid"}),
        ("dien", {"attention_score": "mlp"}),
        ("dien", {"gru_variant": "aigru"}),
        ("bst", {"blocks": 2}),
        ("bst", {"position": "none"}),
        ("bst", {"heads": 2}),
        ("dcgn", {"bidirectional": True}),
    ],
)
def test_an_option_changes_the_scores(name, option):
    def scores(**options):
        keras.utils.set_random_seed(0)
        return to_numpy(ki.models.MODELS[name](PLAIN, **SMALL, **options)(INPUTS))

    np.testing.assert_array_equal(scores(), scores())
    assert not np.array_equal(scores(**option), scores())


@pytest.mark.parametrize(
    ("weight", "training", "count"), [(1, True, 1), (1, False, 0), (0, True, 0)]
)
def test_diens_auxiliary_loss(weight, training, count):
    options = {"auxiliary_weight": weight, "auxiliary_score": "mlp"}
    model = ki.models.DIEN(PLAIN, **SMALL, **options)
    model(INPUTS, training=training)
    assert len(model.losses) == count


def test_times_and_user_ids_are_inputs_only_on_request(rng):
    model = ki.models.DIN(rich_schema(), **SMALL)
    assert not {"history_age", "user"} & set(model.input)
    assert ki.models.schema_of(model).users is None

    model = ki.models.DIN(rich_schema(), **SMALL, position="time")
    inputs = model_inputs(model, raw_request(rich_schema(), [3], rng))
    older = inputs | {"history_age": inputs["history_age"] * 100}
    assert not np.allclose(to_numpy(model(older)), to_numpy(model(inputs)))


@pytest.mark.parametrize(
    ("option", "message"),
    [({"position": "time"}, "no time column"), ({"user_id": True}, "user ids")],
)
def test_options_that_the_data_cant_meet(option, message):
    with pytest.raises(ki.InputError, match=message):
        ki.models.DIN(PLAIN, **option)


def test_an_item_without_events_is_the_unknown_id_plus_its_features():
    brand = ki.Categorical("brand", ki.Vocabulary("xy"))
    schema = ki.Schema(
        ki.Vocabulary("abc"), [brand], {"brand": brand.encode(list("xxy"))}, np.array([4, 1, 0])
    )
    encoder = ki.models.ItemEncoder(schema, 4, scale=2.0)
    vectors = encoder(schema.items.encode(["", "never seen", "b", "c"]))
    ids, brands = map(to_numpy, encoder.trainable_weights)
    assert len(ids) == 4
    assert_close(
        vectors / 2, np.array([np.zeros(4), ids[1], ids[3] + brands[2], ids[1] + brands[3]])
    )


def test_a_feature_may_be_named_like_any_operation(tmp_path):
    def build(*names):
        keras.backend.clear_session()  # Keras numbers its names from the start again.
        return ki.models.DIN(ki.Schema(PLAIN.items, context_features=[*map(ki.Numeric, names)]))

    names = {operation.name for operation in build().operations} - {"history", "candidates"}
    assert {"items", "head", "add"} < names
    build(*names).save(tmp_path / "model.keras")
    assert names < set(keras.saving.load_model(tmp_path / "model.keras").input)


def test_invalid_schemas():
    items, price = ki.Vocabulary("ab"), ki.Numeric("price")
    with pytest.raises(ValueError, match="distinct"):
        ki.Vocabulary("aa")
    with pytest.raises(ValueError, match="'time' is taken"):
        ki.Schema(items, context_features=[ki.Numeric("time")])
    with pytest.raises(ValueError, match="'price' is taken"):
        ki.Schema(items, user_features=[price], context_features=[price])
    with pytest.raises(ValueError, match="ASCII"):
        ki.Schema(items, context_features=[ki.Numeric("a/b")])
    with pytest.raises(ValueError, match="a row for each item"):
        ki.models.DIN(ki.Schema(items, [price], {"price": np.ones(3)}))
