"""The layers of the comparison models, against their equations in NumPy."""

import itertools

import numpy as np
import pytest

from keras_interest import layers
from tests.helpers import assert_close, randomise, to_numpy
from tests.layers.reference import sigmoid


def built(layer, rng, *inputs):
    layer(*inputs)
    randomise(layer, rng)
    return layer


def relu(dense, x):
    return np.maximum(x @ to_numpy(dense.kernel) + to_numpy(dense.bias), 0)


def test_dot_head_with_own_and_with_shared_candidates(history, candidates, rng):
    head = built(layers.DotHead(), rng, history[:, 0], candidates)
    requests = history[:, 0] + to_numpy(head.bias)
    assert_close(head(history[:, 0], candidates), np.einsum("bd,bcd->bc", requests, candidates))
    assert_close(head(history[:, 0], candidates[:1]), requests @ candidates[0].T)


def test_sequence_convolution(history, rng):
    layer, expected = built(layers.SequenceConvolution(3, 2), rng, history), []
    for image in history:
        horizontal = [
            np.max([relu(filters, image[i : i + h].ravel()) for i in range(6 - h)], axis=0)
            for h, filters in enumerate(layer.horizontal, 1)
        ]
        expected.append(np.concatenate([*horizontal, (image.T @ to_numpy(layer.vertical)).ravel()]))
    assert_close(layer(history), np.array(expected))


@pytest.mark.parametrize("count", [1, 3])
def test_attentional_fm(count, history, candidates, rng):
    fields, expected = history[:, :count], np.zeros((4, 3))
    layer = built(layers.AttentionalFM(4), rng, fields, candidates)
    for b, c in np.ndindex(4, 3):
        vectors = np.vstack([candidates[b, c], fields[b]])
        products = np.array([x * y for x, y in itertools.combinations(vectors, 2)])
        weights = np.ones(1)
        if count > 1:
            weights = np.exp(relu(layer.hidden, products) @ to_numpy(layer.output_kernel))
        linear = (vectors * to_numpy(layer.linear)).sum() + to_numpy(layer.bias)
        expected[b, c] = linear + (weights / weights.sum()) @ products @ to_numpy(layer.projection)
    assert_close(layer(fields, candidates), expected, 1e-4)


def test_logic_network_and_its_penalties(history, candidates, mask, rng):
    layer = built(layers.LogicNetwork(0.5, 0.1), rng, history, candidates)

    def operator(mlp):
        return lambda *operands: relu(mlp, np.concatenate(operands)) @ to_numpy(mlp.output_kernel)

    def truth(a, b):
        return 10 * a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-6)

    not_, and_, or_ = map(operator, (layer.not_, layer.and_, layer.fold.cell.or_))
    true, liked = to_numpy(layer.true), rng.random((4, 5)) < 0.5
    false, expected, penalties = not_(true), np.zeros((4, 3)), []
    for b in range(4):
        events = history[b, mask[b]]
        terms = [
            e if likes else not_(e) for e, likes in zip(events, liked[b, mask[b]], strict=True)
        ]
        clause = list(itertools.accumulate(terms or [true], or_))[-1]
        expected[b] = [truth(and_(clause, q), true) for q in candidates[b]]
        for w in [*events, clause]:
            results = [f(w, other) for f in (and_, or_) for other in (true, false, w, not_(w))]
            lawful = [w, false, w, false, true, w, w, true]
            laws = [(not_(not_(w)), w), *zip(results, lawful, strict=True)]
            logic = sigmoid(truth(not_(w), w)) + sum(1 - sigmoid(truth(*law)) for law in laws)
            penalties.append(0.5 * logic + 0.1 * w @ w)

    history[~mask] = np.nan
    assert_close(layer(history, candidates, mask, liked), expected, 2e-4)
    assert layer.losses == []
    layer(history, candidates, mask, liked, training=True)
    assert_close(layer.losses[0], np.array(np.mean(penalties)), 1e-4)
