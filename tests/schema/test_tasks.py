import dataclasses

import keras
import numpy as np
import pytest

import keras_interest as ki
from tests.helpers import SMALL

pytestmark = pytest.mark.once

ITEMS = ki.Vocabulary("abcd")
BUY = ki.Task("buy", "bought", 2.0, "sigmoid")


def test_has_labels_is_short_for_a_ctr_task():
    plain, short = ki.Schema(ITEMS), ki.Schema(ITEMS, has_labels=True)
    assert (plain.has_labels, plain.task.implicit, plain.task.link) == (False, True, "identity")
    assert (short.task.implicit, short.task.link) == (False, "sigmoid")
    assert ki.Schema(ITEMS, tasks=[BUY]).has_labels


def test_a_task_is_saved_with_the_model(tmp_path):
    ki.models.Pooling(ki.Schema(ITEMS, tasks=[BUY]), **SMALL).save(tmp_path / "model.keras")
    assert ki.models.schema_of(keras.saving.load_model(tmp_path / "model.keras")).tasks == (BUY,)


def test_a_ctr_task_is_named_for_its_column(write):
    rows = "".join(f"u{n % 3},i{n % 7},{n},{n % 2}\n" for n in range(60))
    schema = ki.data.split(ki.data.read_events(write(f"user,item,time,is_click\n{rows}"))).schema
    assert schema.tasks == (ki.Task("is_click", "is_click", 1.0, "sigmoid"),)


def test_the_weight_multiplies_the_loss(shop):
    data = ki.data.split(ki.data.read_events(shop[0]), max_history=2, batch_size=9999, refit=True)

    def first_loss(weight):
        keras.utils.set_random_seed(0)
        schema = dataclasses.replace(data.schema, tasks=[ki.Task("next", weight=weight)])
        model = ki.models.STAMP(schema, embedding_dim=4)
        history = ki.training.fit(model, dataclasses.replace(data, schema=schema), epochs=1)
        return history["epochs"][0]["loss"]

    np.testing.assert_allclose(first_loss(3.0), 3 * first_loss(1.0), 1e-4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ki.Task("a", link="softmax"), "`link` must be"),
        (lambda: ki.Task("a", weight=0), "`weight` must be"),
        (lambda: ki.Schema(ITEMS, tasks=[BUY, BUY]), "one task, or several"),
        (lambda: ki.Schema(ITEMS, has_labels=True, tasks=[ki.Task("a")]), "needs a label"),
    ],
)
def test_invalid_tasks(make, message):
    with pytest.raises(ValueError, match=message):
        make()
