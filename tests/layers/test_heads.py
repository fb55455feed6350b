"""Pooling, the MLP head and the auxiliary loss."""

import itertools

import numpy as np
import pytest

from keras_interest.layers import AuxiliaryLoss, MaskedPooling, MLPHead
from tests.helpers import assert_close, randomise
from tests.layers import reference


@pytest.mark.parametrize(("mode", "worked"), [("sum", 4.0), ("mean", 2.0)])
def test_pooling(mode, worked, history, mask):
    layer = MaskedPooling(mode)
    assert_close(layer(np.array([[[1.0], [np.nan], [3.0]]]), np.array([[1, 0, 1]])), [[worked]])
    pooled = [getattr(row[real], mode)(0) for row, real in zip(history[:3], mask[:3], strict=True)]
    assert_close(layer(history, mask), np.array([*pooled, np.zeros(6)]))


def test_head_worked_value():
    # relu([2, 3]·[[1, −1], [1, 0]] + [0, 1]) = [5, 0], and [5, 0]·[2, 7] + 1 = 11.
    head = MLPHead([2], "relu")
    head.build([(None, 1), (None, None, 1)])
    head.set_weights(list(map(np.array, ([[1, -1], [1, 0]], [0, 1], [[2], [7]], [1]))))
    assert_close(head([np.array([[2.0]]), np.array([[[3.0]]])]), [[11.0]])


@pytest.mark.parametrize("training", [False, True])
def test_head_equals_an_mlp_on_tiled_inputs(training, candidates, rng):
    user, context = rng.normal(size=(4, 2)), rng.normal(size=(4, 5))
    head = MLPHead((7, 4))
    head.build([user.shape, candidates.shape, context.shape])
    randomise(head, rng)
    real = np.tile([True, False, True], (4, 1))
    rows = [np.concatenate([user[b], candidates[b, c], context[b]]) for b, c in np.argwhere(real)]
    expected = reference.mlp(head, rows, training=training).reshape(4, 2)
    assert_close(head([user, candidates, context], mask=real, training=training)[:, ::2], expected)


def test_head_without_a_candidate_axis_gives_one_logit_a_row():
    assert tuple(MLPHead()(np.ones((4, 2))).shape) == (4, 1)


def test_auxiliary_loss_worked_value():
    # One pair: h = 2, e = 1, e⁻ = −0.5. The loss is −log σ(2) − log σ(1) = 0.126928 + 0.313262.
    layer = AuxiliaryLoss(weight=0.5)
    states, history, negatives = np.array([[2, 9], [9, 1], [9, -0.5]]).reshape(3, 1, 2, 1)
    assert_close(layer(states, history, negatives, training=True), states)
    assert_close(layer.losses[0], 0.220095)


@pytest.mark.parametrize("score", ["dot", "mlp"])
def test_auxiliary_loss_counts_real_pairs_only(score, history, mask, rng):
    states, negatives = rng.normal(size=(2, *history.shape))
    layer = AuxiliaryLoss(0.3, score, (5, 3))
    layer.build(states.shape, history.shape)
    randomise(layer, rng)

    def probability(h, e):
        logit = h @ e if score == "dot" else reference.mlp(layer, [[*h, *e]], "sigmoid")[0]
        return reference.sigmoid(logit)

    terms = [
        np.log(probability(states[b, t], history[b, later]))
        + np.log(1 - probability(states[b, t], negatives[b, later]))
        for b, real in enumerate(mask)
        for t, later in itertools.pairwise(np.flatnonzero(real))
    ]
    states[~mask] = history[~mask] = negatives[~mask] = np.nan
    layer(states, history, negatives, mask, training=True)
    assert_close(layer.losses[0], -0.3 * np.mean(terms))


def test_auxiliary_loss_is_zero_without_pairs_and_absent_at_inference(history):
    layer = AuxiliaryLoss()
    layer(history[:, :1], history[:, :1], history[:, :1], training=True)
    assert_close(layer.losses[0], 0.0)
    layer(history, history, history)
    assert layer.losses == []
