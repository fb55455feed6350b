import keras
import numpy as np
import pytest

from keras_interest import layers
from tests.helpers import assert_close, randomise, to_numpy
from tests.layers.reference import sigmoid


def test_glu_interest_extractor(history, mask, rng):
    layer, user = layers.GLUInterestExtractor(max_positions=3), rng.normal(size=(4, 2))
    layer.build(history.shape, user.shape)
    randomise(layer, rng)
    w1, w2, bias, w3, w4 = map(to_numpy, layer.weights)
    expected = np.zeros_like(history)
    for b, t in zip(*np.nonzero(mask), strict=True):
        e, u = history[b, t], user[b]
        f = e * sigmoid(e @ w1 + u @ w2 + bias)
        expected[b, t] = f * sigmoid(f @ w3[:, 0] + u @ w4[:, min(mask[b, t + 1 :].sum(), 2)])
    history[~mask] = np.nan
    assert_close(layer(history, user, mask), expected)


@pytest.mark.parametrize("partners", ["history", "candidates"])
def test_bilinear_cross(partners, history, candidates, mask, rng):
    layer, real = layers.BilinearCross(partners), mask[:, :3]
    layer.build(candidates.shape, history.shape)
    randomise(layer, rng)
    expected = np.zeros_like(candidates)
    for b, j in zip(*np.nonzero(real), strict=True):
        others = candidates[b, real[b] & (np.arange(3) != j)]
        crosses = [
            (candidates[b, j] @ to_numpy(layer.kernel)) * v
            for v in (history[b, mask[b]] if partners == "history" else others)
        ]
        expected[b, j] = np.mean(crosses, axis=0) if crosses else 0
    history[~mask] = candidates[~real] = np.nan
    assert_close(layer(candidates, history, real, mask), expected)


def test_masks_come_from_keras_and_are_passed_on():
    embed = keras.layers.Embedding(9, 4, mask_zero=True)
    padded, plain, user = np.array([[3, 0, 5, 0]]), np.array([[3, 5]]), np.ones((1, 4))
    glu, cross = layers.GLUInterestExtractor(), layers.BilinearCross("candidates")
    for run in (lambda ids: glu(embed(ids), user), lambda ids: cross(embed(ids))):
        assert_close(layers.MaskedPooling()(run(padded)), to_numpy(run(plain)).mean(1))


def test_invalid_input(history, candidates):
    with pytest.raises(ValueError, match="needs `history`"):
        layers.BilinearCross()(candidates)
    with pytest.raises(ValueError, match=r"`user` must have shape \(B, D\)"):
        layers.GLUInterestExtractor()(history, candidates)
