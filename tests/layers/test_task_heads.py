"""The heads for several labels, against their equations in NumPy."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from keras_interest import layers
from keras_interest.layers.esmm_head import joint_logits
from tests.helpers import assert_close, randomise, to_numpy

RANDOM = np.random.default_rng(0)
USER, ITEMS = (RANDOM.normal(size=shape).astype("float32") for shape in [(2, 3), (2, 5, 4)])
X = np.concatenate([np.repeat(USER[:, None], 5, 1), ITEMS], -1)


def built(kind, rng, **options):
    head = kind(3, (6, 4), "relu", **options)
    head([USER, ITEMS])
    randomise(head, rng)
    return head


def dense(layer, x):
    return x @ to_numpy(layer.kernel) + to_numpy(layer.bias)


def experts(layer, x):
    return np.split(np.maximum(dense(layer, x), 0), layer.count, axis=-1)


def mixed(gate, x, choices):
    shares = softmax(x @ to_numpy(gate.kernel), axis=-1)
    assert shares.shape[-1] == len(choices)
    return sum(shares[..., n, None] * expert for n, expert in enumerate(choices))


def towers(head, states):
    pairs = zip(head.towers, states, strict=True)
    return np.concatenate(
        [dense(t.tail.denses[0], np.maximum(dense(t, x), 0)) for t, x in pairs], -1
    )


def test_shared_bottom(rng):
    head = built(layers.SharedBottomHead, rng)
    assert_close(head([USER, ITEMS]), towers(head, experts(head.shared, X) * 3))


def test_mmoe(rng):
    head = built(layers.MMoEHead, rng)
    states = [mixed(gate, X, experts(head.shared, X)) for gate in head.gates]
    assert_close(head([USER, ITEMS]), towers(head, states))


def test_experts_start_apart():
    head = layers.MMoEHead(2, (6,), "relu")
    head(ITEMS)
    first, second, *_ = np.split(to_numpy(head.shared.kernel), 4, axis=1)
    assert np.abs(first - second).mean() > 0.1


def test_ples_shared_gate_mixes_every_expert(rng):
    head, states = built(layers.PLEHead, rng), [X] * 4
    for level in head.extractions:
        *own, shared = (experts(group, x) for group, x in zip(level.groups, states, strict=True))
        later = [mixed(level.gates[k], states[k], own[k] + shared) for k in range(3)]
        if level is not head.extractions[-1]:
            later.append(mixed(level.gates[3], states[3], [*own[0], *own[1], *own[2], *shared]))
        states = later
    assert_close(head([USER, ITEMS]), towers(head, states), 1e-4)


def test_esmm_multiplies_the_probabilities(rng):
    head = built(layers.ESMMHead, rng)
    factors = expit(towers(head, experts(head.separate, X)))
    factors[..., 1:] *= factors[..., :1]
    assert_close(expit(to_numpy(head([USER, ITEMS]))), factors)


def test_esmms_product_keeps_its_digits_at_the_extremes():
    a, b = np.array([[-200, 200, 200], [-200, 200, -200]], "float32")
    assert_close(joint_logits(a, b), np.array([-400, 200 - np.log(2), -200]))


@pytest.mark.parametrize("kind", [layers.MMoEHead, layers.PLEHead])
def test_padding_stays_out_of_the_statistics(kind):
    head, mask = kind(2, (6, 4)), np.arange(5) < np.array([[3], [3]])
    alone = head([USER, ITEMS[:, :3]], training=True)
    assert_close(head([USER, ITEMS], mask=mask, training=True)[:, :3], alone, 1e-3)


def test_invalid_arguments():
    with pytest.raises(ValueError, match="`experts` must be 2"):
        layers.MMoEHead(2, experts=1)
    with pytest.raises(ValueError, match="`tasks` must be positive"):
        layers.PLEHead(0)
