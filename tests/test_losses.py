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
