"""What a Keras user does without thinking is right, or is refused with the remedy."""

import keras
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import keras_interest as ki
from tests.helpers import assert_close, randomise, rich_schema, run_python, to_numpy

RANDOM = np.random.default_rng(0)
X = {"history": RANDOM.integers(2, 12, (40, 3)), "candidates": RANDOM.integers(2, 12, (40, 4))}
Y = np.c_[np.ones(40), RANDOM.choice([-1, 0, 0, 1], (40, 3))].astype("float32")


def ranker(**changes):
    schema = ki.Schema(**{"items": ki.Vocabulary("abcdefghij"), "has_labels": True} | changes)
    plain = {"unknown_rate": 0.0, "embedding_dropout": 0.0, "head_activation": "relu"}
    model = ki.models.Pooling(schema, embedding_dim=4, head_units=(4,), **plain)
    randomise(model, np.random.default_rng(0), 0.3)
    return model


def log_losses(model):
    logits = to_numpy(model(X))
    return (np.logaddexp(0, logits) - Y * logits) * (Y >= 0) / (Y >= 0).sum(1, keepdims=True)


@pytest.mark.parametrize(
    "make", [lambda: ki.layers.IdEmbedding(22, 4), lambda: ki.models.ItemEncoder(rich_schema(), 4)]
)
@pytest.mark.every_case("jax", "torch")
def test_our_embeddings_mask_padding(make, tmp_path):
    ids = keras.Input((None,), dtype="int32")
    model = keras.Model(ids, keras.layers.GlobalAveragePooling1D()(make()(ids)))
    model.save(tmp_path / "model.keras")
    for each in (model, keras.saving.load_model(tmp_path / "model.keras")):
        assert_close(each(np.array([[2, 0, 3, 0]])), model(np.array([[2, 3]])))


def test_a_mask_on_the_logits_leaves_candidates_out_of_the_loss():
    logits = keras.layers.Masking()(np.array([[[1.0], [2.0], [0.0]]], "float32"))
    for loss in (ki.losses.LogLoss(), ki.losses.SampledSoftmax()):
        masked = keras.ops.squeeze(logits, -1)
        masked._keras_mask = logits._keras_mask
        expected = loss(np.array([[1.0, 0, -1]]), np.array([[1.0, 2, 0]]))
        assert_close(loss(np.array([[1.0, 0, 0]]), masked), expected)


@pytest.mark.every_case("jax", "torch")
def test_frozen_layers_stay_frozen_after_loading(tmp_path):
    model = ki.models.Recommender(ki.models.DIEN(rich_schema(), embedding_dim=4, head_units=(4,)))
    for layer in model.layers:
        layer.trainable = False
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert not loaded.trainable_variables
    for layer in (*loaded.layers, *model.layers):
        layer.trainable = True
    assert len(loaded.trainable_variables) == len(model.trainable_variables) > 20


@pytest.mark.every_case("jax", "torch")
def test_names_of_losses_and_metrics_stand_for_their_forms_for_logits(tmp_path):
    model = ki.models.Recommender(ranker())
    model.compile("adam", "binary_crossentropy", metrics=["AUC"])
    model.save(tmp_path / "model.keras")
    logits = to_numpy(model(X))
    for each in (model, keras.saving.load_model(tmp_path / "model.keras")):
        found = each.evaluate(X, Y, batch_size=40, verbose=0, return_dict=True)
        assert found["loss"] == pytest.approx(log_losses(model).sum(1).mean(), 1e-4)
        assert found["AUC"] == pytest.approx(roc_auc_score(Y[Y >= 0], logits[Y >= 0]), abs=0.01)
    model.compile("adam", "bce", metrics=["accuracy"])
    clicks = np.maximum(Y, 0)
    assert model.evaluate(X, clicks, verbose=0)[1] == pytest.approx(np.mean((logits > 0) == clicks))


@pytest.mark.once
def test_what_expects_probabilities_is_refused():
    model = ranker()
    for loss in (keras.losses.BinaryCrossentropy(), "sparse_categorical_crossentropy"):
        with pytest.raises(ValueError, match="from_logits=True"):
            model.compile("adam", loss)
    for metric in (keras.metrics.AUC(), keras.metrics.BinaryAccuracy(), "Recall"):
        with pytest.raises(ValueError, match="returns logits"):
            model.compile("adam", "bce", metrics=[metric])
    suited = [keras.metrics.AUC(from_logits=True), keras.metrics.Recall(0), ki.metrics.Precision()]
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True), metrics=suited)
    own = ki.models.Ranker(model.input, keras.layers.Activation("sigmoid")(model.output))
    own.compile("adam", keras.losses.BinaryCrossentropy(), metrics=[keras.metrics.AUC()])


def test_weights_of_classes_and_of_candidates():
    model, weights = ranker(), np.where(Y == 1, 9.0, 1.0)
    model.compile(keras.optimizers.SGD(0.0), ki.losses.LogLoss())
    expected = pytest.approx((weights * log_losses(model)).sum(1).mean(), 1e-4)
    assert model.evaluate(X, Y, sample_weight=weights, verbose=0) == expected
    assert model.fit(X, Y, class_weight={1: 9.0}, verbose=0).history["loss"][0] == expected
    with pytest.raises(ValueError, match="one weight for each"):
        ki.losses.SampledSoftmax()(Y, model(X), weights)


@pytest.mark.every_case("jax")
def test_class_weights_with_a_data_set_of_slates_are_refused(shop):
    data = ki.data.split(ki.data.read_events(shop[0]), max_history=4)
    model = ki.models.Pooling(data.schema, embedding_dim=4, head_units=(4,))
    model.compile("adam", ki.losses.LogLoss())
    with pytest.raises((ValueError, RuntimeError), match="class_weight"):
        model.fit(data.train, class_weight={0: 1.0, 1: 9.0}, verbose=0)


@pytest.mark.every_case("jax", "torch")
@pytest.mark.parametrize("compose", [lambda model: model, ki.models.Recommender])
def test_a_model_from_a_config_needs_its_weights(compose, tmp_path):
    shelf = ki.Categorical("shelf", ki.Vocabulary("xy"))
    table = {"shelf": shelf.encode(list("xyyxyyxyyx"))}
    model = compose(ranker(item_features=[shelf], item_table=table))
    model.save_weights(tmp_path / "a.weights.h5")
    by_list, by_file = (type(model).from_config(model.get_config()) for _ in range(2))
    for use in (ki.models.schema_of, lambda each: each(X)):
        with pytest.raises(ValueError, match="made from a config"):
            use(by_list)
    by_list.set_weights(model.get_weights())
    by_file.load_weights(tmp_path / "a.weights.h5")
    for each in (by_list, by_file):
        assert_close(each(X), model(X))
    clone = keras.models.clone_model(model)
    assert ki.models.schema_of(clone).item_table["shelf"][:3].tolist() == [2, 3, 3]


@pytest.mark.once
def test_the_legacy_format_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"`\.keras` file"):
        ranker().save(tmp_path / "model.h5")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("places", [[0, 1, 2], [3, 4, 5], [0, 2, 5]])
@pytest.mark.every_case("jax", "torch")
def test_the_auxiliary_loss_pairs_events_across_padding(places, rng):
    states, history, negatives = values = rng.normal(size=(3, 2, 3, 4))
    padded, mask = np.full((3, 2, 6, 4), np.nan, "float32"), np.zeros((2, 6), bool)
    padded[:, :, places], mask[:, places] = values, True
    layer = ki.layers.AuxiliaryLoss()
    layer(*padded, mask, training=True)
    hits, misses = ((states[:, :-1] * e[:, 1:]).sum(-1) for e in (history, negatives))
    assert_close(layer.losses[0], (np.logaddexp(0, -hits) + np.logaddexp(0, misses)).mean())


@pytest.mark.once
def test_attention_through_predict(shop):
    data = ki.data.split(ki.data.read_events(shop[0]), max_history=6, batch_size=512)
    attention = ki.models.attention_of(ki.models.DIN(data.schema, embedding_dim=4, head_units=(4,)))
    found, (inputs, _) = attention.predict(data.train, verbose=0), data.train[1]
    assert (found.shape, inputs["history"].shape[1]) == ((len(data.train.rows), 16, 6), 4)
    start = len(data.train.rows_in(0))
    expected = to_numpy(attention({name: inputs[name] for name in attention.input}))
    assert_close(found[start : start + 512], np.pad(expected, [(0, 0), (0, 0), (0, 2)]))


@pytest.mark.once
def test_stock_fit_evaluate_and_predict_refuse_another_vocabulary(shop):
    log = ki.data.read_events(shop[0])
    data, other = (ki.data.split(log, max_history=4, refit=refit) for refit in (False, True))
    model = ki.models.Pooling(data.schema, embedding_dim=4, head_units=(4,))
    model.compile("adam", ki.losses.SampledSoftmax())
    uses = (
        model.fit,
        model.evaluate,
        model.predict,
        lambda x: model.fit(data.train, validation_data=x),
    )
    for use in uses:
        with pytest.raises(ki.InputError, match="another schema"):
            use(other.test)


@pytest.mark.once
def test_the_star_import_needs_no_extra():
    code = "import sys; sys.modules['tensorflow_recommenders'] = None\n"
    assert (
        run_python("-c", f"{code}from keras_interest import *; print(Schema.__name__)")
        == "Schema\n"
    )


@pytest.mark.once
def test_loss_scaling_skips_an_overflow_in_any_lookup_of_an_id():
    import tensorflow as tf

    keras.config.set_dtype_policy("mixed_float16")
    model = ranker()
    model.compile("sgd", ki.losses.LogLoss())
    table = model.get_layer("items").ids.table.embeddings
    before, values = to_numpy(table), tf.constant([[np.inf] * 4, [1.0] * 4])
    model.optimizer.apply([tf.IndexedSlices(values, tf.constant([3, 3]), tf.shape(table))], [table])
    np.testing.assert_array_equal(to_numpy(table), before)
