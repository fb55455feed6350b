"""The attention that a model shows is one that its scores depend on."""

import keras
import numpy as np
import pytest

import keras_interest as ki
from keras_interest.models.transforms.attention import scoring_attention
from tests.helpers import SMALL, assert_close, randomise, to_numpy

SCHEMA = ki.Schema(ki.Vocabulary(range(9)), max_history=60)
# The retriever reads the latest 50 events. The rows are full, padded with a gap, and empty.
HISTORY = np.random.default_rng(0).integers(2, 11, (3, 60), "int32")
HISTORY[1, 1] = HISTORY[1, 4:] = HISTORY[2] = 0
INPUTS = {"history": HISTORY, "candidates": HISTORY[:1, :2].repeat(3, 0)}


def din(ranker_weight, seed=0, **options):
    model = ki.models.Recommender(ki.models.DIN(SCHEMA, **SMALL, **options))
    randomise(model, np.random.default_rng(seed))
    model.mixer.ranker_weight.assign(ranker_weight)
    return model


def attention(model):
    return to_numpy(ki.models.attention_of(model)(INPUTS))


def layer_of(model, kind):
    return next(layer for layer in model.layers if isinstance(layer, kind))


@pytest.mark.every_case("jax", "torch")
def test_a_ranker_of_weight_0_shows_its_retrievers_attention(rng):
    model = din(0.0, attention_softmax=False)
    before, scores = attention(model), model(INPUTS)
    assert scoring_attention(model).relative
    randomise(layer_of(model, ki.layers.ActivationUnit), rng)
    assert_close(model(INPUTS), scores)
    assert_close(attention(model), before)

    # Without queries, each event that is read weighs the same, and the latest counts twice.
    randomise(layer_of(model, ki.layers.TransformerBlock).query, rng, 0)
    expected = np.zeros((3, 2, 60))
    expected[0, :, 10:], expected[0, :, -1], expected[1, :, :4] = (
        1 / 51,
        2 / 51,
        [0.25, 0, 0.25, 0.5],
    )
    assert_close(attention(model), expected)


@pytest.mark.once
def test_a_saved_ensemble_averages_what_each_members_score_depends_on(tmp_path):
    members = [din(0.0), din(0.5, seed=1)]
    expected = np.mean(list(map(attention, members)), axis=0)
    ki.models.Ensemble(members).save(tmp_path / "model.keras")
    assert_close(attention(keras.saving.load_model(tmp_path / "model.keras")), expected)


@pytest.mark.once
def test_an_export_shows_the_same(tmp_path):
    model = din(0.0, attention_softmax=False)
    version = ki.serving.export(model, tmp_path / "model")
    request = {name: [SCHEMA.items.decode(row) for row in ids] for name, ids in INPUTS.items()}
    reply = ki.serving.Client(version).predict(request, "explain")
    assert_close(reply["attention"], attention(model), 1e-4)
    assert ki.serving.read_card(version)["attention"] == "relative"
