"""A log of many blocks gives what it would as one."""

import signal
import tempfile

import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.data import blocks, revising
from keras_interest.data.pruning import pruned
from keras_interest.data.splitting import with_latest_events
from keras_interest.data.timeline_extending import extended
from keras_interest.settings.sampling import Sampling

pytestmark = pytest.mark.once
resource = pytest.importorskip("resource")

ROWS = 1200
LABELLED = {"label_column": "click,buy", "impression_column": "request", "weight_column": "weight"}
LABELLED |= {"candidate_features": ["price"], "position_column": "slot"}
CASES = {
    "events": ({"min_user_events": 5, "min_item_events": 3, "event_features": ["tags"]}, {}),
    "ratings": ({"rating_column": "stars", "like_threshold": 3}, {"split": "leave-one-out"}),
    "types": ({"target_events": ["cart"], "type_column": "action"}, {"refit": True}),
    "no times": ({"time_column": "", "tie_order": "reversed"}, {"new_items": 0.1}),
    "sessions": ({"user_column": "", "session_column": "user", "request_gap": 0}, {}),
    "impressions": (LABELLED, {"min_count": 2}),
}


def frame():
    """In no order, with ties, copies, doubtful repeats and missing ids."""
    random = np.random.default_rng(0)
    requests = random.integers(ROWS // 3, size=ROWS)
    log = pd.DataFrame(
        {
            "user": [f"u{n % 70}" for n in requests],
            "item": [f"i{n}" for n in random.integers(300, size=ROWS)],
            "time": 1_700_000_000 + 977 * requests,
            "request": requests,
            "tags": random.choice(["a|b", "c", ""], ROWS),
            "action": random.choice(["view", "cart"], ROWS),
            "price": random.random(ROWS).round(2),
            "weight": 1 + random.random(ROWS).round(2),
            **{name: random.integers(1, 6, ROWS) for name in ("stars", "slot")},
            **{name: random.integers(2, size=ROWS) for name in ("click", "buy")},
        }
    )
    log.loc[[700, 40], "item"] = None
    return pd.concat([log, log[:9], log[20:25].assign(time=log["time"][20:25] + 1)])


def read(reading, events):
    unused = {"label_column": "", "ignored_columns": ["stars", "action"]}
    unused["ignored_columns"] = [n for n in unused["ignored_columns"] if n not in reading.values()]
    items = pd.DataFrame({"item": [f"i{n}" for n in range(300)], "brand": list("abc") * 100})
    return ki.data.read_events(events, items, **unused | reading)


def prepared(reading, splitting, events=None):
    log = read(reading, frame() if events is None else events)
    data = ki.data.split(log, exclude_seen=True, history_events=None, **splitting)
    return log, data, with_latest_events(data, log)


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, memoryview)


@pytest.mark.parametrize("case", CASES)
def test_the_split_is_the_same(case, monkeypatch):
    log, *splits = prepared(*CASES[case])
    monkeypatch.setattr(blocks, "ROWS", 350)
    large, *others = prepared(*CASES[case])
    assert is_mapped(others[0].timeline.items)
    assert not is_mapped(splits[0].timeline.items)

    assert large.summary() | {"dropped_examples": 0} == log.summary() | {"dropped_examples": 0}
    assert large.dropped.examples["missing item"] == log.dropped.examples["missing item"]
    for ours, whole in zip(others, splits, strict=True):
        assert ours.timeline.equals(whole.timeline)
        assert ours.schema.items == whole.schema.items
        assert ours.describe() == whole.describe()
        for name, feature in whole.schema.feature_inputs.items():
            mean = getattr(ours.schema.feature_inputs[name], "mean", 0)
            assert mean == pytest.approx(getattr(feature, "mean", 0), abs=0.05)


@pytest.mark.parametrize("in_windows", [False, True])
def test_an_epoch_has_each_sample_once_and_mixes_the_blocks(in_windows, monkeypatch):
    monkeypatch.setattr(blocks, "ROWS", 350)
    _, data, _ = prepared({}, {"batch_size": 32, "group_by_length": False})
    batches = data.training_batches(Sampling("in-batch", 8, "softmax", in_windows=in_windows))
    first = batches.rows
    assert np.sort(first).tolist() == data.rows(0).tolist()
    assert np.median([np.ptp(batches.rows_in(n)) for n in range(len(batches))]) > 350
    for number, (inputs, labels) in enumerate(batches):
        negatives = np.where(labels == 0, inputs["candidates"], 0)
        assert not data.timeline.has_seen(batches.rows_in(number), negatives).any()
    batches.on_epoch_end()
    assert (batches.rows != first).mean() > 0.9


@pytest.mark.parametrize("case", [case for case in CASES if case not in ("events", "no times")])
def test_a_later_log_is_joined_and_pruned_in_the_same_way(case, monkeypatch):
    """The logs overlap, and the later one has rows from among the earlier one's."""
    events = frame()
    earlier, later = events[events["request"] < 300], events[events["request"] % 150 > 90]
    (_, _, past), log = prepared(CASES[case][0], {}, earlier), read(CASES[case][0], later)

    def joined():
        learned, _, superseded = revising.overlap(past.timeline, past.schema, log)
        assert len(superseded)
        rows = np.flatnonzero(learned < 0)
        schema, timeline = extended(past.timeline, past.schema, log, rows, superseded)
        assert len(timeline.items) == len(past.timeline.items) - len(superseded) + len(rows)
        return timeline, pruned(timeline, schema, 2, anonymous=False)[0]

    expected = joined()
    monkeypatch.setattr(blocks, "ROWS", 350)
    whole, short = joined()
    assert is_mapped(whole.seconds)
    assert len(short.items) < len(whole.items)
    assert whole.equals(expected[0])
    assert short.equals(expected[1])


def test_a_full_disk_is_named(monkeypatch):
    monkeypatch.setattr(blocks, "ROWS", 1000)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    assert handler == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(OSError, match="where TMPDIR says") as caught:
            blocks.numbers(2000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.filename == tempfile.gettempdir()
