import keras
import numpy as np
import pytest

from keras_interest import layers
from tests.helpers import assert_close, to_numpy

DAYS = np.array([[400.0, 3, 0.5, 0]])


def test_time_decay_starts_at_a_half_and_never_favours_the_old():
    layer = layers.TimeDecay()
    assert_close(layer(DAYS * 86_400), -0.5 * np.log(1 + DAYS))
    assert_close(layer(np.array([[-5.0, np.nan]])), np.zeros((1, 2)))
    layer.raw_rate.assign(-30.0)
    assert (to_numpy(layer(DAYS * 86_400)) <= 0).all()


@pytest.mark.parametrize("normalised", [True, False])
def test_time_decay_scales_attention_and_pooling(normalised, rng):
    history, query = rng.normal(size=(1, 4, 3)), rng.normal(size=(1, 3))
    bias, real = layers.TimeDecay()(DAYS * 86_400), np.array([[True, True, False, True]])
    scores, decay = history[0] @ query[0], (real * (1 + DAYS) ** -0.5)[0]

    weights = decay * (np.exp(scores) if normalised else scores)
    actual = layers.ActivationUnit("dot", normalised)(history, query, real, attention_bias=bias)
    assert_close(actual[0], weights @ history[0] / (weights.sum() if normalised else 1))
    actual = layers.MaskedPooling("mean" if normalised else "sum")(history, real, bias)
    assert_close(actual[0], decay @ history[0] / (decay.sum() if normalised else 1))


def test_pooling_with_a_bias_takes_its_mask_from_keras():
    embed, pool = keras.layers.Embedding(9, 4, mask_zero=True), layers.MaskedPooling()
    actual = pool(embed(np.array([[3, 0]])), attention_bias=np.zeros((1, 2)))
    assert_close(actual, embed(np.array([3])))


@pytest.mark.parametrize("counting", ["once", "each"])
def test_mini_batch_aware_l2_and_its_gradient(counting, rng):
    table, ids = rng.normal(size=(30, 3)).astype("float32"), rng.integers(30, size=(6, 5))
    counts = np.r_[0, 0, rng.integers(1, 50, 25)]  # The last three ids have none.
    layer = layers.MiniBatchAwareL2(counts, 0.3, counting)

    def penalty(table):
        layer(keras.ops.take(table, ids, axis=0), ids, training=True)
        return layer.losses[0]

    c = np.bincount(ids.ravel(), minlength=30)
    shares = np.zeros(30)
    shares[2:27] = (c if counting == "each" else c > 0)[2:27] / counts[2:]
    assert_close(penalty(table), 0.3 / 2 * shares @ np.square(table).sum(1))
    gradient = keras.ops.convert_to_tensor(keras.ops.grad(penalty)(table), sparse=False)
    assert_close(gradient, 0.3 * shares[:, None] * table)
    assert_close(layer(table[ids], ids), table[ids])
    assert layer.losses == []


def test_the_penalty_reads_only_the_batchs_rows():
    penalty = layers.MiniBatchAwareL2([0, 0, 4, 4], 1.0)
    embedding = layers.IdEmbedding(4, 2, unknown_rate=0.0, regularizer=penalty)
    embedding.build((None,))
    embedding.table.embeddings.assign([[np.nan] * 2, [np.nan] * 2, [2.0, 2.0], [np.nan] * 2])
    embedding(np.array([2, 2]), training=True)
    assert_close(embedding.losses[0], 1.0)


def test_invalid_input():
    with pytest.raises(ValueError, match="a count for each id"):
        layers.MiniBatchAwareL2([3, -1])
    with pytest.raises(ValueError, match="a vector for each id"):
        layers.MiniBatchAwareL2([3])(np.ones((2, 3)), np.ones((2, 3)))
