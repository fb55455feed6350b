"""A large log is prepared once."""

import gc
import os
import pickle
import shutil
import time

import numpy as np
import pytest

from keras_interest.data import cache
from keras_interest.settings.sections import Reading, Splitting
from keras_interest.training import preparing

pytestmark = pytest.mark.once


@pytest.fixture
def cache_root(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "LARGE_BYTES", 1)
    return tmp_path / "cache"


def prepare(files, **settings):
    return preparing.prepare(*files, None, Reading.of(settings), Splitting.of(settings))


@pytest.mark.parametrize("settings", [{}, {"refit": True, "text": True, "new_items": 0.1}])
def test_a_kept_log_gives_the_same_batches_unread(shop, cache_root, settings, monkeypatch):
    batching = {"max_history": 7, "seed": 3, "batch_size": 9}
    prepare(shop, **settings)
    with monkeypatch.context() as patch:
        patch.setattr("keras_interest.data.reading.events.open_log", None)
        kept = prepare(shop, **settings, **batching)
    monkeypatch.setenv(cache.VARIABLE, "")
    fresh = prepare(shop, **settings, **batching)

    assert (kept.fingerprint(), kept.summary) == (fresh.fingerprint(), fresh.summary)
    assert (kept.titles, kept.data.settings) == (fresh.titles, fresh.data.settings)
    assert (kept.refit is None) == (fresh.refit is None)
    for ours, theirs in [
        (kept.data, fresh.data),
        (kept.refit or kept.data, fresh.refit or fresh.data),
    ]:
        np.testing.assert_equal(ours.train[0], theirs.train[0])
    assert isinstance(kept.data.timeline.items.base, np.memmap)
    assert len(pickle.dumps(kept.data.timeline)) < 1000
    assert pickle.loads(pickle.dumps(kept.data.timeline)).equals(fresh.data.timeline)


def test_another_file_or_setting_is_prepared_anew(shop, cache_root, tmp_path):
    files = [shutil.copy(file, tmp_path) for file in shop]
    events = prepare(files).summary["events"]
    assert prepare(files, min_item_events=9).summary["events"] < events
    lines = shop[0].read_text().splitlines(keepends=True)
    (tmp_path / shop[0].name).write_text("".join(lines[:-1]))
    assert prepare(files).summary["events"] == events - 1


def test_a_damaged_or_unwritable_store_costs_only_time(shop, cache_root):
    expected = prepare(shop).fingerprint()
    next(cache_root.glob("*/data/items.npy")).write_bytes(b"")
    assert prepare(shop).fingerprint() == expected
    shutil.rmtree(cache_root)
    cache_root.touch()
    assert prepare(shop).fingerprint() == expected


def entries(cache_root):
    return sorted(cache_root.glob("prepared-*"))


def test_three_entries_stay_for_a_week_and_others_files_for_ever(shop, cache_root):
    theirs = [
        cache_root / name / "log.csv" for name in ("mine", f"prepared-{0:032}", ".staging-mine")
    ]
    for file in theirs:
        file.parent.mkdir(parents=True)
        file.touch()
    in_use = prepare(shop)
    for least in range(2, 7):
        prepare(shop, min_user_events=least)
    gc.collect()
    cache.clear_stale()
    assert len(entries(cache_root)) == 1 + 3 + 1
    for notes in cache_root.glob(f"*/{cache.NOTES}"):
        os.utime(notes, (0, time.time() - 8 * 86_400))
    cache.clear_stale()
    assert entries(cache_root) == [theirs[1].parent, in_use.data.timeline.folder.parent]
    del in_use
    gc.collect()
    cache.clear_stale()
    assert sorted(cache_root.glob("*/*")) == sorted(theirs)


def test_the_cache_is_its_owners_alone(shop, cache_root):
    prepare(shop)
    assert {path.stat().st_mode & 0o077 for path in (cache_root, *cache_root.rglob("*"))} == {0}


def test_a_file_that_is_edited_while_it_is_read_isnt_kept(shop, cache_root, tmp_path, monkeypatch):
    log, place_for = tmp_path / "log.csv", cache.place_for
    log.write_bytes(content := shop[0].read_bytes())

    def edited_after_its_digest(*arguments):
        place = place_for(*arguments)
        log.write_bytes(content + b"u0000,p0001,1767225600\n")
        return place

    with monkeypatch.context() as patch:
        patch.setattr(cache, "place_for", edited_after_its_digest)
        events = prepare([log, None]).summary["events"]
    log.write_bytes(content)
    assert prepare([log, None]).summary["events"] == events - 1
