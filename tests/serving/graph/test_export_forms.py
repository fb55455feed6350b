"""An export's faster layers give the scores of the plain ones."""

import keras
import pytest

import keras_interest as ki
from keras_interest.layers import Dice
from tests.helpers import SMALL, assert_close, model_inputs, randomise, raw_request, rich_schema

pytestmark = pytest.mark.once

CASES = [
    ("din", {}),
    ("din", {"attention_activation": "dice"}),
    ("din", {"attention_activation": "dice", "attention_softmax": False, "attention_units": (5,)}),
    ("din", {"attention_activation": "prelu", "head_activation": "relu"}),
    ("dien", {}),
    ("dien", {"gru_variant": "agru", "attention_score": "mlp"}),
    ("dien", {"gru_variant": "aigru"}),
    ("dsin", {"heads": 2}),
    ("sim", {}),
]


@pytest.mark.parametrize(("name", "options"), CASES)
def test_scores_are_those_of_the_plain_model(name, options, rng):
    from keras_interest.serving.graph.export_forms import with_export_forms
    from keras_interest.serving.graph.tracing import traced

    schema = rich_schema()
    model = ki.models.MODELS[name](schema, **SMALL | options)
    randomise(model, rng, 0.3)
    for dice in (layer for layer in model._flatten_layers() if isinstance(layer, Dice)):
        width = dice.alpha.shape[0]
        dice.moving_mean.assign(rng.normal(size=width))
        dice.moving_variance.assign(rng.uniform(0.01, 3, width))
        dice.alpha.assign([1.0, -1.0, *rng.normal(size=width - 2)])
    before, quick = model.get_weights(), with_export_forms(model)
    assert {id(x) for x in quick.layers} - {id(x) for x in model.layers}

    logits_of = traced(quick)
    shapes = [([6, 0, 3], 6, 1), ([6, 0, 3], 6, 901), ([6], 6, 131), ([0], 0, 40)]
    for lengths, width, candidates in shapes:
        inputs = model_inputs(model, raw_request(schema, lengths, rng, width, candidates))
        inputs["history"][0, 1:2] = 0
        assert_close(logits_of(inputs)[0], model(inputs), 1e-4)
    keras.tree.map_structure(assert_close, model.get_weights(), before)
