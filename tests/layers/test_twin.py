import keras
import numpy as np
import pytest

from keras_interest import layers
from tests.helpers import assert_close, randomise, to_numpy
from tests.layers import reference


def built(rng, k, heads=3, features_shape=None):
    layer = layers.TWINAttention(k, heads)
    layer.build((None, None, 6), (None, None, 6), features_shape)
    randomise(layer, rng)
    return layer


@pytest.mark.parametrize(("k", "heads"), [(1, 3), (7, 3), (10, 8), (5, 1), (100, 2)])
def test_follows_the_equations(k, heads, candidates, rng):
    history, values = rng.normal(size=(2, 4, 30, 6))
    features, bias = rng.normal(size=(4, 30, 2, 3)), rng.normal(size=(4, 3, 30))
    mask = rng.random((4, 30)) < [[1], [0.7], [0.15], [0]]
    layer = built(rng, k, heads, features.shape)
    interest, weights = np.zeros_like(candidates), np.zeros((4, 3, 30))
    for b, c in np.ndindex(3, 3):
        at = b, mask[b]
        interest[b, c], weights[b, c, mask[b]] = reference.twin(
            layer, history[at], candidates[b, c], features[at], values[at], bias[b, c, mask[b]]
        )
    history[~mask] = values[~mask] = features[~mask] = bias.swapaxes(1, 2)[~mask] = np.nan
    actual = layer(history, candidates, features, values, mask, bias, return_attention_scores=True)
    assert_close(actual[0], interest, 1e-4)
    assert_close(actual[1], weights, 1e-4)
    assert ((to_numpy(actual[1]) > 0).sum(2) == np.minimum(mask.sum(1), k)[:, None]).all()


@pytest.mark.every_case("jax")
def test_the_heads_take_turns_and_skip_what_is_found():
    layer = layers.TWINAttention(4, heads=2)
    # The heads rank the events 0, 1, 2, 3, 4, 5 and 0, 5, 4, 3, 2, 1.
    features = np.array([[9.0, 9], [5, 1], [4, 2], [3, 3], [2, 4], [1, 5]])[None, :, None]
    inputs = np.zeros((1, 6, 2)), np.zeros((1, 1, 2)), features
    layer(*inputs)
    layer.feature_kernel.assign(np.eye(2)[None])
    _, weights = layer(*inputs, return_attention_scores=True)
    assert np.flatnonzero(to_numpy(weights)).tolist() == [0, 1, 2, 5]


@pytest.mark.every_case("jax")
def test_of_equal_scores_the_latest_are_found_wherever_padding_is(rng):
    mask = rng.random((3, 300)) < 0.5
    _, weights = built(rng, 20)(
        np.zeros((3, 300, 6)), np.ones((3, 1, 6)), history_mask=mask, return_attention_scores=True
    )
    for row, real in zip(to_numpy(weights), mask, strict=True):
        assert np.flatnonzero(row).tolist() == np.flatnonzero(real)[-20:].tolist()


def test_a_history_of_no_width_gives_zeros(candidates, rng):
    interest, weights = built(rng, 3)(np.ones((4, 0, 6)), candidates, return_attention_scores=True)
    assert_close(interest, np.zeros((4, 3, 6)))
    assert tuple(weights.shape) == (4, 3, 0)


@pytest.mark.once
def test_a_compiled_search_of_free_shapes_finds_the_same_and_trains(candidates, rng):
    layer, inputs = built(rng, 5), [keras.Input((None, 6)), keras.Input((None, 6))]
    model = keras.Model(inputs, layer(*inputs))
    model.compile("sgd", "mse", jit_compile=True)
    for length in (40, 3, 17):
        history = rng.normal(size=(4, length, 6))
        expected = [
            [reference.twin(layer, history[b], q)[0] for q in candidates[b]] for b in range(4)
        ]
        assert_close(model.predict_on_batch([history, candidates]), np.array(expected), 1e-4)
    before = model.get_weights()
    model.train_on_batch([history, candidates], candidates)
    assert not any(map(np.allclose, before, model.get_weights()))


def test_bad_arguments(history, candidates, rng):
    with pytest.raises(ValueError, match="`k` must be positive"):
        layers.TWINAttention(0)
    with pytest.raises(ValueError, match="`features` must have shape"):
        layers.TWINAttention()(history, candidates, history)
    with pytest.raises(ValueError, match="built without `features`"):
        built(rng, 2)(history, candidates, history[:, :, None])
