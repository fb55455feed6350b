import keras
import numpy as np
import pytest

from keras_interest.layers import AUGRU, AUGRUCell, InterestExtractor
from tests.helpers import assert_close, randomise, to_numpy
from tests.layers import reference

VARIANTS = ["augru", "agru", "aigru"]


@pytest.mark.parametrize(
    ("variant", "expected"),
    # x = 1, a = 0.5, h = 0.2. Only the proposal has a weight, so u = 0.5 and c = tanh(x) =
    # 0.761594; in AIGRU, c = tanh(a·x) = 0.462117.
    [("augru", 0.340399), ("agru", 0.480797), ("aigru", 0.331059)],
)
def test_worked_values(variant, expected):
    cell = AUGRUCell(1, variant)
    cell.build((None, 2))
    cell.set_weights(
        [np.eye(cell.gates)[-1:], np.zeros((1, cell.gates)), np.zeros((2, cell.gates))]
    )
    state, _ = cell(np.array([[1.0, 0.5]]), [np.array([[0.2]])])
    assert_close(state, [[expected]])


@pytest.mark.parametrize("variant", VARIANTS)
def test_equation(variant, history, mask, rng):
    scores = rng.uniform(size=(4, 3, 5))
    layer = AUGRU(3, variant)
    layer.build(history.shape, scores.shape)
    randomise(layer, rng)
    expected = reference.augru(layer.weights, history, scores, mask, variant)

    rnn = keras.layers.RNN(AUGRUCell(3, variant))
    rnn.build((None, None, 7))
    rnn.set_weights(layer.get_weights())
    steps = np.concatenate([history, scores[:, 0, :, None]], axis=-1)
    assert_close(rnn(steps, mask=keras.ops.convert_to_tensor(mask)), expected[:, 0])

    history[~mask] = np.nan
    scores = np.where(mask[:, None], scores, np.nan)
    assert_close(layer(history, scores, mask), expected)
    assert_close(layer(history, scores[:, 2], mask), expected[:, 2])


def test_full_attention_is_keras_gru_and_none_keeps_the_state(history, rng):
    gru, layer = keras.layers.GRU(3, use_cudnn=False), AUGRU(3)
    gru.build(history.shape)
    layer.build(history.shape, (4, 5))
    randomise(gru, rng)
    layer.set_weights(gru.get_weights())
    assert_close(layer(history, np.ones((4, 5))), gru(history))
    assert_close(layer(history, np.tile([1.0, 1, 0, 0, 0], (4, 1))), gru(history[:, :2]))


def test_augru_takes_its_mask_from_keras():
    embedding, layer = keras.layers.Embedding(9, 4, mask_zero=True), AUGRU(3)
    padded = layer(embedding(np.array([[0, 3, 5, 0]])), np.ones((1, 4)))
    assert_close(padded, layer(embedding(np.array([[3, 5]])), np.ones((1, 2))))


def test_interest_extractor_equation(history, mask, rng):
    layer = InterestExtractor(3)
    layer.build(history.shape)
    randomise(layer, rng)
    states = to_numpy(layer(history, mask=mask))
    for t in range(5):
        ones = np.ones((4, 1, t + 1))
        expected = reference.augru(layer.weights, history, ones, mask, "augru")[:, 0]
        assert_close(states[mask[:, t], t], expected[mask[:, t]])


def test_bidirectional_lstm(history, mask, rng):
    layer = InterestExtractor(3, "lstm", bidirectional=True)
    layer.build(history.shape)
    randomise(layer, rng)
    actual = to_numpy(layer(np.where(mask[..., None], history, np.nan), mask=mask))
    assert np.isfinite(actual).all()
    for b in range(3):
        forwards = list(reference.lstm(layer.weights[:3], history[b, mask[b]]))
        backwards = list(reference.lstm(layer.weights[3:], history[b, mask[b]][::-1]))
        assert_close(actual[b, mask[b]], np.add(forwards, backwards[::-1]))


def test_sequences_of_width_zero():
    assert_close(AUGRU(3)(np.zeros((2, 0, 4)), np.zeros((2, 5, 0))), np.zeros((2, 5, 3)))
    assert tuple(InterestExtractor(3)(np.zeros((2, 0, 4))).shape) == (2, 0, 3)


def test_invalid_input(history):
    with pytest.raises(ValueError, match="variant='lstm'"):
        AUGRU(3, "lstm")
    with pytest.raises(ValueError, match="`attention` must have shape"):
        AUGRU(3)(history, np.ones(4))
