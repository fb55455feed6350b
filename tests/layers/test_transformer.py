import keras
import numpy as np
import pytest

from keras_interest import layers
from tests.helpers import assert_close, randomise, to_numpy
from tests.layers import reference


def built(layer, shape, rng):
    layer.build(shape)
    randomise(layer, rng)
    return layer


@pytest.mark.parametrize("heads", [2, 8])
def test_self_attention(heads, history, mask, rng):
    block, bias = built(layers.TransformerBlock(heads), history.shape, rng), rng.normal(size=(4, 5))
    expected = np.zeros_like(history)
    for b in range(3):
        expected[b, mask[b]], _ = reference.transformer(
            block, history[b, mask[b]], bias[b, mask[b]]
        )
    history[~mask] = bias[~mask] = np.nan
    assert_close(block(history, mask=mask, attention_bias=bias), expected, 1e-4)


def test_causal_attention_gives_each_event_what_its_own_past_would(history, mask, rng):
    block, expected = built(layers.TransformerBlock(2), history.shape, rng), np.zeros_like(history)
    for b, t in zip(*np.nonzero(mask), strict=True):
        expected[b, t] = reference.transformer(block, history[b, : t + 1][mask[b, : t + 1]])[0][-1]
    assert_close(block(history, mask=mask, use_causal_mask=True), expected, 1e-4)


@pytest.mark.parametrize("first", [False, True])
def test_a_candidate_is_the_last_position_of_its_sequence(first, history, candidates, mask, rng):
    block = built(layers.TransformerBlock(3, normalize_first=first), history.shape, rng)
    bias = rng.normal(size=(4, 5))
    outputs, weights = np.zeros_like(candidates), np.zeros((4, 3, 5))
    for b, c in np.ndindex(4, 3):
        sequence = np.vstack([history[b, mask[b]], candidates[b, c]])
        y, attention = reference.transformer(block, sequence, np.append(bias[b, mask[b]], 0))
        outputs[b, c], weights[b, c, mask[b]] = y[-1], attention[-1, :-1]
    history[~mask] = np.nan
    actual = block(history, candidates, mask, attention_bias=bias, return_attention_scores=True)
    assert_close(actual[0], outputs, 1e-4)
    assert_close(actual[1], weights, 1e-4)


def test_takes_its_mask_from_keras_with_or_without_candidates():
    embed, block = keras.layers.Embedding(9, 4, mask_zero=True), layers.TransformerBlock(2)
    padded, plain, candidates = map(np.array, ([[3, 0, 5]], [[3, 5]], [[4]]))
    assert_close(block(embed(padded), embed(candidates)), block(embed(plain), embed(candidates)))
    assert_close(to_numpy(block(embed(padded)))[:, [0, 2]], block(embed(plain)))


def test_session_encoder(history, mask, rng):
    """The four rows become two users' two sessions, of which the last is empty."""
    encoder = built(layers.SessionEncoder(), (2, 2, 5, 6), rng)
    expected = np.zeros((4, 6))
    for b in range(3):
        expected[b] = reference.transformer(encoder.block, history[b, mask[b]])[0].mean(0)
    history[~mask] = np.nan
    actual = encoder(history.reshape(2, 2, 5, 6), mask=mask.reshape(2, 2, 5))
    assert_close(actual, expected.reshape(2, 2, 6), 1e-4)


def test_session_encoder_tells_keras_which_sessions_are_empty():
    ids = np.array([[[3, 0], [0, 0], [4, 5]]])
    interests = layers.SessionEncoder()(keras.layers.Embedding(9, 4, mask_zero=True)(ids))
    assert_close(layers.MaskedPooling()(interests), to_numpy(interests).sum(1) / 2)


def test_bias_encoding(rng):
    sessions = rng.normal(size=(2, 3, 4, 5))
    layer = built(layers.BiasEncoding(), sessions.shape, rng)
    session, position, channel = (to_numpy(weight).ravel() for weight in layer.weights)
    expected = np.zeros_like(sessions)
    for b, k, t, c in np.ndindex(sessions.shape):
        expected[b, k, t, c] = sessions[b, k, t, c] + session[k] + position[t] + channel[c]
    assert_close(layer(sessions), expected)
