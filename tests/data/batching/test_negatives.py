"""In-batch negatives, hard negatives, and items that are kept out of training."""

import keras
import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.data.batching.hard_negatives import HardNegatives
from keras_interest.data.partitioning import TEST, TRAIN, VALIDATION

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("untraced")]


@pytest.fixture(scope="module")
def log(shop):
    return ki.data.read_events(*shop)


def test_in_batch_negatives_come_with_how_often_they_are_expected(log):
    data = ki.data.split(log, batch_size=64)
    batches, seen = data.train_sharing(30, in_batch=True), np.zeros(data.schema.items.size)
    sampler = data.sampler(TRAIN)
    expected, pool = seen.copy(), sampler.pool
    for _ in range(5):
        for index, (inputs, y_true) in enumerate(batches):
            rows, (slate,) = batches.rows_in(index), inputs["candidates"]
            items = np.tile(slate, (len(rows), 1))
            labels = np.where(sampler.allowed(rows, items), 0, -1)
            np.fill_diagonal(labels, 1)
            np.testing.assert_array_equal(y_true[..., 0], labels)
            if len(rows) == 64:
                assert (np.diag(y_true[..., 1]) == 1).all()
                expected[slate[1:]] = y_true[0, 1:, 1]
                seen += np.bincount(slate, minlength=len(seen))
        batches.on_epoch_end()
    np.testing.assert_allclose(seen[pool] * 94 / seen.sum(), expected[pool], atol=0.11)


def test_hard_negatives_are_unseen_items_of_the_same_category(log):
    data = ki.data.split(log, negatives=2, hard_negatives=5)
    category = np.pad(data.schema.item_table["category"], (2, 0))
    inputs, labels = data.train[1]
    own, hard = inputs["candidates"][:, :1], inputs["candidates"][:, 3:]
    assert hard.shape[1] == 5
    assert (hard != 0).mean() > 0.9
    assert ((category[hard] == category[own]) | (hard == 0)).all()
    assert (data.train.sampler.allowed(data.train.rows_in(1), hard) | (hard == 0)).all()
    np.testing.assert_array_equal(labels[:, 3:], np.where(hard == 0, -1, 0))

    inputs, labels = data.train_sharing(4)[1]
    rows = len(labels)
    for row, slots in enumerate(labels[:, rows + 4 :]):
        assert inputs["candidates"][0, rows + 4 :][slots == 0].tolist() == [
            i for i in hard[row] if i
        ]


def test_of_several_values_the_narrowest_usable_one_is_the_category(log):
    data = ki.data.split(log, exclude_seen=False)
    places, rows = np.arange(len(data.schema.items)), data.rows(TRAIN)
    # Every item has the first value, a third of them each of the next, and none shares its last.
    values = np.stack([2 + 0 * places, 3 + places % 3, 10 + places], axis=1)
    values[0] = 0
    hard, own = (
        HardNegatives(data.sampler(TRAIN), values, 3).draw(rows, 0),
        data.timeline.items[rows],
    )
    assert (hard[own == 2] == 0).all()
    assert (hard[own > 2] % 3 == own[own > 2, None] % 3).all()


@pytest.mark.parametrize("refit", [False, True])
def test_new_items_are_nowhere_in_training(log, refit):
    data = ki.data.split(log, new_items=0.2, refit=refit, hard_negatives=1)
    timeline = data.timeline
    held = np.setdiff1d(np.arange(len(log)), timeline.history_rows)
    by_part = [set(timeline.items[held[timeline.parts[held] == p]]) for p in (VALIDATION, TEST)]
    half = round(0.1 * len(log.item_ids))
    assert [len(items) for items in by_part] == [0 if refit else half, half]
    new = list(by_part[0] ^ by_part[1])
    assert not data.schema.item_counts[np.array(new) - 2].any()
    for inputs, _ in data.train:
        assert not np.isin(np.hstack([inputs["history"], inputs["candidates"]]), new).any()
    assert not np.isin(timeline.items[timeline.is_sample], new).any()


@pytest.mark.parametrize(
    ("items", "settings", "message"),
    [
        (False, {"new_items": 0.1}, "needs an item table"),
        (True, {"new_items": 0.01}, "four or more"),
        (False, {"hard_negatives": 5}, "hard_negatives needs each item's category"),
        (True, {"hard_negatives": 5, "category_feature": "price"}, "are: category, style"),
    ],
)
def test_what_these_need(shop, items, settings, message):
    log = ki.data.read_events(pd.read_csv(shop[0]), shop[1] if items else None)
    with pytest.raises(ki.InputError, match=message):
        _ = ki.data.split(log, **settings).train


@pytest.mark.parametrize("stock", [False, True])
def test_the_logq_correction_reaches_the_loss_of_a_ranker_and_of_a_stock_model(log, stock):
    data = ki.data.split(log, max_history=2, batch_size=9999, refit=True)
    still = {"embedding_dropout": 0.0, "unknown_rate": 0.0}
    model = ki.models.STAMP(data.schema, embedding_dim=4, **still)
    model = keras.Model(model.input, model.output) if stock else model
    inputs, y_true = data.train_sharing(9999, in_batch=True)[0]
    expected = ki.losses.CorrectedSoftmax()(y_true, model(inputs))
    assert abs(expected - ki.losses.SampledSoftmax()(y_true[..., 0], model(inputs))) > 0.1
    history = ki.training.fit(model, data, epochs=1, shared_negatives=9999, in_batch_negatives=True)
    assert history["epochs"][0]["loss"] == pytest.approx(float(expected), 1e-4)
