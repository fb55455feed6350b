import keras
import numpy as np
import pytest
from sklearn.metrics import log_loss

from keras_interest import losses
from tests.helpers import assert_close

LABELS, LOGITS = np.array([[1.0, 0, 0, -1]]), np.array([[2.0, 1, 3, 50]])


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (losses.LogLoss, (0.126928 + 1.313262 + 3.048587) / 3),
        (losses.SampledSoftmax, np.log(np.e**2 + np.e + np.e**3) - 2),
        (losses.Pairwise, (0.313262 + 1.313262) / 4),
    ],
)
def test_worked_values_ignore_padding_and_survive_saving(loss, expected):
    restored = keras.losses.deserialize(keras.losses.serialize(loss()))
    assert_close(restored(LABELS, LOGITS), expected)
    assert np.isfinite(float(restored(LABELS, LOGITS * 1e4)))


def test_log_loss_matches_scikit_learn(rng):
    labels, logits = rng.integers(2, size=50).astype(float), rng.normal(size=(50, 1))
    assert_close(losses.LogLoss()(labels, logits), log_loss(labels, 1 / (1 + np.exp(-logits))))


@pytest.mark.parametrize("loss", [losses.SampledSoftmax, losses.Pairwise])
def test_ranking_losses_refuse_single_candidates(loss):
    with pytest.raises(ValueError, match="LogLoss"):
        loss()(np.ones((3, 1)), np.ones((3, 1)))


def test_label_smoothing():
    def smoothed(kind):
        restored = keras.losses.deserialize(keras.losses.serialize(kind(label_smoothing=0.3)))
        return restored(LABELS, LOGITS)

    s = LOGITS[0, :3]
    log_p = s - np.log(np.exp(s).sum())
    assert_close(smoothed(losses.SampledSoftmax), -log_p @ [0.8, 0.1, 0.1])
    y, p = np.array([0.85, 0.15, 0.15]), 1 / (1 + np.exp(-s))
    assert_close(smoothed(losses.LogLoss), -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)))
    p = 1 / (1 + np.exp(s[1:] - s[0]))
    assert_close(smoothed(losses.Pairwise), -np.sum(0.85 * np.log(p) + 0.15 * np.log(1 - p)) / 4)
    with pytest.raises(ValueError, match="label_smoothing=1"):
        losses.LogLoss(1)


@pytest.mark.parametrize("kind", [losses.LogLoss, losses.SampledSoftmax, losses.Pairwise])
def test_a_column_of_sample_weights_weighs_the_rows(kind):
    labels, logits = np.tile(LABELS, (2, 1)), np.vstack([LOGITS, -LOGITS])
    expected = (3 * float(kind()(LABELS, LOGITS)) + 0.5 * float(kind()(LABELS, -LOGITS))) / 2
    assert_close(kind()(labels, logits, np.array([[3.0], [0.5]])), expected)


def log_softmax(x):
    return x - np.log(np.exp(x).sum())


def test_the_correction_subtracts_the_log_of_each_expected_count():
    y_true = np.array([[[1, 0.5], [0, 4.0], [0, 0.1], [-1, 0.0]]])
    logits = np.array([[0.3, 1.0, -2.0, 50.0]])
    expected = -log_softmax(logits[0, :3] - np.log([0.5, 4.0, 0.1]))[0]
    assert float(losses.CorrectedSoftmax()(y_true, logits)) == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ValueError, match="B, C, 2"):
        losses.CorrectedSoftmax()(y_true[..., 0], logits)


@pytest.mark.parametrize("base", [losses.SampledSoftmax, losses.LogLoss])
def test_distillation(base):
    labels, taught, logits = np.array([[[1, 0, 0, -1.0]], [[0.5, 2, -1, 9]], [[1, -0.5, 0.2, 7]]])
    theirs, ours = taught[0, :3] / 2, logits[0, :3] / 2
    if base is losses.LogLoss:
        p, q = 1 / (1 + np.exp(-theirs)), 1 / (1 + np.exp(-ours))
        divergence = np.mean(p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q)))
    else:
        divergence = np.exp(log_softmax(theirs)) @ (log_softmax(theirs) - log_softmax(ours))
    loss = losses.Distillation.from_config(losses.Distillation(base(), 0.25, 2.0).get_config())
    expected = 0.75 * float(base()(labels, logits)) + 0.25 * 4 * divergence
    assert float(loss(np.stack([labels, taught], -1), logits)) == pytest.approx(expected, rel=1e-5)
