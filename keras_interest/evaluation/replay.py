"""Replays the refreshes of a split's part, so that each event sees only earlier counts."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_interest.data.clocks import DAY
from keras_interest.data.splitting import Split
from keras_interest.data.timeline import Timeline
from keras_interest.layers._common import Tensor
from keras_interest.models.composed.mixing import features_of
from keras_interest.recommending.counting import Counting, allowed_signals
from keras_interest.recommending.sources import SignalFunction, shortlisted, whole_histories
from keras_interest.schema.features import UNKNOWN
from keras_interest.settings.types import seconds_in
from keras_interest.signals import Signal, SimilarItems
from keras_interest.signals.item_lists import first_distinct

# The counting baselines, and the signal whose proposals each one is.
BASELINES = {"bestsellers": "trend", "covisitation": "covisitation"}
BASELINES |= {"own_items": "own", "similar_text": "text"}
_LISTED = 10


def is_refreshed(data: Split) -> bool:
    """Return whether counts are refreshed within a part, which takes a split by time."""
    return data.schema.has_times and data.settings.split != "leave-one-out"


class Replay:
    """Holds copies of a model's signals, and moves their counts through a part, period by period.

    The first period has the counts of all earlier parts. The later ones begin every
    `refresh_every`, from the last whole such time, or midnight UTC, before the part's first event.
    An item that the schema lacks joins the catalogue at the refresh after its first event.

    Args:
        signals: The model's signals. They stay as they are.
        data: The split.
        part: The part whose events are ranked.
        baselines: Whether `shortlists` also returns the counting baselines' lists.

    Attributes:
        timeline: The events, in which the items that the schema lacks have indices of their own.
    """

    def __init__(
        self, signals: Sequence[Signal], data: Split, part: int, baselines: bool = False
    ) -> None:
        timeline, known = data.timeline, data.schema.items.size
        self._every = seconds_in(data.settings.refresh_every) if is_refreshed(data) else 0
        self.timeline = timeline.changed(items=timeline.own_items) if self._every else timeline
        self._schema, self._known = data.schema, known
        self._arrived = np.arange(known + len(timeline.later_ids)) < known
        self._signals = [signal.resized(len(self._arrived)) for signal in signals]
        by_name = {signal.name: signal for signal in self._signals}
        makers = allowed_signals(data) if baselines else {}
        for name in (makers.keys() & BASELINES.values()) - by_name.keys():
            by_name[name] = makers[name]().resized(len(self._arrived))
        self._rivals = {name: by_name[own] for name, own in BASELINES.items() if own in makers}
        self._all = list(by_name.values())

        described = [each.name for each in signals if _is_described(each)]
        self._counting = Counting(self._all, data, self.timeline.items, part, described)
        own = self._counting.rows(lambda parts: parts == part)
        first = int(timeline.seconds[own].min()) if len(own) else 0
        self._origin = first - first % min(self._every or 1, DAY)
        order = np.argsort(periods := self._period_at(timeline.seconds[own]), kind="stable")
        self._waiting, self._periods = own[order], periods[order]
        self._refresh(self._counting.rows(lambda parts: parts < part))

    def periods(self, rows: np.ndarray) -> np.ndarray:
        """Return the number of the period in which each row's request began."""
        return self._period_at(self.timeline.seconds[self.timeline.cutoffs[rows]])

    def shortlists(
        self, rows: np.ndarray, retrieved: np.ndarray, pool: np.ndarray, chosen: np.ndarray | None
    ) -> dict[str, Any]:
        """Return what `shortlisted` does, and each of the `baselines`' first ten.

        Args:
            rows: In the order of their periods, from the last call's on.
            retrieved: The first stage's best items for each.
            pool: The schema's items that may be recommended.
            chosen: `(B, N)`: the only item indices that each row may get. By default it may get
                those that the schema lacks too.
        """

        def of_period(some: slice) -> Any:
            allowed = np.zeros((some.stop - some.start, len(self._arrived)), bool)
            allowed[:, pool], allowed[:, self._known :] = True, self._arrived[self._known :]
            allowed &= True if chosen is None else chosen[some]
            if self._schema.exclude_seen:
                allowed[self.timeline.seen_items(rows[some])] = False
            history = self._histories(rows[some])
            return self._shortlists.run(history=history, retrieved=retrieved[some], allowed=allowed)

        return self._by_period(rows, of_period)

    def features(self, rows: np.ndarray, candidates: np.ndarray) -> Mapping[str, np.ndarray]:
        """Return the signals' features of the candidates. The rows are as for `shortlists`."""

        def of_period(some: slice) -> Any:
            history = self._histories(rows[some])
            return self._features.run(history=history, candidates=candidates[some])

        return self._by_period(rows, of_period)

    def features_in_groups(
        self, rows: np.ndarray, candidates: np.ndarray, size: int
    ) -> Iterator[tuple[np.ndarray, Mapping[str, np.ndarray]]]:
        """Yield up to `size` places at a time among rows of any order, and their `features`."""
        order = np.argsort(rows)
        ascending = rows[order]
        for some in in_order(self.timeline, ascending, self, size):
            places = order[ascending.searchsorted(some)]
            yield places, self.features(some, candidates[places])

    def _by_period(self, rows: np.ndarray, function: Callable[[slice], Any]) -> Any:
        found = list(map(function, self._each_period(rows)))
        return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *found)

    def _each_period(self, rows: np.ndarray) -> Iterator[slice]:
        """Yield the slice of each period's rows, once the counts are as of that period's start."""
        periods, starts = np.unique(self.periods(rows), return_index=True)
        for period, start, end in zip(periods, starts, [*starts[1:], len(rows)], strict=True):
            if due := int(self._periods.searchsorted(period)):
                self._refresh(np.sort(self._waiting[:due]))
                self._waiting, self._periods = self._waiting[due:], self._periods[due:]
            yield slice(start, end)

    def _refresh(self, rows: np.ndarray) -> None:
        self._counting.add(rows)
        self._arrived[self.timeline.items[rows]] = True

    def _period_at(self, seconds: np.ndarray) -> np.ndarray:
        if not self._every:
            return np.zeros(len(seconds), np.int64)
        return np.maximum(seconds - self._origin, 0) // self._every

    def _histories(self, rows: np.ndarray) -> np.ndarray:
        items = whole_histories(self._schema, self.timeline, *self.timeline.history_spans(rows))
        return np.where(self._arrived[items], items, np.int32(UNKNOWN))

    @functools.cached_property
    def _shortlists(self) -> SignalFunction:
        return SignalFunction(functools.partial(_lists, self._signals, self._rivals), self._all)

    @functools.cached_property
    def _features(self) -> SignalFunction:
        return SignalFunction(functools.partial(features_of, self._signals), self._signals)


def in_order(
    timeline: Timeline, rows: np.ndarray, replay: Replay | None, size: int
) -> list[np.ndarray]:
    """Divide sorted rows into groups of `size`: by period, and within one by history's length."""
    starts, ends = timeline.history_spans(rows)
    periods = replay.periods(rows) if replay else np.zeros_like(rows)
    rows = rows[np.lexsort((timeline.cutoffs[rows], ends - starts, periods))]
    return np.split(rows, range(size, len(rows), size)) if len(rows) else []


def _is_described(signal: Signal) -> bool:
    return isinstance(signal, SimilarItems) and bool(ops.any(signal.items[:, 0]))


def _lists(
    signals: Sequence[Signal],
    rivals: Mapping[str, Any],
    history: Tensor,
    retrieved: Tensor,
    allowed: Tensor,
) -> dict[str, Any]:
    found = shortlisted(signals, history, retrieved, allowed) if signals else {}
    if not rivals:
        return found
    sellers = rivals["bestsellers"].bestsellers(history, _LISTED, allowed)
    lists = {"bestsellers": sellers}
    for name, signal in ((name, signal) for name, signal in rivals.items() if name not in lists):
        # As a user's own code would, each fills a short list with the bestsellers.
        both = ops.concatenate([signal.top_k(history, _LISTED, allowed), sellers], axis=1)
        lists[name] = first_distinct(both, _LISTED, signal.num_items)
    return found | {"baselines": lists}
