"""The mixer's fit, on examples whose best weights are known."""

import numpy as np
import pytest

import keras_interest as ki
from keras_interest.training import mixer_fitting
from keras_interest.training.mixer_examples import Impressions, Shortlists
from tests.helpers import assert_close


def slates_of(informative, rows=600):
    """Only one of four inputs, if any, tells an event's item from the others."""
    random = np.random.default_rng(0)
    inputs, labels = (
        random.normal(size=(rows, 30, 4)).astype("float32"),
        np.zeros((rows, 30), "float32"),
    )
    labels[:, 0], inputs[:, 0, informative] = 1, inputs[:, 0, informative] + 2
    return Shortlists(np.arange(rows), inputs, labels)


@pytest.mark.parametrize(("informative", "chosen"), [([], 0), ([0], 0), ([2], 2)])
def test_the_mixer_starts_from_the_best_single_input(informative, chosen):
    present = ki.models.Mixer(features=4).get_weights()[1:]
    direct, *_, last, _ = mixer_fitting._start(present, slates_of(informative))
    assert (np.argmax(direct), last.any()) == (chosen, False)


def test_a_count_that_grows_for_all_items_alike_moves_no_probability(rng):
    inputs = rng.normal([0, 0, 5], [1, 1, 0.02], (4000, 1, 3)).astype("float32")
    clicks = rng.logistic(size=(4000, 1)) < inputs[..., 0] + inputs[..., 1]
    labels = np.stack([clicks, 1 + 0 * clicks, 0 * clicks], axis=1, dtype="float32")
    examples = Impressions(np.arange(4000), inputs, labels)
    weights, _ = mixer_fitting.best_weights(ki.models.Mixer(features=3).get_weights()[1:], examples)
    today = mixer_fitting._logits(weights, examples)
    assert np.corrcoef(today.ravel(), inputs[:, 0, 1])[0, 1] > 0.5
    inputs[..., 2] += 0.5
    assert_close(mixer_fitting._logits(weights, examples), today)


def test_the_fit_joins_inputs_that_each_tell_a_part():
    present = ki.models.Mixer(features=4).get_weights()[1:]
    examples = slates_of([0, 2])
    fitted, _ = mixer_fitting.best_weights(present, examples)
    before, after = (
        examples.quality(mixer_fitting._logits(w, examples)) for w in (present, fitted)
    )
    assert after.mean() > before.mean() + 0.1
