"""A step is traced at most once, whatever the shapes of its batches."""

import gc
import weakref

import numpy as np
import pytest

import keras_interest as ki
from keras_interest.models.composed.tracing import predicted
from tests.helpers import SMALL, assert_close, randomise

pytestmark = pytest.mark.once


def counted(monkeypatch, step):
    """Return a list that gets an entry each time that Python runs this step of a `Ranker`."""
    calls, own = [], getattr(ki.models.Ranker, step)
    monkeypatch.setattr(ki.models.Ranker, step, lambda *x: (calls.append(1), own(*x))[1])
    return calls


def test_predictions_are_traced_once_and_follow_the_weights(monkeypatch, rng):
    model = ki.models.DIN(ki.Schema(ki.Vocabulary(range(9))), **SMALL)
    traces = counted(monkeypatch, "predict_step")
    for size in range(1, 18):
        randomise(model, rng)
        shapes = {"history": (size, size + 1), "candidates": (size, size + 2)}
        inputs = {name: rng.integers(11, size=x, dtype=np.int32) for name, x in shapes.items()}
        assert_close(predicted(model, inputs), model(inputs), 1e-4)
        assert len(traces) == (size > 12)
    kept = weakref.ref(model)
    del model
    gc.collect()
    assert kept() is None


def test_training_is_traced_once_and_leaves_keras_its_own_step(monkeypatch, shop):
    data = ki.data.split(ki.data.read_events(shop[0]), batch_size=128, max_history=16)
    assert len({inputs["history"].shape for inputs, _ in data.train}) > 2
    model, traces = ki.models.Pooling(data.schema, **SMALL), counted(monkeypatch, "train_step")
    ki.training.fit(model, data, epochs=2, validation_samples=20)
    assert len(traces) == 1
    assert np.isfinite(model.train_on_batch(*data.train[0]))
