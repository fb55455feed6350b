import numpy as np
import pytest

from keras_interest import layers
from tests.helpers import assert_close, to_numpy


def counting(layer, input_shape):
    """Make row `i` of the layer's one table hold `i`."""
    layer.build(input_shape)
    (table,) = layer.trainable_weights
    table.assign(np.arange(table.shape[0], dtype="float32")[:, None])
    return layer


def test_padding_unknown_and_out_of_range_ids():
    layer = counting(layers.IdEmbedding(5, 1), (None,))
    layer.table.embeddings.assign(layer.table.embeddings + 10)
    assert_close(layer(np.array([0, 1, 4, 5, -3]))[:, 0], [0, 11, 14, 11, 11])


def test_pooled_ids_are_averaged():
    layer = counting(layers.IdEmbedding(9, 1, pool=True), (None, 3))
    assert_close(layer(np.array([[2, 6, 0], [0, 0, 0]])), [[4], [0]])


def test_training_sends_some_ids_to_the_unknown_row_but_never_padding():
    layer = counting(layers.IdEmbedding(5, 1, unknown_rate=0.2), (None, 2))
    rows = to_numpy(layer(np.tile([3, 0], (4000, 1)), training=True))[..., 0]
    assert set(rows[:, 0]) == {1, 3}
    assert (rows[:, 0] == 1).mean() == pytest.approx(0.2, abs=0.03)
    assert not rows[:, 1].any()


def test_numbers(rng):
    layer = layers.NumericEmbedding(1, mean=10, scale=2)
    layer.build((None,))
    layer.kernel.assign([[2.0]])
    # asinh(1) = 0.881374
    assert_close(layer(np.array([12, 10, np.nan, np.inf]))[:, 0], [1.762747, 0, 0, 0])

    x, layer = rng.normal(size=(2, 5, 3)), layers.NumericEmbedding(4, 1, 3, vector=True)
    assert_close(layer(x), np.arcsinh((x - 1) / 3) @ to_numpy(layer.kernel))


def test_recency_counts_real_events_back_from_the_latest(mask):
    layer = counting(layers.RecencyEmbedding(4), (None, None, 1))
    positions = to_numpy(layer(np.full((4, 5, 1), 10.0), mask=mask))[..., 0] - 10
    assert positions[mask].tolist() == [3, 3, 2, 1, 0, 1, 0, 2, 1, 0]


def test_age_buckets_double(rng):
    layer = counting(layers.AgeEmbedding(1), (None,))
    assert_close(layer(np.array([-5, 0, 1, 2, 3, 4, 8192, 1e12]))[:, 0], [0, 0, 1, 2, 2, 3, 14, 29])
    ages = rng.integers(1, 10**7, 50)
    assert_close(layer(ages)[:, 0], np.floor(np.log2(ages)) + 1)


def test_random_negatives_are_uniform_over_the_other_real_ids():
    layer, ids = layers.RandomNegatives(6), np.full(3000, 3)
    drawn = to_numpy(layer(ids, training=True)).astype(int)
    np.testing.assert_allclose(np.bincount(drawn) / 3000, [0, 0, 1 / 3, 0, 1 / 3, 1 / 3], rtol=0.1)
    assert_close(layer(ids), ids)


def test_a_distance_counts_real_events_alone():
    layer = layers.DistanceBias(heads=2, max_distance=3)
    layer.build((None, None))
    layer.bias.assign(np.array([[0, 1], [2, 3], [4, 5]]) / 10)
    bias = to_numpy(layer(np.array([[True, True, False, True, True]])))
    assert_close(bias[0, :, 4][:, [0, 1, 3, 4]], np.array([[4, 4, 2, 0], [5, 5, 3, 1]]))
