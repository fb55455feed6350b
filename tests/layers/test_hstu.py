import keras
import numpy as np
import pytest

from keras_interest import layers
from keras_interest.layers.hstu_block import _time_buckets
from tests.helpers import assert_close, randomise, to_numpy
from tests.layers import reference


@pytest.fixture
def ages(rng):
    """Whole seconds, with equal times, and with one event out of order."""
    ages = np.cumsum(rng.choice([0, 3, 60, 5_000, 900_000], (4, 5)), axis=1)[:, ::-1] + 7.0
    ages[0, 2] = 2e6
    return ages


def built(rng, heads=2, max_history=5, timed=True):
    block = layers.HSTUBlock(heads, max_history)
    block.build((None, None, 6), (None, None) if timed else None)
    randomise(block, rng)
    return block


@pytest.mark.parametrize(
    ("heads", "max_history", "timed"), [(2, 5, True), (3, 50, False), (8, 2, True)]
)
def test_follows_the_equations(heads, max_history, timed, history, ages, mask, rng):
    block, bias = built(rng, heads, max_history, timed), rng.normal(size=(4, 5))
    states, weights = np.zeros_like(history), np.zeros((4, 5, 5))
    for b, real in enumerate(mask[:3]):
        times = -ages[b, real] if timed else None
        states[b, real], weights[b][np.ix_(real, real)] = reference.hstu(
            block, history[b, real], times, 0, bias[b, real]
        )
    history[~mask] = ages[~mask] = bias[~mask] = np.nan
    given = {"ages": ages if timed else None, "mask": mask, "attention_bias": bias}
    actual = block(history, **given, return_attention_scores=True)
    assert_close(actual[0], states, 2e-4)
    assert_close(actual[1], weights, 1e-4)


@pytest.mark.every_case("jax")
def test_each_position_is_its_own_past_asked_at_the_next_events_time(history, ages, mask, rng):
    blocks = [built(rng), built(rng)]

    def encode(x, ages, mask=None):
        for block in blocks:
            x = block(x, ages=ages, mask=mask)
        return to_numpy(x)

    whole = encode(history, ages, mask)
    for b, real in enumerate(mask):
        places = np.flatnonzero(real)
        for n, place in enumerate(places, 1):
            asked = ages[b, places[n]] if n < len(places) else 0
            past = encode(history[b, places[:n]][None], ages[b, places[:n]][None] - asked)
            assert_close(whole[b, place], past[0, -1], 1e-4)


@pytest.mark.parametrize("timed", [True, False])
def test_a_candidate_is_a_last_event_at_the_request(timed, history, candidates, ages, mask, rng):
    block, bias = built(rng, timed=timed), rng.normal(size=(4, 3, 5))
    states, weights = np.zeros_like(candidates), np.zeros((4, 3, 5))
    for b, c in np.ndindex(4, 3):
        x = np.vstack([history[b, mask[b]], candidates[b, c]])
        times = [*-ages[b, mask[b]], 0] if timed else None
        y, a = reference.hstu(block, x, times, 0, [*bias[b, c, mask[b]], 0])
        states[b, c], weights[b, c, mask[b]] = y[-1], a[-1, :-1]
    history[~mask] = ages[~mask] = np.nan
    given = {"ages": ages if timed else None, "mask": mask, "attention_bias": bias}
    actual = block(history, candidates, **given, return_attention_scores=True)
    assert_close(actual[0], states, 2e-4)
    assert_close(actual[1], weights, 1e-4)


def test_time_buckets_change_exactly_at_their_edges():
    edges = np.exp(0.301 * np.arange(1, 129)).astype("float32")
    gaps = np.r_[edges, -np.nextafter(edges, 0), 0, 1, np.nan, 3e38, np.inf].astype("float32")
    buckets = to_numpy(_time_buckets(keras.ops.convert_to_tensor(gaps)))
    assert buckets.tolist() == [*range(1, 129), *range(128), 0, 0, 0, 128, 128]


def test_half_precision_tells_seconds_apart_in_old_events(history, rng):
    full, half = built(rng), layers.HSTUBlock(2, 5, dtype="mixed_float16")
    half.build((None, None, 6), (None, None))
    half.set_weights(full.get_weights())
    ages = np.tile(1e7 + np.array([400.0, 90, 20, 3, 0]), (4, 1))
    weights = (b(history, ages=ages, return_attention_scores=True)[1] for b in (half, full))
    assert_close(*weights, 1e-2)


def test_dropout_is_for_training(history):
    block = layers.HSTUBlock(dropout=0.5)
    assert_close(block(history), block(history))
    assert not np.allclose(to_numpy(block(history, training=True)), to_numpy(block(history)))


def test_bad_arguments(history, ages, rng):
    with pytest.raises(ValueError, match="`max_history` must be positive"):
        layers.HSTUBlock(max_history=0)
    with pytest.raises(ValueError, match="`ages` must have shape"):
        layers.HSTUBlock()(history, ages=history)
    with pytest.raises(ValueError, match="built with `ages`"):
        built(rng)(history)
    with pytest.raises(ValueError, match="built without `ages`"):
        built(rng, timed=False)(history, ages=ages)
