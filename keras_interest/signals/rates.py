"""The signal of how often each item, and each value of its features, has been clicked."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_interest.layers._common import check_positive, serializable
from keras_interest.schema.features import FIRST_ID
from keras_interest.signals.events import Counter, Events, Tables
from keras_interest.signals.signal import ItemSignal

# The smoothing is that of a prior under which an item's logit has a variance of 1/3.
_PRIOR = 3.0


@serializable
class Rates(ItemSignal):
    """Gives each label's smoothed rate over earlier impressions: by item, and by its categories.

        lift = log((positives + 3 / (1 − p)) / (negatives + 3 / p)) − log(p / (1 − p))

    `p` is the label's rate over all impressions, and each impression counts `2^(−age / h)`. The
    features are the log of that count and each label's lift: for the item with each half-life `h`,
    and for each of its categorical features with the last. A new item has the rates of its
    categories. The signal proposes the items with the highest lift of the first label.

    Args:
        num_items: The number of item indices.
        labels: How many labels there are.
        half_lives: Each `h`, in seconds. By default nothing decays.
        categories: The names of the item features to count by.
    """

    default_name, reason = "rates", "often clicked"

    def __init__(
        self,
        num_items: int,
        labels: int = 1,
        half_lives: Sequence[float] = (),
        categories: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        check_positive(labels=labels, half_lives=min(half_lives, default=1))
        owners = [*(f"half-life {h:.0f} s" for h in half_lives)] or ["all time"]
        columns = ["count", *(f"label {number + 1}" for number in range(labels))]
        self.feature_names = tuple(f"{x}, {c}" for x in (*owners, *categories) for c in columns)
        super().__init__(num_items, **kwargs)
        self.labels, self.half_lives, self.categories = labels, tuple(half_lives), tuple(categories)

    def counter(self, events: Events) -> Counter:
        return _RateCounter(self, events)


class _RateCounter(Counter):
    def __init__(self, signal: Rates, events: Events) -> None:
        self._events, self._size, self._now = events, signal.num_items, -(2**40)
        self._rates = 1 / np.array(signal.half_lives or [np.inf])
        # By half-life and item: each label's negatives, and then each one's positives.
        self._sums = np.zeros((len(self._rates), self._size, 2, signal.labels))
        cells = (events.item_table[name] for name in signal.categories)
        self._cells = [
            np.pad(x.reshape(len(x), -1), [(FIRST_ID, self._size - FIRST_ID - len(x)), (0, 0)])
            for x in cells
        ]

    def advance(self, now: int) -> None:
        self._sums *= np.exp2(-(now - self._now) * self._rates)[:, None, None, None]
        self._now = now

    def add(self, rows: np.ndarray) -> None:
        events = self._events
        labels, weights = events.impressions(rows)
        counts = np.stack([labels == 0, labels > 0], axis=1) * weights[:, None, None]
        # A clock that is far ahead gives its rows no more than twice the weight of the latest.
        for sums, rate in zip(self._sums, self._rates, strict=True):
            decays = np.exp2(np.minimum((events.times(rows) - self._now) * rate, 1))
            np.add.at(sums, events.items[rows], counts * decays[:, None, None])

    def tables(self) -> Tables:
        blocks = [_lifts(sums, sums.sum(axis=0)) for sums in self._sums]
        priority, longest = np.maximum(blocks[-1][:, 1], 0), self._sums[-1]
        for cells in self._cells:
            by_value, real = np.zeros((cells.max() + 1, *longest.shape[1:])), cells >= FIRST_ID
            np.add.at(by_value, cells[real], longest[np.nonzero(real)[0]])
            lifts = _lifts(by_value, longest.sum(axis=0))[cells].sum(axis=1)
            blocks.append(lifts / np.maximum(real.sum(axis=1, keepdims=True), 1))
        return {"table": np.hstack(blocks), "priority": priority}


def _lifts(sums: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return `log(1 + count)` and each label's lift, from negatives and positives `(N, 2, K)`."""
    shares = (totals + 0.5) / (totals.sum(axis=0) + 1)
    odds = np.log1p(sums * shares[::-1] / _PRIOR)
    return np.column_stack([np.log1p(sums[..., 0].sum(axis=1)), odds[:, 1] - odds[:, 0]])
