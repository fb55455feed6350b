"""The fused kernel against the plain loop. Without a GPU, Triton's interpreter runs it."""

import keras
import numpy as np
import pytest

from keras_interest.layers import AUGRU, InterestExtractor
from tests.helpers import assert_close, randomise, run_python

pytestmark = pytest.mark.skipif(keras.config.backend() != "torch", reason="Triton is for PyTorch")


@pytest.fixture
def _launches(monkeypatch):
    """Fails a test in which the kernels never ran."""
    pytest.importorskip("triton")
    from keras_interest.layers._fast import triton_gru

    launch, launched = triton_gru._launch, set()
    monkeypatch.setattr(triton_gru, "_launch", lambda *a: launched.add(a[0]) or launch(*a))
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
@pytest.mark.usefixtures("_launches")
def test_augru(variant, units, candidates, history, mask, rng, monkeypatch):
    layer, scores = AUGRU(units, variant), rng.uniform(size=(4, candidates, 5))
    layer.build(history.shape, scores.shape)
    randomise(layer, rng, 0.3)
    assert_same_both_ways(layer, lambda x, a: layer(x, a, mask), [history, scores], monkeypatch)


@pytest.mark.usefixtures("_launches")
def test_the_first_gru(history, mask, rng, monkeypatch):
    layer, real = InterestExtractor(3, bidirectional=True), mask[..., None].astype(np.float32)
    layer.build(history.shape)
    randomise(layer, rng)

    def states(x):
        return keras.ops.multiply(layer(x, mask=mask), real)

    assert_same_both_ways(layer, states, [history], monkeypatch)


@pytest.mark.parametrize("rows", [0, 2])
@pytest.mark.usefixtures("_launches")
def test_a_batch_without_events_has_no_gradient(rows, history, rng, monkeypatch):
    import torch

    monkeypatch.setenv("KERAS_INTEREST_TRITON", "1")
    layer, scores = AUGRU(3), rng.uniform(size=(rows, 2, 5))
    layer.build(history.shape, scores.shape)
    randomise(layer, rng)
    output = layer(history[:rows], scores, np.zeros((rows, 5), bool))
    gradients = torch.autograd.grad(output.sum(), [weight.value for weight in layer.weights])
    assert not any(values.any() for values in (output, *gradients))


SHARED_MEMORY = """
from triton.backends.compiler import GPUTarget
from keras_interest.layers._fast.triton_gru import shared_bytes
for capability, width, precision in {}:
    print(shared_bytes(GPUTarget("cuda", capability, 32), width, precision))
"""
# Each card's compute capability, and the bytes of shared memory that one block may have.
CARDS = {"T4": (75, 65_536), "A100": (80, 166_912), "A10": (86, 101_376), "L4": (89, 101_376)}


def test_the_kernels_fit_the_shared_memory_of_common_cards(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    cases = [("T4", 64, "ieee"), ("A10", 64, "tf32"), ("L4", 128, "tf32"), ("A100", 128, "tf32")]
    targets = [(CARDS[card][0], *rest) for card, *rest in cases]
    needed = list(map(int, run_python("-c", SHARED_MEMORY.format(targets)).split()))
    for (card, width, _), found in zip(cases, needed, strict=True):
        assert 4 * width**2 <= found <= min(CARDS[card][1], 6 * width**2)


def test_a_kernel_that_doesnt_fit_gives_way_to_the_loop(history, mask, monkeypatch):
    pytest.importorskip("triton")
    layer = InterestExtractor(3)
    expected = layer(history, mask=mask)
    monkeypatch.setenv("KERAS_INTEREST_TRITON", "1")
    monkeypatch.setattr("keras_interest.layers._fast.triton_gru.fits", lambda *_, **__: False)
    monkeypatch.setattr("keras_interest.layers._fast.triton_gru._launch", None)
    assert_close(layer(history, mask=mask), expected)


@pytest.mark.parametrize(("chosen", "used"), [("tf32", "tf32"), ("ieee", "ieee"), ("none", "ieee")])
def test_pytorchs_own_choice_of_precision_is_followed(chosen, used):
    pytest.importorskip("triton")
    import torch

    from keras_interest.layers._fast.triton_gru import _precision

    matmul = torch.backends.cuda.matmul
    earlier, matmul.fp32_precision = matmul.fp32_precision, chosen
    try:
        assert _precision(exact=True) == used
    finally:
        matmul.fp32_precision = earlier
