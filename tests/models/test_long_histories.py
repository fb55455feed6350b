"""A long history adds to what a model knows of the latest events, and doesn't drown them."""

import keras
import numpy as np

import keras_interest as ki
from keras_interest.models.parts.inspecting import layers_of
from keras_interest.models.parts.outcomes import OutcomeCounts
from tests.helpers import SMALL, assert_close, to_numpy


def schema_of(max_history):
    labels = [ki.Numeric("label", 0.5, 0.5)]
    return ki.Schema(
        ki.Vocabulary("abcd"), has_labels=True, history_labels=labels, max_history=max_history
    )


def test_the_head_gets_the_latest_events_apart():
    model = ki.models.Pooling(schema_of(9), horizon=2, **SMALL)
    counts = [layer.output for layer in layers_of(model, OutcomeCounts)]
    inputs = {
        "history": np.array([[2, 3, 4, 5, 2, 0], [3, 0, 0, 0, 0, 0]]),
        "history_label": np.array([[0, 0, 0, 1, 1, 0], [1, 0, 0, 0, 0, 0]], "float32"),
        "candidates": np.array([[2], [3]]),
    }
    whole, recent = sorted(
        map(to_numpy, keras.Model(model.input, counts)(inputs)), key=lambda x: -x[0, 0]
    )
    assert_close(whole[0], np.log([6, (1.5 + 2) / (1.5 + 3)]))
    assert_close(recent[0], np.log([3, (1.5 + 2) / 1.5]))
    assert_close(recent[1], whole[1])
    assert [layer.max_positions for layer in layers_of(model, ki.layers.RecencyEmbedding)] == [3]


def test_a_history_within_the_horizon_needs_nothing_more():
    sizes = [
        ki.models.DIN(schema_of(length), horizon=horizon, **SMALL).count_params()
        for length, horizon in ((50, 50), (50, 0), (51, 50))
    ]
    assert sizes[0] == sizes[1] < sizes[2]
