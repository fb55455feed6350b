"""The fused kernel against the plain loop. Without a GPU, Triton's interpreter runs it."""

import keras
import numpy as np
import pytest

from keras_interest.layers import AUGRU, InterestExtractor
from tests.helpers import assert_close, randomise

pytestmark = pytest.mark.skipif(keras.config.backend() != "torch", reason="Triton is for PyTorch")


@pytest.fixture(autouse=True)
def _launches(monkeypatch):
    """Fails a test in which the kernels never ran."""
    pytest.importorskip("triton")
    from keras_interest.layers import _triton_gru

    launch, launched = _triton_gru._launch, set()
    monkeypatch.setattr(_triton_gru, "_launch", lambda *a: launched.add(a[0]) or launch(*a))
    yield
    assert len(launched) == 2


def assert_same_both_ways(layer, call, arrays, monkeypatch):
    """The result, and its gradients for the arrays and the weights."""
    import torch

    def results(triton):
        monkeypatch.setenv("KERAS_INTEREST_TRITON", triton)
        inputs = [keras.ops.convert_to_tensor(x, "float32").requires_grad_() for x in arrays]
        output, sources = call(*inputs), inputs + [w.value for w in layer.weights]
        return output, *torch.autograd.grad(torch.sin(3 * output).sum(), sources)

    for fused, plain in zip(results("1"), results("0"), strict=True):
        assert_close(fused, plain, 1e-4)


@pytest.mark.parametrize(
    ("variant", "units", "candidates"),
    [("augru", 3, 1), ("augru", 20, 5), ("agru", 16, 5), ("aigru", 3, 2)],
)
def test_augru(variant, units, candidates, history, mask, rng, monkeypatch):
    layer, scores = AUGRU(units, variant), rng.uniform(size=(4, candidates, 5))
    layer.build(history.shape, scores.shape)
    randomise(layer, rng, 0.3)
    assert_same_both_ways(layer, lambda x, a: layer(x, a, mask), [history, scores], monkeypatch)


def test_the_first_gru(history, mask, rng, monkeypatch):
    layer, real = InterestExtractor(3, bidirectional=True), mask[..., None].astype(np.float32)
    layer.build(history.shape)
    randomise(layer, rng)

    def states(x):
        return keras.ops.multiply(layer(x, mask=mask), real)

    assert_same_both_ways(layer, states, [history], monkeypatch)
