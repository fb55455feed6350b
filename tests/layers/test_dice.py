import keras
import numpy as np
import pytest

from keras_interest.layers import Dice
from tests.helpers import assert_close, randomise, to_numpy
from tests.layers import reference


def test_worked_values():
    # Mean 2 and variance 1, so p is σ(−1) = 0.268941 and σ(1) = 0.731059.
    layer = Dice()
    layer.build((None, 1))
    layer.alpha.assign([0.5])
    assert_close(layer(np.array([[1.0], [3.0]]), training=True), np.array([[0.634471], [2.596588]]))


def test_training_uses_each_channels_moments_over_real_positions(history, mask, rng):
    layer = Dice()
    layer.build(history.shape)
    randomise(layer, rng)
    real = history[mask]
    history[~mask] = np.nan
    expected = reference.dice(real, to_numpy(layer.alpha), real.mean(0), real.var(0))
    assert_close(to_numpy(layer(history, mask=mask, training=True))[mask], expected)


def test_inference_uses_the_moving_averages(history):
    layer = Dice()
    layer(history, training=True)
    expected = reference.dice(history[:1] * 3, 0, history.mean((0, 1)), history.var((0, 1)))
    assert_close(layer(history[:1] * 3), expected)


def test_averages_start_even_and_then_decay():
    layer, means = Dice(momentum=0.5), []
    for value in (2.0, 4.0, 11.0):
        layer(np.full((2, 1), value), training=True)
        means.append(to_numpy(layer.moving_mean)[0])
    assert means == [2, 3, 7]


@pytest.mark.parametrize("case", ["all padding", "frozen", "inference"])
def test_averages_stay_put(history, case):
    layer = Dice()
    layer(history, training=True)
    before = layer.get_weights()
    layer.trainable = case != "frozen"
    result = layer(
        history + 5, np.full((4, 5), case != "all padding"), training=case != "inference"
    )
    assert np.isfinite(to_numpy(result)).all()
    for old, new in zip(before, layer.get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)


def test_takes_its_mask_from_keras():
    embedding, layer = keras.layers.Embedding(5, 3, mask_zero=True), Dice()
    layer(embedding(np.array([[2, 4, 0, 0]])), training=True)
    assert_close(layer.moving_mean, to_numpy(embedding.embeddings)[[2, 4]].mean(0))
