"""Splits, histories and negatives, against plain Python on random logs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_interest as ki
from keras_interest.data.partitioning import TEST, TRAIN, VALIDATION
from keras_interest.settings.sections import Splitting

pytestmark = pytest.mark.once

seeds = st.integers(0, 10_000)
HISTORY = 5


def random_log(seed, rows=120, items=25):
    """Rows out of order, with many equal times. `row` numbers them."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "user": rng.geometric(0.15, rows).astype(str),
            "item": rng.integers(items, size=rows).astype(str),
            "time": rng.integers(40, size=rows),
            "row": np.arange(rows),
        }
    )
    return frame, rng


def prepare(frame, reading=None, **settings):
    """With `row` as a feature, each sample and each event of a history says where it came from."""
    own = "candidate_features" if "clicked" in frame else "context_features"
    features = {own: ["row"], "event_features": ["row"]}
    as_given = {"tie_order": "file", "drop_duplicates": False, "feature_kinds": {"row": "numeric"}}
    as_given["request_gap"] = 0
    log = ki.data.read_events(frame, **features, **as_given, **reading or {})
    return ki.data.split(log, max_history=HISTORY, batch_size=16, **settings)


def samples(data):
    """Each sample's part, history rows, candidates and labels, by its row."""
    found = {}
    for part, batches in enumerate((data.train, data.validation, data.test)):
        for inputs, labels in batches or ():
            rows = inputs["row"] if "row" in inputs else inputs["candidate_row"][:, 0]
            for i, row in enumerate(rows.astype(int)):
                assert row not in found
                history = inputs["history_row"][i][inputs["history"][i] != 0].astype(int).tolist()
                found[row] = (part, history, inputs["candidates"][i], labels[i])
    return found


def in_order(frame, by="user"):
    for _, events in frame.sort_values("time", kind="stable").groupby(by):
        yield events


@given(seeds, st.sampled_from([None, 3]))
def test_events_and_ratings(seed, threshold):
    frame, rng = random_log(seed)
    frame["rating"] = rng.integers(1, 6, len(frame))
    found = samples(prepare(frame, {"like_threshold": threshold}, split="leave-one-out"))
    expected = {}
    for events in in_order(frame):
        rows = events["row"].tolist()
        liked = events["row"][events["rating"] >= (threshold or 0)].tolist()
        held_out = dict(zip(liked[-2:], (VALIDATION, TEST), strict=True)) if len(liked) > 2 else {}
        for row in liked:
            expected[row] = (held_out.get(row, TRAIN), rows[: rows.index(row)][-HISTORY:])
    assert {row: sample[:2] for row, sample in found.items()} == expected


def test_a_history_of_ratings_says_which_were_liked():
    frame = pd.DataFrame({"user": "a", "item": list("pqrstu"), "rating": [5, 1, 4, 5, 2, 5]})
    inputs, _ = ki.data.split(ki.data.read_events(frame, like_threshold=4)).test[0]
    assert inputs["history_liked"][0, :5].tolist() == [1, 0, 1, 1, 0]


@given(seeds)
def test_sessions_split_by_each_events_time(seed):
    frame, rng = random_log(seed)
    frame = frame.drop(columns="user").assign(session=rng.permutation(np.arange(120) % 30))
    frame["time"] += 10 * frame["session"]
    found, starts = samples(prepare(frame)), np.sort(frame.groupby("session")["time"].min())
    parts = np.searchsorted(starts[[-6, -3]], frame["time"], "right")
    for events in in_order(frame, "session"):
        rows = events["row"].tolist()
        assert (rows[0] in found) == (parts[rows[0]] == TRAIN)
        assert [found[row][:2] for row in rows[1:]] == [
            (parts[row], rows[:n]) for n, row in enumerate(rows) if n
        ]


@given(seeds, st.booleans(), st.sampled_from(["all", "positives"]))
def test_impressions_see_only_earlier_ones(seed, with_ids, kept):
    frame, rng = random_log(seed, rows=300)
    frame["clicked"] = rng.integers(2, size=len(frame))
    frame["start"] = frame["time"]
    if with_ids:
        frame["impression"] = frame["time"] // 3
        frame["start"] = frame.groupby(["user", "impression"])["time"].transform("min")
    fractions = {"validation_fraction": 0.2, "test_fraction": 0.2}
    found = samples(prepare(frame, history_events=kept, **fractions))
    for events in in_order(frame):
        for event in events.itertuples():
            enters = (events["clicked"] == 1) | (kept == "all")
            earlier = events["row"][enters & (events["time"] < event.start)]
            assert found[event.row][1] == earlier.tolist()[-HISTORY:]
            assert found[event.row][3].tolist() == [event.clicked]
    ends = frame.groupby(["user", "start"])["time"].transform("max")
    spans = ends.groupby([found[row][0] for row in frame["row"]]).agg(["min", "max"])
    assert (spans["max"].to_numpy()[:2] < spans["min"].to_numpy()[1:]).all()


@given(seeds, st.booleans(), st.sampled_from([12, 25, 400]))
def test_negatives(seed, exclude_seen, items):
    frame, _ = random_log(seed, items=items)
    data = prepare(frame, exclude_seen=exclude_seen)
    found, index = samples(data), data.schema.items.encode(frame["item"])
    pool = set(range(2, data.schema.items.size))
    for events in in_order(frame):
        rows = events["row"].tolist()
        for n, row in enumerate(rows):
            part, _, candidates, labels = found[row]
            allowed = pool - {index[row]} - set(index[rows[:n]] if exclude_seen else ())
            negatives = candidates[labels == 0].tolist()
            assert (candidates[0], labels[0]) == (index[row], 1)
            assert len(negatives) == min(15 if part == TRAIN else 99, len(allowed))
            if index[row] == 1:
                assert set(negatives) <= {1}
            else:
                assert len(allowed.intersection(negatives)) == len(negatives)
            assert not candidates[labels < 0].any()


@pytest.mark.parametrize("items", [150, 3000])
def test_a_cold_start_item_meets_cold_start_negatives_first(items):
    frame, _ = random_log(0, rows=400, items=items)
    frame["user"] = frame["row"] % (40 if items == 150 else 130)
    table = pd.DataFrame({"item": range(items), "brand": np.arange(items) % 3})
    data = prepare(frame, {"items": table}, exclude_seen=False)
    cold = np.pad(data.schema.item_counts == 0, (2, 0))
    others = cold[data.sampler(TEST).pool].sum() - 1
    candidates = np.concatenate([x["candidates"] for x, _ in data.test])
    assert 0 < cold[candidates[:, 0]].mean() < 1
    assert candidates.all()
    np.testing.assert_array_equal(
        cold[candidates[:, 1:]].sum(axis=1), cold[candidates[:, 0]] * min(others, 99)
    )


def test_negatives_are_uniform(shop):
    data = ki.data.split(ki.data.read_events(shop[0]), exclude_seen=False)
    counts = np.bincount(np.concatenate([x["candidates"][:, 1:].ravel() for x, _ in data.train]))[
        2:
    ]
    assert counts.std() < 1.5 * np.sqrt(counts.mean())


@pytest.mark.parametrize("power", [-1, 0.75])
def test_training_negatives_follow_a_power_of_the_count(shop, power):
    log = ki.data.read_events(shop[0])
    data, plain = (
        ki.data.split(log, negative_power=power, exclude_seen=False),
        ki.data.split(log, exclude_seen=False),
    )
    sampler, rows = data.train.sampler, data.train.rows
    expected = data.schema.item_counts ** float(power)
    # Asking for more than there are takes the path of those who have seen most of the pool.
    for count in (1, 1000):
        drawn = np.concatenate([sampler.draw(rows, count, seed)[:, 0] for seed in range(8)])
        found = np.bincount(drawn, minlength=data.schema.items.size)[2:]
        assert np.abs(found / found.sum() - expected / expected.sum()).sum() < 0.15
    np.testing.assert_array_equal(data.test[0][0]["candidates"], plain.test[0][0]["candidates"])


def test_inverse_frequency_weights(shop):
    data = ki.data.split(ki.data.read_events(shop[0]), inverse_frequency=0.5)
    items = np.concatenate([inputs["candidates"][:, 0] for inputs, _, _ in data.train])
    expected = data.schema.item_counts[items - 2] ** -0.5
    weights = np.concatenate([weights for *_, weights in data.train])
    np.testing.assert_allclose(weights[:, 0], expected / expected.mean(), rtol=1e-5)
    assert len(data.validation[0]) == 2


def test_training_changes_with_epoch_and_seed_but_evaluation_never_does():
    frame, _ = random_log(0, rows=400, items=300)

    def candidates(data, part):
        return {row: s[2].tolist() for row, s in samples(data).items() if s[0] == part}

    data, again, other = prepare(frame), prepare(frame), prepare(frame, seed=1, negatives=3)
    assert candidates(data, TRAIN) == candidates(again, TRAIN)
    assert candidates(data, TEST) == candidates(other, TEST)
    assert data.train.rows.tolist() != other.train.rows.tolist()
    for batches in (again.train, again.test):
        batches.on_epoch_end()
    assert candidates(data, TRAIN) != candidates(again, TRAIN)
    assert candidates(data, TEST) == candidates(again, TEST)


@given(seeds)
def test_the_test_part_shapes_nothing_else(seed):
    frame, _ = random_log(seed)
    data = prepare(frame)
    found = samples(data)
    frame.loc[[row for row in found if found[row][0] == TEST], "item"] = "only in the test part"
    changed = prepare(frame)
    assert changed.schema.get_config() == data.schema.get_config()
    for row, (part, _, candidates, _) in samples(changed).items():
        assert candidates[0] == 1 if part == TEST else (candidates == found[row][2]).all()


def test_refit_moves_validation_into_training():
    frame, _ = random_log(0)
    before, refit = samples(prepare(frame)), prepare(frame, refit=True)
    assert refit.validation is None
    expected = {row: TEST if sample[0] == TEST else TRAIN for row, sample in before.items()}
    assert {row: sample[0] for row, sample in samples(refit).items()} == expected


@pytest.mark.parametrize(("repeats", "excluded"), [(1, True), (2, False)])
def test_seen_items_are_excluded_where_under_one_percent_repeat(repeats, excluded):
    frame = pd.DataFrame({"user": "a", "item": [0] * repeats + list(range(202 - repeats))})
    log = ki.data.read_events(frame, drop_duplicates=False)
    assert ki.data.split(log).schema.exclude_seen == excluded


def test_exclusion_is_decided_on_the_events_to_predict():
    views = [("a", item, 1_700_000_000 + 60 * item, "view") for item in range(1000)]
    buys = [(*view[:2], view[2] + 20, "buy") for view in views[::200]]
    frame = pd.DataFrame(views + buys, columns=["user", "item", "time", "event"])
    assert ki.data.split(ki.data.read_events(frame)).schema.exclude_seen
    assert not ki.data.split(ki.data.read_events(frame, target_events=["buy"])).schema.exclude_seen


def test_memory_doesnt_grow_with_the_history_limit(shop):
    def size(max_history):
        data = ki.data.split(ki.data.read_events(*shop), max_history=max_history)
        held = [*vars(data.timeline).values(), *vars(data.train).values()]
        return sum(value.nbytes for value in held if isinstance(value, np.ndarray))

    assert size(5) == size(5000)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"user": list("aabb"), "item": list("wxyz")}, "three or more events"),
        ({"user": "a", "item": "x", "time": range(4)}, "only one item"),
        (
            {"session": list("aabb"), "item": list("wxyz")},
            "sessions of several events in each of three",
        ),
        (
            {"user": "a", "item": list("wxyz"), "label": [1, 0, 1, 0], "time": 5},
            "impressions in each of three periods",
        ),
        ({"user": "a", "item": list("wxyz"), "label": [1, 0, 1, 0]}, "validation split is 1"),
    ],
)
def test_logs_too_small_to_split(columns, message):
    with pytest.raises(ki.InputError, match=message):
        ki.data.split(ki.data.read_events(pd.DataFrame(columns)))


@pytest.mark.parametrize(("count", "exclude_seen"), [(20, True), (20, False), (9999, True)])
def test_shared_negatives(shop, count, exclude_seen):
    data = ki.data.split(ki.data.read_events(shop[0]), batch_size=32, exclude_seen=exclude_seen)
    batches, timeline = data.train_sharing(count), data.timeline
    inputs, labels = batches[3]
    rows, (candidates,) = batches.rows_in(3), inputs["candidates"]
    own, pool = candidates[:32], candidates[32:]
    assert own.tolist() == timeline.items[rows].tolist()
    assert len(set(pool)) == len(pool) == min(count, len(batches.sampler.pool))
    np.testing.assert_array_equal(labels[:, :32], np.where(np.eye(32), 1, -1))
    for row, item, row_labels in zip(rows, own, labels[:, 32:], strict=True):
        earlier = timeline.items[timeline.offsets[timeline.users_of(row)] : row]
        barred = np.isin(pool, [item, *(earlier if exclude_seen else [])])
        np.testing.assert_array_equal(row_labels, np.where(barred, -1, 0))
    assert (set(batches[4][0]["candidates"][0, 32:]) == set(pool)) == (count == 9999)


def test_a_varied_split_is_the_one_that_those_settings_give(shop):
    log, changes = ki.data.read_events(shop[0]), {"max_history": 3, "negatives": 2, "seed": 5}
    varied, direct = (
        ki.data.split(log).varied(Splitting(**changes, test_fraction=0.3)),
        ki.data.split(log, **changes),
    )
    np.testing.assert_equal(varied.train[2], direct.train[2])
    assert varied.schema.get_config() == direct.schema.get_config()
