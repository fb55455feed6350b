"""What holds for every public layer, alone in a functional model."""

import keras
import numpy as np
import pytest

from keras_interest import layers
from tests.helpers import assert_close, randomise, to_numpy

SEQUENCE, IDS = np.random.default_rng(0).normal(size=(2, 3, 4)), np.array([[2, 3, 0], [4, 1, 0]])

# Each has arguments that differ from the defaults, so that a config must carry them.
CASES = {
    "ActivationUnit": (lambda: layers.ActivationUnit("mlp", True, (5,), "prelu"), [SEQUENCE] * 2),
    "AgeEmbedding": (lambda: layers.AgeEmbedding(3, 20), [IDS * 1e5]),
    "AUGRU": (lambda: layers.AUGRU(3, "aigru"), [SEQUENCE, abs(SEQUENCE[..., :3])]),
    "AUGRUCell": (lambda: keras.layers.RNN(layers.AUGRUCell(3, "agru")), [SEQUENCE]),
    "AuxiliaryLoss": (lambda: layers.AuxiliaryLoss(0.2, "mlp", (3,)), [SEQUENCE] * 3),
    "Dice": (lambda: layers.Dice(0.5, 0.1), [SEQUENCE]),
    "IdEmbedding": (lambda: layers.IdEmbedding(5, 3, 0.1, True, 7), [IDS]),
    "InterestExtractor": (lambda: layers.InterestExtractor(3), [SEQUENCE]),
    "MaskedPooling": (lambda: layers.MaskedPooling("sum"), [SEQUENCE]),
    "MLPHead": (lambda: layers.MLPHead((5, 2), "dice", 0.1), [SEQUENCE]),
    "NumericEmbedding": (lambda: layers.NumericEmbedding(3, 1.0, 2e5, True), [SEQUENCE * 1e5]),
    "RandomNegatives": (lambda: layers.RandomNegatives(9, 7), [IDS]),
    "RecencyEmbedding": (lambda: layers.RecencyEmbedding(2), [SEQUENCE]),
}


def wrap(name):
    make, values = CASES[name]
    inputs = [keras.Input((None, *value.shape[2:]), dtype="float32") for value in values]
    return keras.Model(inputs, make()(*inputs)), [value.astype("float32") for value in values]


def test_every_layer_has_a_case():
    assert sorted(CASES) == sorted(layers.__all__)


@pytest.mark.parametrize("name", CASES)
def test_saves_and_loads(name, tmp_path, rng):
    model, values = wrap(name)
    randomise(model, rng)
    model(values, training=True)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    result = loaded(values)
    assert_close(result, model(values))
    old, new = (getattr(m.layers[-1], "cell", m.layers[-1]) for m in (model, loaded))
    assert new.get_config() == old.get_config()
    for declared, actual in zip(model.output.shape, result.shape, strict=True):
        assert declared in (None, actual)


@pytest.mark.parametrize("name", CASES)
def test_half_precision_is_close_to_full(name):
    full, values = wrap(name)
    keras.config.set_dtype_policy("mixed_float16")
    half, _ = wrap(name)
    half.set_weights(full.get_weights())
    result = half(values)
    assert keras.backend.standardize_dtype(result.dtype) == half.output.dtype
    assert_close(result, to_numpy(full(values)), 2e-2)
