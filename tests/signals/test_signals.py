"""Each signal against a plain version of its definition, on any backend."""

import collections
import math

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_interest import signals
from keras_interest.signals import pair_counting, similar_items
from keras_interest.signals.events import Events
from keras_interest.signals.item_lists import largest
from tests.helpers import assert_close, to_numpy

SIZE, HOUR = 14, 3600
TEXTS = [f"{a} {b}" for a in ("red", "green", "blue") for b in ("tea", "tea tea", "mug", "pot")]
HISTORY = np.array([[2, 0, 5, 3, 5, 1, 7, 0], [0, 0, 0, 0, 0, 0, 0, 0], [9, 4, 99, 4, 4, 6, 8, 2]])
CANDIDATES = np.tile(np.r_[:SIZE, 99], (3, 1))


def events_of(seed, users=12, length=9):
    """Some of each user's events share a second, and so are one request."""
    random = np.random.default_rng(seed)
    seconds = np.sort(random.integers(0, 8, (users, length)) * 2000, axis=1).ravel() + 10**9
    rows, offsets = np.arange(users * length), np.arange(users + 1) * length
    begins = (np.diff(seconds, prepend=0) != 0) | (rows % length == 0)
    items = random.integers(2, SIZE - 1, len(rows)).astype(np.int32)
    vectors = random.normal(size=(SIZE - 2, 3)).astype(np.float32)
    requests = np.maximum.accumulate(begins * rows)
    return Events(
        offsets, items, seconds, requests, np.arange(SIZE), TEXTS, {"item_vectors": vectors}
    )


def counted(signal, events, steps=(np.inf,)):
    """Count the events before each of these times in turn."""
    counter, done = signal.counter(events), 0
    for until in steps:
        rows = np.flatnonzero((events.seconds >= done) & (events.seconds < until))
        if len(rows):
            counter.advance(int(events.seconds[rows].max()))
            counter.add(rows)
            signal.assign(counter.tables())
        done = until
    return signal


def every_signal():
    return [
        signals.Trend(SIZE, HOUR, [900, 7200]),
        signals.ItemAge(SIZE, HOUR),
        signals.CoVisitation(SIZE, 4, 5000),
        signals.BoughtTogether(SIZE, 4, 5000),
        signals.Rates(SIZE, 1, [900]),
        signals.OwnItems(SIZE),
        signals.SimilarItems(SIZE, 4),
        signals.SimilarItems(SIZE, 4, "vectors"),
    ]


EVENTS = events_of(0)
AGES = EVENTS.seconds.max() - EVENTS.seconds
USERS = EVENTS.users_of(np.arange(len(AGES)))


def over_latest(matrix, decay):
    """`Σ_r decay^r · matrix[h_r, a]`, for each row of `HISTORY` and each item."""
    rows = ([min(item, SIZE) for item in row if item][::-1] for row in HISTORY)
    padded = np.pad(matrix, [(0, 1), (0, 1)])
    return np.array([sum((decay**r * padded[h] for r, h in enumerate(x)), padded[0]) for x in rows])


def assert_proposes(signal, scores):
    """Its proposals are the items of the highest positive scores, and only allowed ones."""
    allowed = np.arange(SIZE) % 3 != np.arange(3)[:, None]
    for mask in (None, allowed):
        found = to_numpy(signal.top_k(HISTORY, SIZE + 2, mask)).astype(int)
        for items, own in zip(found, scores[:, :SIZE] * (1 if mask is None else mask), strict=True):
            assert sorted(items[items > 0]) == list(np.flatnonzero(own > 1e-9))
            assert (np.diff(own[items]) <= 1e-5).all()


def test_a_trend_counts_a_user_once_in_each_period():
    first = {}
    for user, item, second, age in zip(USERS, EVENTS.items, EVENTS.seconds, AGES, strict=True):
        first.setdefault((item, user, second // HOUR), age)
    assert len(first) < len(AGES)
    sums = np.zeros((SIZE + 1, 4))
    for (item, *_), age in first.items():
        sums[item] += [age < HOUR, 2 ** (-age / 900), 2 ** (-age / 7200), 1]
    trend, expected = counted(every_signal()[0], EVENTS), np.tile(np.log1p(sums), (3, 1, 1))
    assert_close(trend(HISTORY, CANDIDATES), expected)
    assert_proposes(trend, expected.mean(axis=-1))
    sellers = to_numpy(trend.bestsellers(HISTORY, 5)).astype(int)[0]
    assert list(sums[sellers, 0]) == sorted(sums[:, 0], reverse=True)[:5]


def test_an_items_age_runs_from_its_first_event():
    found = to_numpy(counted(every_signal()[1], EVENTS)(HISTORY, CANDIDATES))[0]
    for item in range(2, SIZE):
        ages = AGES[EVENTS.items == item]
        age = math.log1p(ages.max(initial=0) / 900)
        assert_close(found[item], np.array([age, len(ages) > 0, math.log1p(item), 1]))


def test_rates_are_smoothed_by_item_and_by_category():
    random, size = np.random.default_rng(0), len(AGES)
    labels, weights = random.integers(-1, 2, (size, 2)), random.uniform(1, 3, size)
    labels[:, 0], shelves = labels[:, 0] > 0, np.arange(2, SIZE) % 2 + 2
    events = EVENTS._replace(outcomes=labels, weights=weights, item_table={"shelf": shelves})
    signal = counted(signals.Rates(SIZE, 2, [5000], ["shelf"]), events)
    found, weights = to_numpy(signal(HISTORY, CANDIDATES))[0], weights * 2 ** (-AGES / 5000)

    def features(own):
        lifts = []
        for y in labels.T:
            rate = (weights @ (y > 0) + 0.5) / (weights @ (y >= 0) + 1)
            odds = (own @ (y > 0) + 3 / (1 - rate)) / (own @ (y == 0) + 3 / rate)
            lifts.append(math.log(odds * (1 - rate) / rate))
        return [math.log1p(own.sum()), *lifts]

    for item in range(2, SIZE):  # The last has no events, so only its shelf speaks for it.
        alike = EVENTS.items == item, EVENTS.items % 2 == item % 2
        assert_close(found[item], np.ravel([features(weights * each) for each in alike]), 1e-4)
    assert_proposes(signal, np.tile(np.maximum(found[:, 1], 0), (3, 1)))


@pytest.mark.parametrize("kind", [signals.CoVisitation, signals.BoughtTogether])
def test_pairs_follow_their_definition(kind):
    events, within = events_of(1, 5, 25), kind is signals.BoughtTogether
    counts, items = np.zeros((SIZE, SIZE)), events.items
    for later, age in enumerate(events.seconds.max() - events.seconds):
        for earlier in range(max(later - 10, later // 25 * 25), later):
            together = events.requests[earlier] == events.requests[later]
            if together == within and items[earlier] != items[later]:
                counts[items[earlier], items[later]] += (later - earlier) ** -0.5 * 2 ** (
                    -age / 5e3
                )
    kinds = [counts + counts.T] if within else [counts, counts.T]
    totals = sum(kinds).sum(axis=1, keepdims=True)
    decays, shares = (0.6, 0, 0.95), sum(kinds) / (totals + 3)
    expected = [over_latest(np.log1p(each), decay) for each in kinds for decay in decays]
    expected += [np.log1p(over_latest(shares, decay) / 0.003) for decay in decays]
    expected += [np.log1p(over_latest(totals + 0 * counts, 0)[:, :1]) + 0 * expected[0]]
    signal = counted(kind(SIZE, SIZE, 5e3), events)
    assert_close(signal(HISTORY, CANDIDATES), np.stack(expected, axis=-1), 1e-4)
    assert_proposes(signal, expected[0])


def test_pairs_can_be_counted_for_any_number_of_half_lives():
    steps = range(10**9 + 1, 10**9 + 16_000, 2000)
    found = counted(signals.CoVisitation(SIZE, SIZE, 50), EVENTS, steps)(HISTORY, CANDIDATES)
    expected = counted(signals.CoVisitation(SIZE, SIZE, 50), EVENTS)(HISTORY, CANDIDATES)
    assert_close(found, expected)
    assert to_numpy(found).any()


def test_an_item_keeps_its_strongest_neighbours():
    whole, few = (counted(signals.BoughtTogether(SIZE, n), EVENTS) for n in (SIZE, 2))
    assert_close(few.values[..., 0], -np.sort(-to_numpy(whole.values[..., 0]))[:, :2])


def test_the_users_own_items_are_read_from_the_whole_history():
    history = np.array([[3] + [4, 5] * 1500 + [0, 6, 1, 4]])
    read = [item for item in history[0] if item][::-1][:2048]
    found = to_numpy(signals.OwnItems(SIZE)(history, np.array([[3, 4, 6, 1]])))[0]
    counts = collections.Counter(read)
    for item, features in zip([3, 4, 6, None], found, strict=True):
        ago, count = np.flatnonzero(np.array(read) == item), counts[item]
        sums = [count, *(np.sum(2 ** (-ago / h)) for h in (3, 30, 300))]
        shares = np.sqrt([count / 2048, count / counts[4]])
        assert_close(features, np.r_[np.log1p(sums), shares, math.log1p(2048)], 1e-4)


def test_similar_text_is_the_cosine_of_tf_idf():
    terms = [collections.Counter(text.split()) for text in TEXTS]
    words = sorted({word for each in terms for word in each})
    idf = [1 + math.log(13 / (1 + sum(word in each for each in terms))) for word in words]
    rows = np.array([[each[w] and 1 + math.log(each[w]) for w in words] for each in terms]) * idf
    for by, vectors in {"text": rows, "vectors": EVENTS.item_table["item_vectors"]}.items():
        units = np.pad(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), [(2, 0), (0, 0)])
        cosines = np.maximum(units @ units.T, 0) * (1 - np.eye(SIZE))
        expected = np.stack([over_latest(cosines, decay) for decay in (0.6, 0, 0.95)], axis=-1)
        signal = counted(signals.SimilarItems(SIZE, SIZE, by), EVENTS)
        assert_close(signal(HISTORY, CANDIDATES), expected)
        assert_proposes(signal, expected[..., 0])


@pytest.mark.once
@pytest.mark.parametrize("by", ["text", "vectors"])
def test_a_crowd_of_new_variants_leaves_room_for_a_learned_neighbour(by):
    texts = ["red heart lamp", "blue lamp", *["red heart lamp mk2"] * 10]
    table = {"item_vectors": similar_items.tf_idf(texts).toarray()}
    events = EVENTS._replace(learned=np.r_[0, 0, 5, 5, [0] * 10], texts=texts, item_table=table)
    tables = signals.SimilarItems(14, 4, by).counter(events).tables()
    for neighbours, cosines in zip(tables["items"][4:], tables["values"][4:, :, 0], strict=True):
        assert neighbours[neighbours < 4].tolist() == [2]
        assert cosines[neighbours >= 4] == pytest.approx([1, 1, 1])
        assert cosines[neighbours == 2] == pytest.approx(np.dot(*table["item_vectors"][[0, 2]]))


@pytest.mark.once
@pytest.mark.parametrize(
    "texts",
    [
        ["Café-Crème!", "CAFÉ crème", "thé"],
        ["无线蓝牙耳机", "蓝牙音箱", "不锈钢锅"],
        ["ＵＳＢ cable", "usb hub", ""],  # noqa: RUF001
    ],
)
def test_terms_are_found_in_any_script(texts):
    matrix = similar_items.tf_idf(texts).toarray()
    assert matrix[0] @ matrix[1] > 0.1
    assert matrix[0] @ matrix[2] == 0


@pytest.mark.once
def test_a_large_log_and_catalogue_keep_their_strongest_neighbours(monkeypatch):
    """Past the limits of memory and time, what is dropped is the weak tail."""
    random, size = np.random.default_rng(0), 400
    items = random.integers(1, size // 2, 20_000).repeat(2).astype(np.int32) * 2 + [0, 1] * 20_000
    rows, texts = np.arange(len(items)), [f"common model{n // 2}" for n in range(size - 2)]
    events = Events(np.r_[rows[::20], len(rows)], items, 0 * rows, rows, rows, texts)
    monkeypatch.setattr(pair_counting, "_MOST_PAIRS", 10_000)
    monkeypatch.setattr(pair_counting, "_ROWS_AT_ONCE", 3000)
    monkeypatch.setattr(pair_counting, "_SORTED_AT_ONCE", 1000)
    monkeypatch.setattr(similar_items, "_TERM_PRODUCTS", 10_000)
    monkeypatch.setattr(similar_items, "_AT_ONCE", 1000)
    for signal in signals.CoVisitation(size, 3), signals.SimilarItems(size, 3):
        counter = signal.counter(events)
        counter.advance(0)
        counter.add(rows)
        assert (counter.tables()["items"][2:, 0] == np.arange(2, size) ^ 1).all()
        assert not hasattr(counter, "_counts") or counter._counts.nnz <= 10_000


@pytest.mark.once
@pytest.mark.parametrize(("timed", "expected"), [(True, [0, 500]), (False, [250, 250])])
def test_a_large_log_pairs_its_latest_events_or_an_even_share(monkeypatch, timed, expected):
    """A thousand users go from item 2 to 3, and then a thousand from 4 to 5."""
    items, rows = np.int32([2, 3] * 1000 + [4, 5] * 1000), np.arange(4000)
    events = Events(np.r_[rows[::2], 4000], items, rows if timed else None, rows, rows)
    monkeypatch.setattr(pair_counting, "_MOST_EVENTS", 1000)
    counter = signals.CoVisitation(6, 1).counter(events)
    counter.advance(4000)
    counter.add(rows)
    assert counter.tables()["values"][[2, 4], 0, 0] == pytest.approx(expected, abs=10)


@pytest.mark.once
@given(st.integers(1, 1000), st.sets(st.integers(0, 15_000), max_size=4))
def test_counting_in_steps_gives_what_counting_at_once_does(seed, steps):
    events, steps = events_of(seed), [*(10**9 + step for step in sorted(steps)), np.inf]
    for stepwise, at_once in zip(every_signal()[:5], every_signal(), strict=False):
        found, expected = counted(stepwise, events, steps), counted(at_once, events)
        for ours, theirs in zip(found.get_weights(), expected.get_weights(), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-5, 1e-6)


def test_signals_work_in_a_functional_model_and_are_saved_with_it(tmp_path):
    layers = [counted(signal, EVENTS) for signal in every_signal()]
    inputs = {
        name: keras.Input((None,), dtype="int32", name=name) for name in ("history", "candidates")
    }
    features = keras.ops.concatenate([layer(*inputs.values()) for layer in layers], axis=-1)
    model = keras.Model(inputs, features)
    request = {"history": HISTORY.astype("int32"), "candidates": CANDIDATES.astype("int32")}
    expected = model.predict_on_batch(request)
    assert expected.shape[-1] == sum(len(layer.feature_names) for layer in layers)
    assert not model.trainable_weights

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    padded = np.insert(request["history"], [0, 3, 3], 0, axis=1)
    assert_close(loaded.predict_on_batch(request | {"history": padded}), expected)
    alone = {"history": request["history"][1:2, :0], "candidates": request["candidates"][:1, 3:5]}
    assert_close(loaded(alone), expected[1:2, 3:5])


@pytest.mark.once
def test_a_resized_signal_keeps_its_counts():
    for signal in (counted(each, EVENTS) for each in every_signal()):
        assert_close(
            signal.resized(200)(HISTORY, CANDIDATES[:, :-1]),
            signal(HISTORY, CANDIDATES)[:, :-1],
            1e-5,
        )


@pytest.mark.parametrize("size", [3, 900, 9000])
def test_the_largest_of_many_scores_are_found_by_blocks(rng, size):
    scores = rng.permuted(np.tile(np.arange(1, size + 1, dtype="float32"), (2, 1)), axis=1)
    scores[1, -3:] += size
    best, places = (to_numpy(x)[:, :size] for x in largest(keras.ops.convert_to_tensor(scores), 5))
    np.testing.assert_array_equal(places, np.argsort(-scores)[:, :5])
    np.testing.assert_array_equal(best, -np.sort(-scores)[:, :5])
