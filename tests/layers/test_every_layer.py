"""What holds for every public layer, alone in a functional model."""

import keras
import numpy as np
import pytest

from keras_interest import layers
from tests.helpers import assert_close, randomise, to_numpy

SEQUENCE, IDS = np.random.default_rng(0).normal(size=(2, 3, 4)), np.array([[2, 3, 0], [4, 1, 0]])
SESSIONS = np.stack([SEQUENCE, -SEQUENCE], axis=1)

# Each has arguments that differ from the defaults, so that a config must carry them.
CASES = {
    "ActivationUnit": (lambda: layers.ActivationUnit("mlp", True, (5,), "prelu"), [SEQUENCE] * 2),
    "AgeEmbedding": (lambda: layers.AgeEmbedding(3, 20), [IDS * 1e5]),
    "AttentionalFM": (lambda: layers.AttentionalFM(3), [SEQUENCE[:, :2], SEQUENCE]),
    "CosineHead": (lambda: layers.CosineHead(0.5), [SEQUENCE[:, 0], SEQUENCE]),
    "LowRankTransformerBlock": (lambda: layers.LowRankTransformerBlock(2, rank=3), [SEQUENCE] * 2),
    "WindowTransformerBlock": (
        lambda: layers.WindowTransformerBlock(2, window=2, weighting="relu", reduced_init=True),
        [SEQUENCE],
    ),
    "SentenceEncoder": (
        lambda: layers.SentenceEncoder(
            5, 3, 4, [layers.TransformerBlock(2)], layers.StructuredPooling(2)
        ),
        [IDS],
    ),
    "SimilarityBias": (lambda: layers.SimilarityBias(0.5), [SEQUENCE] * 2),
    "StructuredPooling": (lambda: layers.StructuredPooling(2, 5, 0.5), [SEQUENCE]),
    "VectorAlignment": (lambda: layers.VectorAlignment(0.5), [SEQUENCE] * 2),
    "DistanceBias": (lambda: layers.DistanceBias(2, 2), [IDS]),
    "DotHead": (layers.DotHead, [SEQUENCE[:, 0], SEQUENCE]),
    "LogicNetwork": (lambda: layers.LogicNetwork(0.5, 0.1), [SEQUENCE] * 2),
    "SequenceConvolution": (lambda: layers.SequenceConvolution(3, 2), [SEQUENCE[:, :2]]),
    "AUGRU": (lambda: layers.AUGRU(3, "aigru"), [SEQUENCE, abs(SEQUENCE[..., :3])]),
    "AUGRUCell": (lambda: keras.layers.RNN(layers.AUGRUCell(3, "agru")), [SEQUENCE]),
    "AuxiliaryLoss": (lambda: layers.AuxiliaryLoss(0.2, "mlp", (3,)), [SEQUENCE] * 3),
    "BiasEncoding": (layers.BiasEncoding, [SESSIONS]),
    "BilinearCross": (lambda: layers.BilinearCross("candidates"), [SEQUENCE]),
    "GLUInterestExtractor": (lambda: layers.GLUInterestExtractor(2), [SEQUENCE, SEQUENCE[:, 0]]),
    "HardSearch": (lambda: layers.HardSearch(4, 5, True), [IDS[..., None]] * 2),
    "HSTUBlock": (lambda: layers.HSTUBlock(1, 2, 0.1), [SEQUENCE, -SEQUENCE, IDS * 1e5]),
    "LatestEvents": (lambda: layers.LatestEvents(4, True), [IDS]),
    "MiniBatchAwareL2": (lambda: layers.MiniBatchAwareL2([0, 0, 3], 0.1, "each"), [SEQUENCE, IDS]),
    "SessionEncoder": (lambda: layers.SessionEncoder(2, 5, 0.1), [SESSIONS]),
    "SessionSplitter": (lambda: layers.SessionSplitter(1.5e5, 2, 4), [IDS * 1e5]),
    "TWINAttention": (
        lambda: layers.TWINAttention(2, 2),
        [SEQUENCE, SEQUENCE, SESSIONS.swapaxes(1, 2), -SEQUENCE],
    ),
    "TakeEvents": (layers.TakeEvents, [SEQUENCE, IDS - 1 - (IDS > 3)]),
    "TimeDecay": (lambda: layers.TimeDecay(0.2), [IDS * 1e5]),
    "TransformerBlock": (lambda: layers.TransformerBlock(2, 5, 0.1, "relu", True), [SEQUENCE] * 2),
    "Dice": (lambda: layers.Dice(0.5, 0.1), [SEQUENCE]),
    "IdEmbedding": (lambda: layers.IdEmbedding(5, 3, 0.1, True, 7), [IDS]),
    "InterestExtractor": (lambda: layers.InterestExtractor(3, "lstm", True), [SEQUENCE]),
    "MaskedPooling": (lambda: layers.MaskedPooling("sum"), [SEQUENCE]),
    "MLPHead": (lambda: layers.MLPHead((5, 2), "dice", 0.1), [SEQUENCE]),
    "SharedBottomHead": (lambda: layers.SharedBottomHead(2, (5,), "prelu", 0.1), [SEQUENCE]),
    "MMoEHead": (lambda: layers.MMoEHead(2, (5, 2), "dice", 0.1, 3), [SEQUENCE]),
    "PLEHead": (lambda: layers.PLEHead(2, (5, 2), "relu", 0.1, 1, 3), [SEQUENCE]),
    "ESMMHead": (lambda: layers.ESMMHead(2, (5, 2), "swish", 0.1, False), [SEQUENCE]),
    "NumericEmbedding": (lambda: layers.NumericEmbedding(3, 1.0, 2e5, True), [SEQUENCE * 1e5]),
    "RandomNegatives": (lambda: layers.RandomNegatives(9, 7), [IDS]),
    "RecencyEmbedding": (lambda: layers.RecencyEmbedding(2), [SEQUENCE]),
}


def wrap(name):
    make, values = CASES[name]
    # The history's length is left open.
    inputs = [
        keras.Input([None if n == 3 and v.ndim < 4 else n for n in v.shape[1:]]) for v in values
    ]
    output = keras.tree.flatten(make()(*inputs))[0]
    return keras.Model(inputs, output), [value.astype("float32") for value in values]


def test_every_layer_has_a_case():
    assert sorted(CASES) == sorted(layers.__all__)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.every_case("jax")
def test_saves_and_loads(name, tmp_path, rng):
    model, values = wrap(name)
    randomise(model, rng)
    model(values, training=True)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert [layer.name for layer in loaded._flatten_layers() if not layer.built] == []
    result = loaded(values)
    assert_close(result, model(values))
    old, new = (getattr(m.layers[-1], "cell", m.layers[-1]) for m in (model, loaded))
    np.testing.assert_equal(new.get_config(), old.get_config())
    for declared, actual in zip(model.output.shape, result.shape, strict=True):
        assert declared in (None, actual)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.every_case("jax")
def test_half_precision_is_close_to_full(name):
    full, values = wrap(name)
    keras.config.set_dtype_policy("mixed_float16")
    half, _ = wrap(name)
    half.set_weights(full.get_weights())
    result = half(values)
    assert keras.backend.standardize_dtype(result.dtype) == half.output.dtype
    assert_close(result, to_numpy(full(values)), 2e-2)
