"""One pass over a history gives a causal model's logits after each of its events."""

import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.data.partitioning import TRAIN
from keras_interest.schema.inputs import EXPECTED_COUNTS, PLACES
from keras_interest.settings.sampling import Sampling
from keras_interest.training.fitting import is_causal
from tests.helpers import SMALL, assert_close, by_backend, randomise

CAUSAL = ["gru4rec", "hstu", "sasrec", "two-tower"]
SAMPLING = Sampling("shared", 5, "softmax", in_windows=True)


def split(max_history, **settings):
    """Users of 3 to 30 events, of which only the liked are predicted, each with a context."""
    rng, users = np.random.default_rng(0), np.repeat(np.arange(28), np.arange(3, 31))
    log = pd.DataFrame(
        {
            "user_id": users,
            "item_id": rng.integers(60, size=len(users)),
            "rating": rng.choice([1, 5, 5], len(users)),
            "time": 1_700_000_000 + rng.choice([1, 70, 9000], len(users)).cumsum(),
            "device": rng.choice(["phone", "tv"], len(users)),
        }
    )
    events = ki.data.read_events(log, like_threshold=4, context_features=["device"])
    return ki.data.split(events, split="leave-one-out", max_history=max_history, **settings)


@pytest.mark.parametrize("name", by_backend(CAUSAL, CAUSAL, ["two-tower"], CAUSAL))
def test_each_event_scores_as_it_does_alone(name, rng):
    data = split(32, batch_size=48)
    model = ki.models.MODELS[name](data.schema, **SMALL)
    assert is_causal(model)
    randomise(model, rng, 0.2)
    batches = data.training_batches(SAMPLING)
    for index in range(3):
        batch = batches[index][0]
        alone = data.timeline.inputs(data.schema, batches.rows_in(index), 32)
        alone |= {"candidates": batch["candidates"]}
        assert_close(model(batch), model({key: alone[key] for key in model.input}), 1e-4)
    assert len(batch["history"]) < len(batch[PLACES]) / 3


@pytest.mark.once
def test_in_a_long_history_each_event_sees_its_latest_half_or_more():
    data = split(8, batch_size=32)
    batches, timeline = data.training_batches(SAMPLING), data.timeline
    np.testing.assert_array_equal(np.sort(batches.rows), data.rows(TRAIN))
    assert len(batches[0][0]["history"]) != len(batches[1][0]["history"])
    for index, (batch, _) in enumerate(batches):
        rows, width = batches.rows_in(index), batch["history"].shape[1]
        for place, start, end in zip(batch[PLACES], *timeline.history_spans(rows), strict=True):
            seen = batch["history"][place // width, : place % width + 1] if place >= 0 else []
            assert len(seen) == end - start if end - start <= 8 else len(seen) > 4
            earlier = timeline.history_rows[end - len(seen) : end]
            np.testing.assert_array_equal(seen, timeline.items[earlier])


@pytest.mark.once
def test_what_depends_on_later_events_keeps_a_pass_for_each():
    schema = split(8).schema
    found = [n for n, build in ki.models.MODELS.items() if n != "sim" and is_causal(build(schema))]
    assert sorted(found) == CAUSAL
    for settings in ({"position": "recency"}, {"position": "time"}, {"time_decay": True}):
        assert not is_causal(ki.models.SASRec(schema, **settings))


@pytest.mark.once
def test_a_windows_other_events_are_no_negatives_and_arent_expected():
    data = split(32, batch_size=48, exclude_seen=False)
    batches = data.training_batches(Sampling("in-batch", 5, "softmax", in_windows=True))
    (batch, labels), rows = batches[2], batches.rows_in(2)
    users, items = data.timeline.users_of(rows), data.timeline.items[rows]
    strangers = users[:, None] != users
    assert 1 < len(set(users)) < len(rows) / 3
    negatives = strangers & (items[:, None] != items)
    np.testing.assert_array_equal(labels[:, : len(rows)] == 0, negatives)

    shares = np.mean(data.timeline.items[data.rows(TRAIN)] == items[:, None], axis=1)
    expected = (1 + strangers.sum(axis=1).mean()) * shares + 5 / len(batches.sampler.pool)
    assert_close(batch[EXPECTED_COUNTS][0, : len(rows)], expected)


@pytest.mark.once
def test_where_users_come_back_a_window_has_few_samples():
    for exclude_seen, largest in (False, [8]), (True, range(12, 30)):
        batches = split(32, exclude_seen=exclude_seen).training_batches(SAMPLING)
        assert np.bincount(batches._windows.numbers).max() in largest
