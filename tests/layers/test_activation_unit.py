import keras
import numpy as np
import pytest

from keras_interest.layers import ActivationUnit
from tests.helpers import assert_close, randomise, to_numpy
from tests.layers import reference

SCORES = ["mlp", "dot", "scaled_dot", "additive", "bilinear"]
TWO_EVENTS, QUERY = np.array([[[1.0, 0.0], [0.0, 2.0]]]), np.array([[3.0, 1.0]])


def built(history, candidates, rng, **options):
    layer = ActivationUnit(units=(7, 4), **options)
    layer.build(history.shape, candidates.shape)
    randomise(layer, rng, 0.3)
    return layer


@pytest.mark.parametrize(
    ("softmax", "weights", "interest"),
    [(False, [3, 2], [3, 4]), (True, [0.731059, 0.268941], [0.731059, 0.537883])],
)
def test_worked_values(softmax, weights, interest):
    result = ActivationUnit("dot", softmax)(TWO_EVENTS, QUERY, return_attention_scores=True)
    assert_close(result[0], np.array([interest]))
    assert_close(result[1], np.array([weights]))


@pytest.mark.parametrize("softmax", [False, True])
@pytest.mark.parametrize("score", SCORES)
def test_equation(score, softmax, history, candidates, mask, rng):
    layer = built(history, candidates, rng, score=score, softmax=softmax)
    interest, weights = reference.attention(layer, history, candidates, mask)
    history[~mask] = np.nan
    many = layer(history, candidates, mask, return_attention_scores=True)
    one = layer(history, candidates[:, 1], mask, return_attention_scores=True)
    for actual, expected in zip(
        (*many, *one), (interest, weights, interest[:, 1], weights[:, 1]), strict=True
    ):
        assert_close(actual, expected)


@pytest.mark.parametrize("activation", ["dice", "prelu", "relu", "sigmoid", "swish"])
def test_equation_in_training_ignores_padded_candidates(activation, history, candidates, mask, rng):
    layer = built(history, candidates, rng, activation=activation)
    expected, _ = reference.attention(layer, history, candidates[:, :2], mask, training=True)
    candidate_mask = np.tile([True, True, False], (4, 1))
    assert_close(layer(history, candidates, mask, candidate_mask, training=True)[:, :2], expected)


@pytest.mark.parametrize("score", ["additive", "bilinear"])
def test_widths_may_differ(score, history, candidates, mask, rng):
    layer = built(history, candidates[..., :2], rng, score=score)
    expected, _ = reference.attention(layer, history, candidates[..., :2], mask)
    assert_close(layer(history, candidates[..., :2], mask), expected)


@pytest.mark.parametrize("score", SCORES)
def test_each_candidate_may_have_its_own_history(score, history, candidates, mask, rng):
    layer = built(history, candidates, rng, score=score, softmax=True)
    own, real = (np.stack([np.roll(x, c, 0) for c in range(3)], 1) for x in (history, mask))
    expected = [
        reference.attention(layer, own[:, c], candidates, real[:, c])[0][:, c] for c in range(3)
    ]
    own[~real] = np.nan
    assert_close(layer(own, candidates, real), np.stack(expected, 1))


def test_attention_bias_comes_before_the_softmax():
    layer = ActivationUnit("dot", softmax=True)
    assert_close(layer(TWO_EVENTS, QUERY, attention_bias=np.array([[0.0, 1.0]])), [[0.5, 1.0]])


def test_takes_its_mask_from_keras():
    embedding, layer = keras.layers.Embedding(9, 4, mask_zero=True), ActivationUnit(softmax=True)
    history, candidate = keras.Input((None,), dtype="int32"), keras.Input((), dtype="int32")
    _, weights = layer(embedding(history), embedding(candidate), return_attention_scores=True)
    found = to_numpy(
        keras.Model([history, candidate], weights)([np.array([[3, 0, 5]]), np.array([4])])
    )
    assert found[0, 1] == 0
    assert found.sum() == pytest.approx(1)


def test_invalid_input(history, candidates):
    with pytest.raises(ValueError, match="score='cosine'"):
        ActivationUnit("cosine")
    with pytest.raises(ValueError, match="equally wide"):
        ActivationUnit()(history, candidates[..., :2])
    with pytest.raises(ValueError, match=r"`history` must have shape \(B, T, D\)"):
        ActivationUnit()(history[:, 0], candidates)
