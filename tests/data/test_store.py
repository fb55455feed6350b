"""A large log is prepared once."""

import os
import pickle
import shutil

import numpy as np
import pytest

from keras_interest.data import store
from keras_interest.training import preparing
from keras_interest.training.recipes import settings_for

pytestmark = pytest.mark.once


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv(store.VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(store, "LARGE_BYTES", 1)
    return tmp_path / "cache"


def prepare(files, **settings):
    return preparing.prepare(*files, None, settings_for("din", settings), False)


@pytest.mark.parametrize("settings", [{}, {"refit": True, "text": True, "new_items": 0.1}])
def test_a_kept_log_gives_the_same_batches_unread(shop, cache, settings, monkeypatch):
    batching = {"max_history": 7, "seed": 3, "batch_size": 9}
    prepare(shop, **settings)
    with monkeypatch.context() as patch:
        patch.setattr("keras_interest.data.reading.connect", None)
        kept = prepare(shop, **settings, **batching)
    monkeypatch.setenv(store.VARIABLE, "")
    fresh = prepare(shop, **settings, **batching)

    assert (kept.fingerprint(), kept.summary) == (fresh.fingerprint(), fresh.summary)
    assert (kept.titles, kept.data.new_items) == (fresh.titles, fresh.data.new_items)
    assert (kept.refit is None) == (fresh.refit is None)
    for ours, theirs in [
        (kept.data, fresh.data),
        (kept.refit or kept.data, fresh.refit or fresh.data),
    ]:
        np.testing.assert_equal(ours.train[0], theirs.train[0])
    assert isinstance(kept.data.timeline.items.base, np.memmap)
    assert len(pickle.dumps(kept.data.timeline)) < 1000
    assert pickle.loads(pickle.dumps(kept.data.timeline)).equals(fresh.data.timeline)


def test_another_file_or_setting_is_prepared_anew(shop, cache, tmp_path):
    files = [shutil.copy(file, tmp_path) for file in shop]
    events = prepare(files).summary["events"]
    assert prepare(files, min_item_events=9).summary["events"] < events
    lines = shop[0].read_text().splitlines(keepends=True)
    (tmp_path / shop[0].name).write_text("".join(lines[:-1]))
    assert prepare(files).summary["events"] == events - 1


def test_a_damaged_or_unwritable_store_costs_only_time(shop, cache):
    expected = prepare(shop).fingerprint()
    next(cache.glob("*/data/items.npy")).write_bytes(b"")
    assert prepare(shop).fingerprint() == expected
    shutil.rmtree(cache)
    cache.touch()
    assert prepare(shop).fingerprint() == expected


def test_old_entries_go_and_other_files_stay(shop, cache):
    names = ["mine", *(f"prepared-{n:032}" for n in range(4))]
    for age, name in enumerate(names):
        (cache / name).mkdir(parents=True)
        os.utime(cache / name, (0, age))
    prepare(shop)
    assert [(cache / name).exists() for name in names] == [True, False, False, True, True]
