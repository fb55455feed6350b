"""The signal of how many users have lately had each item."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_interest.layers._common import Tensor, check_positive, serializable
from keras_interest.signals.events import Counter, Events, Tables
from keras_interest.signals.signal import ItemSignal

# Each of them may have its user's earlier rows read too.
_ROWS_AT_ONCE = 50_000


@serializable
class Trend(ItemSignal):
    """Counts each item's events: in the latest period, with several rates of decay, and in all.

        trend_h = log(1 + Σ 2^(−age / h))

    A user counts once for an item in each period, so that no single bot makes a trend. The signal
    proposes the items with the highest mean of these features.

    Args:
        num_items: The number of item indices.
        period: The seconds between two refreshes.
        half_lives: Each `h`, in seconds. Give none for a log without times.
    """

    default_name, reason = "trend", "trending"

    def __init__(
        self, num_items: int, period: int = 86_400, half_lives: Sequence[float] = (), **kwargs: Any
    ) -> None:
        check_positive(period=period, half_lives=min(half_lives, default=1))
        decayed = (f"half-life {h:.0f} s" for h in half_lives)
        self.feature_names = ("latest period", *decayed, "all time")
        super().__init__(num_items, **kwargs)
        self.period, self.half_lives = period, tuple(half_lives)
        self.reason = self.reason if half_lives else "popular"

    def bestsellers(self, history: Tensor, k: int, allowed: Tensor | None = None) -> Tensor:
        """Return the `k` items that most users had in the latest period, in the form of `top_k`."""
        return self._best(self.table[:, 0] + 1e-3 * self.priority, history, k, allowed)

    def counter(self, events: Events) -> Counter:
        return _TrendCounter(self, events)


class _TrendCounter(Counter):
    def __init__(self, signal: Trend, events: Events) -> None:
        self._events, self._period, self._size = events, signal.period, signal.num_items
        self._rates = np.r_[1 / np.array(signal.half_lives, float), 0.0]
        # The sums are as of `_now`. The latest events wait beside them, until a period has passed.
        self._sums, self._now = np.zeros((self._size, len(self._rates))), -(2**40)
        self._items, self._times = np.zeros(0, np.int32), np.zeros(0, np.int64)

    def add(self, rows: np.ndarray) -> None:
        if not len(rows := self._events.positives(rows)):
            return
        parts = np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
        rows = np.concatenate(list(map(self._once_in_a_period, parts)))
        self._items = np.r_[self._items, self._events.items[rows]]
        self._times = np.r_[self._times, self._events.times(rows)]
        self.advance(self._now)

    def advance(self, now: int) -> None:
        recent = self._times > now - self._period
        self._sums *= np.exp2(-(now - self._now) * self._rates)
        self._sums += self._decayed(self._items[~recent], now - self._times[~recent])
        self._items, self._times, self._now = self._items[recent], self._times[recent], now

    def tables(self) -> Tables:
        latest = self._decayed(self._items, np.maximum(self._now - self._times, 0))
        table = np.log1p(np.hstack([latest[:, -1:], self._sums + latest]))
        return {"table": table, "priority": table.mean(axis=1)}

    def _decayed(self, items: np.ndarray, ages: np.ndarray) -> np.ndarray:
        sums = [np.bincount(items, np.exp2(-ages * rate), self._size) for rate in self._rates]
        return np.stack(sums, axis=1)

    def _once_in_a_period(self, rows: np.ndarray) -> np.ndarray:
        """Leave out each row whose user has had its item earlier in the same period."""
        events = self._events
        users, places = np.unique(events.users_of(rows), return_index=True)
        starts, lengths = events.offsets[users], rows[np.r_[places[1:], 0] - 1] + 1
        lengths = lengths - starts
        every = np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
        every = events.positives(every)
        moments = np.stack([events.users_of(every), events.times(every) // self._period])
        begins = np.diff(moments, prepend=-1).any(axis=0)
        keys = np.cumsum(begins) * self._size + events.items[every]
        return np.intersect1d(every[np.unique(keys, return_index=True)[1]], rows, True)
