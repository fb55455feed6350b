"""The signal of how new each item is, to the log and to the ranker."""

from typing import Any

import numpy as np

from keras_interest.layers._common import check_positive, serializable
from keras_interest.signals.events import Counter, Events, Tables
from keras_interest.signals.signal import ItemSignal


@serializable
class ItemAge(ItemSignal):
    """Gives the time since each item's first event, and how much of it the ranker has learned.

    The mixer needs the second, to know how far to trust the ranker on an item. An item without
    events has the age 0. The signal proposes the items whose first events are the latest.

    Args:
        num_items: The number of item indices.
        period: The seconds between two refreshes. Ages are counted in quarters of it.
    """

    default_name, share = "age", 0.25
    feature_names = ("age", "has events", "learned events", "is learned")

    def __init__(self, num_items: int, period: int = 86_400, **kwargs: Any) -> None:
        check_positive(period=period)
        super().__init__(num_items, **kwargs)
        self.period = period

    def counter(self, events: Events) -> Counter:
        return _AgeCounter(self, events)


class _AgeCounter(Counter):
    def __init__(self, signal: ItemAge, events: Events) -> None:
        self._events, self._unit = events, signal.period / 4
        self._first = np.full(signal.num_items, np.inf)
        self._learned = np.pad(events.learned, (0, signal.num_items - len(events.learned)))

    def advance(self, now: int) -> None:
        self._now = now

    def add(self, rows: np.ndarray) -> None:
        np.minimum.at(self._first, self._events.items[rows], self._events.times(rows).astype(float))

    def tables(self) -> Tables:
        ages = np.log1p(np.maximum(self._now - self._first, 0) / self._unit)
        met, timed = np.isfinite(self._first), self._events.seconds is not None
        table = np.stack([ages, met, np.log1p(self._learned), self._learned > 0], axis=1)
        return {"table": table, "priority": timed * met / (1 + ages)}
