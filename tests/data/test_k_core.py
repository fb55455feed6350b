"""Under a split by time, the future doesn't decide who is rare."""

import numpy as np
import pandas as pd
import pytest

import keras_interest as ki

pytestmark = pytest.mark.once


def events(seed):
    """Logs that differ only in their last tenth."""
    items = np.random.default_rng(0).integers(300, size=2000)
    items[1800:] = np.random.default_rng(seed).integers(300, size=200)
    rows = np.arange(2000)
    return pd.DataFrame({"user": rows % 90, "item": items, "time": 1_700_000_000 + 600 * rows})


def test_the_training_period_alone_is_counted_and_filtered():
    counts = events(1)[:1600]["item"].value_counts()
    for seed in (1, 2):
        data = ki.data.split(ki.data.read_events(events(seed), min_item_events=5))
        assert set(data.schema.items.values) == set(map(str, counts.index[counts >= 5]))
        assert np.bincount(data.timeline.parts).tolist() == [counts[counts >= 5].sum(), 200, 200]


def test_leave_one_out_counts_the_whole_log():
    counts = events(1)["item"].value_counts()
    log = ki.data.read_events(events(1), min_item_events=5)
    assert log.dropped == {"item with under 5 events": counts[counts < 5].sum()}
    assert len(ki.data.split(log, split="leave-one-out").timeline.items) == len(log)
