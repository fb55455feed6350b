import itertools

import keras
import numpy as np
import pytest
from sklearn.metrics import ndcg_score, roc_auc_score

from keras_interest import metrics
from tests.helpers import assert_close, to_numpy

# The positives rank 2nd, and 3rd or 4th: one negative is ahead, and one ties. One place is padding.
LABELS = np.array([[0, 1, 1, 0, -1, 0], [0, 0, 0, 0, 0, 0]])
SCORES = np.array([[0.9, 0.8, 0.5, 0.5, 9.0, 0.1], [1, 2, 3, 4, 5, 6]])


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: metrics.HitRate(1), 0),
        (lambda: metrics.HitRate(2), 1),
        (lambda: metrics.Precision(3), 1.5 / 3),
        (lambda: metrics.Precision(10), 2 / 10),
        (lambda: metrics.NDCG(3), (0.630930 + 0.5 / 2) / 1.630930),
        (lambda: metrics.NDCG(10), (0.630930 + (0.5 + 0.430677) / 2) / 1.630930),
        (metrics.MRR, 1 / 2),
    ],
)
def test_worked_values(make, expected):
    metric = keras.metrics.deserialize(keras.metrics.serialize(make()))
    assert float(metric(LABELS, SCORES)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("scores", "expected"), [([np.nan, 1, 2, 3], 0), ([9, np.nan, np.nan, np.nan], 0.25)]
)
def test_nan_counts_against_the_model(scores, expected):
    assert float(metrics.MRR()(np.array([[1, 0, 0, 0]]), np.array([scores], float))) == expected


@pytest.mark.parametrize(
    "metric", [metrics.NDCG(3), metrics.HitRate(2), metrics.Precision(2), metrics.MRR()]
)
@pytest.mark.every_case("jax")
def test_ties_count_as_the_mean_over_all_their_orders(metric, rng):
    labels = np.c_[np.ones(30), rng.integers(-1, 2, (30, 4))]
    scores = rng.integers(2, size=(30, 5)).astype("float32")
    nudges = np.array(list(itertools.permutations(range(5)))) / 10
    untied = metric.by_row(labels.repeat(120, 0), (scores[:, None] + nudges).reshape(-1, 5))
    assert_close(metric.by_row(labels, scores), to_numpy(untied).reshape(30, 120).mean(axis=1))


def test_a_row_without_a_negative_ranks_nothing():
    labels, scores = np.array([[1, -1, -1], [1, 0, 0]]), np.array([[1.0, 0, 0], [0, 1, 2]])
    assert float(metrics.MRR()(labels, scores)) == pytest.approx(1 / 3)
    with pytest.raises(ValueError, match="two or more"):
        metrics.NDCG()(labels[:, :1], scores[:, :1])


@pytest.mark.every_case("jax")
def test_ndcg_matches_scikit_learn_across_batches_and_weights(rng):
    labels, scores, weights = rng.random((40, 30)) < 0.3, rng.random((40, 30)), rng.random(40)
    metric = metrics.NDCG(5)
    for rows in (slice(0, 7), slice(7, 40)):
        metric.update_state(labels[rows], scores[rows], weights[rows])
    expected = ndcg_score(labels, scores, k=5, sample_weight=weights)
    assert float(metric.result()) == pytest.approx(expected, abs=1e-5)


def test_auc_and_gauc_match_scikit_learn_with_ties(rng):
    labels, scores, users = (
        rng.integers(2, size=300),
        rng.integers(9, size=300),
        rng.integers(7, size=300),
    )
    labels[users == 3] = 1
    mixed = [users == user for user in range(7) if user != 3]
    each = [roc_auc_score(labels[own], scores[own]) for own in mixed]
    assert metrics.auc(labels, scores) == pytest.approx(roc_auc_score(labels, scores))
    assert metrics.gauc(labels, scores, users) == pytest.approx(
        np.average(each, weights=[own.sum() for own in mixed])
    )


def test_auc_ignores_padding_and_is_nan_where_undefined():
    assert metrics.auc([1, 0, -1], [2, 1, 3]) == 1
    assert np.isnan([metrics.auc([1, 1], [2, 1]), metrics.rela_impr(0.7, 0.5)]).all()
    assert metrics.rela_impr(0.8, 0.7) == pytest.approx(0.5)


@pytest.mark.once
def test_paired_bootstrap_resamples_whole_users(rng):
    shared, gain = rng.normal(0, 5, 400), rng.normal(0.2, 1, 400)
    users = np.arange(400)
    found = metrics.paired_bootstrap(shared + gain, shared, users)
    margin = 1.96 * gain.std() / 20
    assert found == pytest.approx(
        (gain.mean(), gain.mean() - margin, gain.mean() + margin), abs=0.01
    )
    assert not found.within_noise
    assert metrics.paired_bootstrap(gain - gain.mean(), 0 * gain, users).within_noise
    # Ten copies of each user's event are no more evidence than one.
    copies = (np.repeat(x, 10) for x in (shared + gain, shared, users))
    assert metrics.paired_bootstrap(*copies) == pytest.approx(found)
    with pytest.raises(ValueError, match="same events"):
        metrics.paired_bootstrap(gain, gain[1:], users)


@pytest.mark.parametrize(
    "metric", [metrics.NDCG(3), metrics.HitRate(3), metrics.Precision(3), metrics.MRR()]
)
def test_a_lone_positives_rank_gives_the_rows_value(metric):
    by_row = metric.by_row(np.eye(5), np.tile(-np.arange(5.0), (5, 1)))
    assert_close(metric.by_rank(np.arange(1, 6)), by_row)
