"""The signals that relate a candidate to the latest events, through each item's neighbours."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_interest.layers._common import Tensor, check_positive, of_each_row, or_zero, serializable
from keras_interest.layers._table import read_rows
from keras_interest.signals.events import Counter, Events
from keras_interest.signals.item_lists import best_by_sum, latest_first, sums_by_item
from keras_interest.signals.pair_counting import PairCounter
from keras_interest.signals.signal import Signal

_EVENTS = 16
# The weight of an event that `r` later ones follow is one of these to the power of `r`.
_DECAYS = {"recent events": 0.6, "last event": 0.0, "many events": 0.95}
_BY_EVENT = (np.array([*_DECAYS.values()]) ** np.arange(_EVENTS)[:, None]).astype(np.float32)
_PRIOR_PAIRS, _SMALL_SHARE = 3.0, 0.003


class Neighbours(Signal):
    """Keeps each item's closest other items, and adds up their strengths over the latest events.

        score(a) = Σ_r 0.6^r · strength(h_r, a)

    `h_r` is the event that `r` later ones follow, for `r` below 16. The features are this score,
    the last event's term alone, and the sum with 0.95 in place of 0.6.

    Args:
        num_items: The number of item indices.
        neighbours: How many each item keeps.
    """

    # The names of a neighbour's values in the table. The first one proposes candidates.
    kinds: tuple[str, ...] = ("",)

    def __init__(self, num_items: int, neighbours: int = 50, **kwargs: Any) -> None:
        check_positive(neighbours=neighbours)
        super().__init__(num_items, **kwargs)
        self.neighbours = neighbours
        self.feature_names = tuple(f"{name}{kind}" for kind in self.kinds for name in _DECAYS)
        # TensorFlow keeps int32 variables off a GPU.
        dtype = "int64" if keras.config.backend() == "tensorflow" else "int32"
        self.items = self._add_table("items", neighbours, dtype=dtype)
        self.values = self._add_table("values", neighbours, len(self.kinds))

    def features(self, history: Tensor, candidates: Tensor) -> Tensor:
        _, items, values = self._of_latest(history)
        return self._sums(items, self._strengths(values), _BY_EVENT, candidates)

    def proposals(self, history: Tensor, k: int, allowed: Tensor | None) -> Tensor:
        _, items, values = self._of_latest(history)
        weighed = ops.multiply(self._strengths(values[..., 0]), _BY_EVENT[:, :1])
        return best_by_sum(
            items, ops.reshape(weighed, (-1, items.shape[1])), k, self.num_items, allowed
        )

    def causes(self, history: Tensor, candidates: Tensor) -> Tensor:
        latest, items, values = self._of_latest(self._known(history))
        strengths, each_alone = self._strengths(values[..., :1]), np.diag(_BY_EVENT[:, 0])
        terms = self._sums(items, strengths, each_alone, self._known(candidates))
        strongest = ops.cast(ops.argmax(terms, axis=-1), "int32")
        return or_zero(ops.max(terms, axis=-1) > 0, of_each_row(latest, strongest))

    def _strengths(self, values: Tensor) -> Tensor:
        return values

    def _of_latest(self, history: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the latest events `(B, R)`, their neighbours `(B, R·K)`, and those `values`."""
        latest = latest_first(history, _EVENTS)
        items = ops.cast(read_rows(self.items, latest), "int32")
        items = ops.reshape(items, (-1, _EVENTS * self.neighbours))
        values = ops.reshape(read_rows(self.values, latest), (-1, _EVENTS, *self.values.shape[1:]))
        return latest, items, values

    def _sums(
        self, items: Tensor, strengths: Tensor, weights: np.ndarray, candidates: Tensor
    ) -> Tensor:
        """Add up `strengths` `(B, R, K, V)` by candidate, with the events' `weights` `(R, W)`.

        Returns:
            The sums `(B, C, V·W)`.
        """
        weighed = ops.multiply(strengths[..., None], weights[:, None, None])
        shape = (-1, items.shape[1], strengths.shape[-1] * weights.shape[1])
        return sums_by_item(items, ops.reshape(weighed, shape), candidates, self.num_items)


class _Pairs(Neighbours):
    """Neighbours by how often they are close together in one user's events."""

    within_requests: bool

    def __init__(
        self, num_items: int, neighbours: int = 50, half_life: float | None = None, **kwargs: Any
    ) -> None:
        check_positive(half_life=1 if half_life is None else half_life)
        super().__init__(num_items, neighbours, **kwargs)
        self.half_life = half_life
        self.feature_names += (*(f"{name}, share" for name in _DECAYS), "pairs of the last event")

    def features(self, history: Tensor, candidates: Tensor) -> Tensor:
        _, items, values = self._of_latest(history)
        # A popular item is next to every other. Its share of an item's pairs tells them apart.
        pairs = ops.sum(values, axis=-1, keepdims=True)
        totals = ops.sum(pairs, axis=2, keepdims=True)
        strengths = ops.concatenate([self._strengths(values), pairs / (totals + _PRIOR_PAIRS)], -1)
        sums, count = self._sums(items, strengths, _BY_EVENT, candidates), len(_DECAYS)
        shares = ops.log1p(sums[..., -count:] / _SMALL_SHARE)
        evidence = ops.log1p(totals[:, 0]) + 0 * shares[..., :1]
        return ops.concatenate([sums[..., :-count], shares, evidence], axis=-1)

    def counter(self, events: Events) -> Counter:
        shape = self.num_items, self.neighbours
        return PairCounter(events, shape, self.half_life, self.within_requests)

    def _strengths(self, values: Tensor) -> Tensor:
        return ops.log1p(values)


@serializable
class CoVisitation(_Pairs):
    """Counts how often one item follows another in users' events, but not within one request.

        C[b, a] = Σ d^−0.5 · 2^(−age / half_life), over each `a` that is `d ≤ 10` events after `b`
        score(a) = Σ_r 0.6^r · log(1 + C[h_r, a])

    `h_r` is the event that `r` later ones follow, for `r` below 16. The features are this score,
    the last event's term alone, and the sum with 0.95 in place of 0.6. The same three follow for
    `C[a, h_r]`, and for the candidate's share of the pairs that `h_r` has with its neighbours.

    Args:
        num_items: The number of item indices.
        neighbours: How many others each item keeps.
        half_life: In seconds. By default counts don't decay.
    """

    default_name, reason = "covisitation", "often follows {}"
    kinds, within_requests = ("", ", reversed"), False


@serializable
class BoughtTogether(_Pairs):
    """Counts how often two items are in one order, or logged for one user at one instant.

    The count is that of `CoVisitation`, but over pairs within one request, in either order.

    Args:
        num_items: The number of item indices.
        neighbours: How many others each item keeps.
        half_life: In seconds. By default counts don't decay.
    """

    default_name, reason, share = "together", "often bought with {}", 0.5
    within_requests = True
