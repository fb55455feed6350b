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


BLOCKS = {
    "plain": lambda: layers.TransformerBlock(3),
    "more heads than channels": lambda: layers.TransformerBlock(8),
    "norm first": lambda: layers.TransformerBlock(3, normalize_first=True),
    "relu": lambda: layers.TransformerBlock(2, weighting="relu"),
    "low rank": lambda: layers.LowRankTransformerBlock(3, rank=4),
}


@pytest.mark.parametrize("kind", BLOCKS)
def test_self_attention(kind, history, mask, rng):
    block, bias = built(BLOCKS[kind](), history.shape, rng), rng.normal(size=(4, 5))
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


@pytest.mark.parametrize(("weighting", "causal"), [("softmax", False), ("relu", True)])
def test_a_window_counts_real_positions_only(weighting, causal, rng):
    x, bias, mask = rng.normal(size=(3, 12, 6)), rng.normal(size=(3, 12)), rng.random((3, 12)) < 0.7
    mask[0], mask[2], expected = True, False, np.zeros_like(x)
    block = built(layers.WindowTransformerBlock(2, window=3, weighting=weighting), x.shape, rng)
    for b in range(2):
        ahead = -np.subtract.outer(*[np.arange(mask[b].sum())] * 2)
        near = (ahead >= -3) & (ahead <= (0 if causal else 3))
        expected[b, mask[b]], _ = reference.transformer(
            block, x[b, mask[b]], bias[b, mask[b]], near
        )
    x[~mask] = bias[~mask] = np.nan
    assert_close(block(x, mask=mask, attention_bias=bias, use_causal_mask=causal), expected, 1e-4)
    with pytest.raises(ValueError, match="every pair"):
        block(x, return_attention_scores=True)


@pytest.mark.once
def test_a_windows_memory_grows_linearly():
    import tensorflow as tf

    def largest(block, length):
        traced = tf.function(block).get_concrete_function(tf.TensorSpec((1, length, 8)))
        shapes = (y.shape for op in traced.graph.get_operations() for y in op.outputs)
        return max(shape.num_elements() or 0 for shape in shapes)

    window, full = layers.WindowTransformerBlock(2), layers.TransformerBlock(2)
    assert largest(window, 4096) <= 4 * largest(window, 1024)
    assert largest(full, 4096) == 16 * largest(full, 1024)


def test_reduced_initialisation_divides_the_variance_of_queries_and_keys():
    plain, reduced = (layers.TransformerBlock(4, reduced_init=flag) for flag in (False, True))
    for block in (plain, reduced):
        block.build((None, None, 256))
    for name, ratio in {"query": 8, "key": 8, "value": 1}.items():
        before, after = (to_numpy(getattr(block, name).kernel).var() for block in (plain, reduced))
        assert (before, before / after) == pytest.approx((1 / 256, ratio), rel=0.05)


def test_checkpointing_changes_no_gradient(history, mask):
    class Stack(keras.Layer):
        def __init__(self, block, checkpoint):
            super().__init__()
            self.block, self.checkpoint = block, checkpoint

        def call(self, x):
            def run(x):
                return self.block(x, mask=mask)

            return (keras.remat(run) if self.checkpoint else run)(x)

    block, steps = layers.WindowTransformerBlock(2, window=2), []
    block.build(history.shape)
    start = block.get_weights()
    for checkpoint in (False, True):
        block.set_weights(start)
        model = keras.Sequential([keras.Input(batch_shape=history.shape), Stack(block, checkpoint)])
        model.compile(keras.optimizers.SGD(1.0), "mse")
        model.train_on_batch(history, history[::-1].copy())
        steps.append(block.get_weights())
    for before, plain, checkpointed in zip(start, *steps, strict=True):
        assert np.abs(plain - before).max() > 0
        assert_close(checkpointed, plain)


@pytest.mark.parametrize("kind", BLOCKS)
def test_a_candidate_is_the_last_position_of_its_sequence(kind, history, candidates, mask, rng):
    block = built(BLOCKS[kind](), history.shape, rng)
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


@pytest.mark.every_case("jax")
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
