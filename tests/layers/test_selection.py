import keras
import numpy as np
import pytest

from keras_interest import layers
from tests.helpers import assert_close, to_numpy
from tests.layers import reference


@pytest.fixture
def real(rng):
    """Many rows, from all padding to none."""
    return rng.random((200, 9)) < np.linspace(0, 1, 200)[:, None]


@pytest.mark.parametrize("ordered", [True, False])
def test_sessions(ordered, real, rng):
    # Steps of 900 s give equal times, and pauses of exactly the gap.
    ages = 900.0 * rng.integers(14, size=real.shape)
    ages = -np.sort(-ages) if ordered else ages
    expected = [reference.sessions(a, r, 1800, 3, 2) for a, r in zip(ages, real, strict=True)]
    ages[~real] = np.nan
    assert_close(layers.SessionSplitter(1800, 3, 2)(ages, mask=real), np.array(expected))


def test_sessions_keep_their_precision_in_mixed_float16():
    splitter = layers.SessionSplitter(60, 2, 2, dtype="mixed_float16")
    places = splitter(np.array([[1_000_121.0, 1_000_060.0, 1_000_000.0]]))
    assert to_numpy(places).tolist() == [[[-1, 0], [1, 2]]]


@pytest.mark.parametrize("keys", [(), (1,), (3,)])
def test_hard_search(keys, real, rng):
    history, candidates = (
        rng.integers(7, size=(200, 9, *keys)),
        rng.integers(7, size=(200, 4, *keys)),
    )
    expected = [
        [reference.search(history[b], candidate, real[b], 3) for candidate in candidates[b]]
        for b in range(200)
    ]
    assert_close(layers.HardSearch(3, 7)(history, candidates, real), np.array(expected))


def test_hard_search_reaches_the_start_of_a_long_history_and_skips_keys_out_of_range():
    history = np.zeros((1, 5000, 2), int)
    history[0, [0, 7, 4999]] = [[2, 3], [9, 4], [4, 2]]
    places = layers.HardSearch(2, 5)(history, np.array([[[3, 0], [9, 1], [2, 2]]]))
    assert to_numpy(places).tolist() == [[[-1, 0], [-1, -1], [0, 4999]]]


def test_hard_search_holds_no_table_of_every_key_for_every_candidate():
    keys = 1_000_000  # Such a table would take 80 GB.
    candidates = np.full((1, 20_000, 2), 5)
    candidates[0, -1] = [7, keys - 1]
    places = layers.HardSearch(1, keys)(np.array([[[3, 0], [keys - 1, 4]]]), candidates)
    assert to_numpy(places).ravel().tolist() == [-1] * 19_999 + [1]


def test_latest_events_and_taking_them(real, rng):
    history = np.where(real[..., None], rng.normal(size=(200, 9, 2)), np.nan)
    places = np.array([reference.latest(np.flatnonzero(row), 4) for row in real])
    assert_close(layers.LatestEvents(4)(real), places)
    whole = to_numpy(layers.LatestEvents(99)(real))
    assert_close(layers.LatestEvents(99, trim=True)(real), whole[:, -real.shape[1] :])
    events, mask = layers.TakeEvents()(history, places)
    expected = history[np.arange(200)[:, None], places]
    assert_close(events, np.where(places[..., None] < 0, 0, expected))
    assert_close(mask, places >= 0)


def test_histories_of_width_zero():
    nothing = np.zeros((2, 0))
    assert_close(layers.SessionSplitter()(nothing), np.full((2, 5, 10), -1))
    assert_close(layers.HardSearch(3)(nothing, np.full((2, 4), 2)), np.full((2, 4, 3), -1))
    events, _ = layers.TakeEvents()(np.zeros((2, 0, 5)), layers.LatestEvents(3)(nothing))
    assert_close(events, np.zeros((2, 3, 5)))


def test_invalid_input():
    with pytest.raises(ValueError, match="gap=0"):
        layers.SessionSplitter(0)
    with pytest.raises(ValueError, match="`input_dim` must be given"):
        layers.HardSearch()(np.ones((1, 2, 3)), np.ones((1, 2, 3)))
    with pytest.raises(ValueError, match=r"`candidates` must have shape \(B, C\)"):
        layers.HardSearch()(np.ones((1, 2)), np.ones((1, 2, 3)))
    with pytest.raises(ValueError, match="fixed number of sessions"):
        layers.BiasEncoding()(keras.Input((None, 3, 4)))
