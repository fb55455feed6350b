"""Exact AUC and the measures built on it, in NumPy. Labels below 0 are padding."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike


def auc(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float:
    """Return the chance that a positive outscores a negative, a tie counting half.

    NaN when there is only one class.

    Args:
        labels: 1 for a positive, 0 for a negative, and −1 for padding.
        scores: One for each label.
        weights: How many rows each stands for. By default one.

    Examples:
        >>> auc([1, 0, 0], [0.7, 0.2, 0.7])
        0.75
    """
    return weighing_auc(labels, scores)(np.ones(np.shape(labels)) if weights is None else weights)


def weighing_auc(labels: ArrayLike, scores: ArrayLike) -> Callable[[ArrayLike], float]:
    """Return `auc` as a function of the weights, so that many weightings need one sort."""
    real = np.asarray(labels) >= 0
    positive, scores = np.asarray(labels)[real] > 0, np.asarray(scores)[real]
    ties = np.unique(scores, return_inverse=True)[1]

    def at(weights: ArrayLike) -> float:
        own = np.asarray(weights, np.float64)[real]
        ups, downs = (np.bincount(ties, own * kind) for kind in (positive, ~positive))
        if not (pairs := ups.sum() * downs.sum()) or np.isnan(scores).any():
            return math.nan
        return float(np.sum(ups * (np.cumsum(downs) - downs / 2)) / pairs)

    return at


def gauc(labels: ArrayLike, scores: ArrayLike, users: ArrayLike) -> float:
    """Return the mean of each user's AUC, weighted by the user's impressions.

    Users with one class are left out; NaN when that leaves none.

    Args:
        labels: 1 for a positive, 0 for a negative, and −1 for padding.
        scores: One for each label.
        users: Each label's user.

    References:
        Zhou et al., 2018: https://arxiv.org/abs/1706.06978
    """
    real = np.asarray(labels) >= 0
    y, s, u = np.asarray(labels)[real] > 0, np.asarray(scores)[real], np.asarray(users)[real]
    if not len(y) or np.isnan(s).any():
        return math.nan
    order = np.lexsort((s, u))
    y, s, u = y[order], s[order], u[order]

    # Mann and Whitney's U, from each score's rank within its user; ties share their mean rank.
    new_user = np.r_[True, u[1:] != u[:-1]]
    new_score = new_user | np.r_[True, s[1:] != s[:-1]]
    user, tie = np.cumsum(new_user) - 1, np.cumsum(new_score) - 1
    mean_place = np.flatnonzero(new_score) + (np.bincount(tie) + 1) / 2
    ranks = mean_place[tie] - np.flatnonzero(new_user)[user]
    impressions, positives = np.bincount(user), np.bincount(user, y)
    wins = np.bincount(user, ranks * y) - positives * (positives + 1) / 2
    pairs = positives * (impressions - positives)

    mixed = pairs > 0
    if not mixed.any():
        return math.nan
    return float(np.average(wins[mixed] / pairs[mixed], weights=impressions[mixed]))


def rela_impr(value: float, baseline: float) -> float:
    """Return how much further an AUC is above chance than a baseline's, as a share (RelaImpr).

        (value − 0.5) / (baseline − 0.5) − 1

    NaN for a baseline no better than chance.

    Examples:
        >>> rela_impr(0.875, 0.75)
        0.5
    """
    return (value - 0.5) / (baseline - 0.5) - 1 if baseline > 0.5 else math.nan
