"""How the comparison models are wired, against their equations in NumPy."""

import dataclasses

import keras
import numpy as np
import pytest

import keras_interest as ki
from tests.helpers import assert_close, randomise, to_numpy
from tests.layers import reference

pytestmark = pytest.mark.once

SCHEMA = ki.Schema(ki.Vocabulary("abcdefgh"))
HISTORY, CANDIDATES = np.array([[2, 5, 0, 3, 7, 0]]), np.array([[4, 6, 8]])


class Parts:
    """A model with random weights, and the vectors `e` of the real events and `q` of candidates."""

    def __init__(self, builder, **options):
        self.model = builder(SCHEMA, embedding_dim=6, position="none", **options)
        randomise(self.model, np.random.default_rng(0), 0.3)
        encode = self.model.get_layer("items")
        self.e, self.q = to_numpy(encode(HISTORY[HISTORY > 0])), to_numpy(encode(CANDIDATES[0]))

    def all(self, kind):
        return [layer for layer in self.model.layers if isinstance(layer, kind)]

    def dense(self, number, x):
        layer = self.all(keras.layers.Dense)[number]
        return x @ to_numpy(layer.kernel) + (to_numpy(layer.bias) if layer.use_bias else 0)

    def states(self):
        return to_numpy(self.all(ki.layers.InterestExtractor)[0](self.e[None]))[0]

    def attended(self, events, query):
        (unit,) = self.all(ki.layers.ActivationUnit)
        pairs = np.array([[*event, *query] for event in events])
        hidden = np.tanh(pairs @ to_numpy(unit.kernel) + to_numpy(unit.bias))
        weights = np.exp(hidden @ to_numpy(unit.output_kernel))[:, 0]
        return weights / weights.sum() @ events

    def assert_scores_by(self, interest):
        request = interest + to_numpy(self.all(ki.layers.DotHead)[0].bias)
        lengths = np.linalg.norm(self.q, axis=1) * np.linalg.norm(request)
        expected = self.q @ request / lengths / 0.08
        actual = self.model({"history": HISTORY, "candidates": CANDIDATES})
        assert_close(actual[0], expected, 1e-4)


def test_gru4rec():
    x = Parts(ki.models.GRU4Rec)
    x.assert_scores_by(x.dense(0, x.states()[-1]))


def test_narm():
    x = Parts(ki.models.NARM, gru_units=5)
    h = x.states()
    x.assert_scores_by(x.dense(0, np.r_[h[-1], x.attended(h, h[-1])]))


def test_stamp():
    x = Parts(ki.models.STAMP)
    memory = x.attended(x.e, np.r_[x.e[-1], x.e.mean(0)])
    x.assert_scores_by(np.tanh(x.dense(0, memory)) * np.tanh(x.dense(1, x.e[-1])))


def test_sasrec():
    x = Parts(ki.models.SASRec)
    states, blocks = x.e, x.all(ki.layers.TransformerBlock)
    for block in blocks:
        states = np.array([reference.transformer(block, states[: t + 1])[0][-1] for t in range(4)])
    assert [block.normalize_first for block in blocks] == [True, True]
    x.assert_scores_by(to_numpy(x.all(keras.layers.LayerNormalization)[0](states[None]))[0, -1])


@pytest.mark.parametrize("window", [3, 5])
def test_caser(window):
    x = Parts(ki.models.Caser, window=window)
    image = np.vstack([np.zeros((1, 6)), x.e])[None, -window:]
    patterns = to_numpy(x.all(ki.layers.SequenceConvolution)[0](image))[0]
    x.assert_scores_by(x.dense(1, np.r_[np.maximum(x.dense(0, patterns), 0), x.e.mean(0)]))


def test_nlr_negates_what_was_disliked_and_not_what_is_unknown(rng):
    schema = dataclasses.replace(SCHEMA, event_features=[ki.Numeric("liked", mean=1.0)])
    model = ki.models.NLR(schema, embedding_dim=6)
    (logic,) = (layer for layer in model.layers if isinstance(layer, ki.layers.LogicNetwork))

    def depends_on_not(flag):
        inputs = {"history": HISTORY, "candidates": CANDIDATES}
        inputs["history_liked"] = np.full(HISTORY.shape, flag)
        before = to_numpy(model(inputs))
        randomise(logic.not_, rng)
        return not np.allclose(to_numpy(model(inputs)), before)

    assert [depends_on_not(flag) for flag in (0.0, 1.0, np.nan)] == [True, False, False]


def test_initial_stddev_draws_every_table_and_kernel():
    model = ki.models.GRU4Rec(SCHEMA, initial_stddev=0.5)
    for weight in model.trainable_weights:
        expected = 0 if weight.name == "bias" else 0.5
        assert to_numpy(weight).std() == pytest.approx(expected, abs=0.06), weight.path
