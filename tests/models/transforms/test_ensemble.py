import dataclasses

import keras
import numpy as np
import pytest

import keras_interest as ki
from tests.helpers import SMALL, assert_close, model_inputs, raw_request, rich_schema, to_numpy

SCHEMA = rich_schema()


@pytest.mark.every_case("jax", "torch")
def test_averages_members_with_different_inputs_and_saves(tmp_path, rng):
    members = [
        ki.models.Pooling(SCHEMA, **SMALL),
        ki.models.Recommender(ki.models.DIN(SCHEMA, **SMALL, user_id=True)),
        ki.models.DIN(SCHEMA, **SMALL, time_decay=True),
    ]
    ki.models.Ensemble(members).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert ki.models.schema_of(model).get_config() == SCHEMA.get_config()

    request = raw_request(SCHEMA, [6, 3, 0], rng)
    for view, averaged in ((lambda m: m, members), (ki.models.attention_of, members[1:])):
        results = [to_numpy(view(m)(model_inputs(m, request))) for m in averaged]
        assert_close(view(model)(model_inputs(model, request)), np.mean(results, axis=0))


@pytest.mark.once
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_history": 7}, "number 2 differs from number 1 in max_history"),
        ({"items": ki.Vocabulary(SCHEMA.items.values[::-1])}, "in items"),
        ({"item_table": SCHEMA.item_table | {"item_size": np.ones(20)}}, "item feature item_size"),
    ],
)
def test_members_must_share_a_schema(change, message):
    members = [ki.models.Pooling(s) for s in (SCHEMA, dataclasses.replace(SCHEMA, **change))]
    with pytest.raises(ki.InputError, match=message):
        ki.models.Ensemble(members)
    with pytest.raises(ki.InputError, match="two or more"):
        ki.models.Ensemble(members[:1])
