"""Chooses the signals that a log allows, and counts its events into them."""

from collections.abc import Callable, Iterable, Sequence
from typing import get_args

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.partitioning import PART_NAMES, TRAIN
from keras_interest.data.reading.vectors import ITEM_VECTORS
from keras_interest.data.splitting import Split
from keras_interest.data.timeline import LENGTHS, OUTCOMES, WEIGHTS
from keras_interest.errors import InputError
from keras_interest.schema.features import FIRST_ID, PADDING
from keras_interest.settings.types import SignalName, seconds_in
from keras_interest.signals import (
    BoughtTogether,
    CoVisitation,
    ItemAge,
    OwnItems,
    Rates,
    Signal,
    SimilarItems,
    Trend,
)
from keras_interest.signals.events import Counter, Events

# Each item keeps up to the first number of neighbours, and in a large catalogue down to the second.
_MOST_NEIGHBOURS, _FEWEST_NEIGHBOURS, _ALL_NEIGHBOURS = 50, 10, 10_000_000
# With fewer of its rows in requests of several, a log has no orders.
_IN_ORDERS = 0.05
# Counts stand as of the latest event but a few, which a clock that is ahead may have written.
_STRAYS = 4
# Rates are counted by the first few categorical features.
_CATEGORIES = 6
_NEEDS = {
    "together": "orders, or several events of a user at one instant",
    "rates": "a log of impressions, with labels",
    "own": "users who come back to an item, or exclude_seen=false",
    "text": "an item table with titles or other text",
    "vectors": "the setting item_vectors",
}


def default_signals(data: Split) -> list[Signal]:
    """Return new, empty signals for a `Recommender`: those that the setting `signals` asks for.

    By default they are all that the log allows.

    Raises:
        InputError: When the setting names a signal that the log doesn't allow.
    """
    asked = data.settings.signals
    if asked == "none":
        return []
    allowed = allowed_signals(data)
    for name in (name for name in asked or () if name not in allowed):
        raise InputError(f"The signal {name} needs {_NEEDS[name]}. Leave it out.")
    return [make() for name, make in allowed.items() if asked is None or name in asked]


def allowed_signals(data: Split) -> dict[str, Callable[[], Signal]]:
    """Return a function that makes each signal that the log allows, by the signal's name."""
    schema, timeline, period = data.schema, data.timeline, seconds_in(data.settings.refresh_every)
    rows = blocks.thinned(blocks.where(lambda parts: parts == TRAIN, timeline.parts))
    span = float(np.ptp(np.quantile(timeline.seconds[rows], [0.01, 0.99])))
    half_lives, half_life = [], None
    if schema.has_times:
        half_lives = np.geomspace(period / 4, max(16 * period, span / 4), 4).tolist()
        # Pairs go stale as quickly as items do: within hours for news, and months for a shop.
        firsts = np.full(schema.items.size, timeline.seconds[rows].max())
        np.minimum.at(firsts, timeline.items[rows], timeline.seconds[rows])
        ages = timeline.seconds[rows] - firsts[timeline.items[rows]]
        half_life = max(float(np.median(ages)), span / 100, 60.0)
    size, varied = schema.items.size, schema.item_categories.items()
    categories = [name for name, feature in varied if len(feature.vocabulary) > 1][:_CATEGORIES]
    count = int(np.clip(_ALL_NEIGHBOURS // size, _FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS))
    makers: list[Callable[[], Signal] | bool] = [
        lambda: Trend(size, period, half_lives),
        lambda: ItemAge(size, period),
        lambda: CoVisitation(size, count, half_life),
        schema.task.implicit
        and np.mean(timeline.groups[rows] != rows) > _IN_ORDERS
        and (lambda: BoughtTogether(size, count, half_life)),
        not schema.exclude_seen and (lambda: OwnItems(size)),
        any(timeline.texts.values()) and (lambda: SimilarItems(size, count)),
        ITEM_VECTORS in schema.item_table and (lambda: SimilarItems(size, count, "vectors")),
        schema.has_labels and (lambda: Rates(size, len(schema.tasks), half_lives[::3], categories)),
    ]
    named = zip(get_args(SignalName), makers, strict=True)
    return {name: make for name, make in named if callable(make)}


def count_signals(signals: Sequence[Signal], data: Split, before: str | None = "test") -> None:
    """Fill the signals' tables with the counts of a split's events.

    Args:
        signals: Layers for `data.schema`, such as a `Recommender`'s `signals`.
        data: The events.
        before: `"validation"` or `"test"`, to count only the parts before that one. With None,
            every event counts. A model that is trained on counted events learns to cheat.
    """
    part = np.iinfo(np.int8).max if before is None else PART_NAMES.index(before)
    for signal in (signal for signal in signals if signal.num_items != data.schema.items.size):
        raise InputError(
            f"The signal {signal.name} has {signal.num_items:,} item indices, and this data has "
            f"{data.schema.items.size:,}. Give it `data.schema.items.size`."
        )
    counting = Counting(signals, data, data.timeline.items, part - 1)
    counting.add(counting.rows(lambda parts: parts < part))


class Counting:
    """Counts a split's events into some signals, in steps. Each step is one refresh.

    Args:
        signals: The layers to fill.
        data: The events, and the schema that says what the ranker has learned.
        items: Each row's item.
        last_part: No row of a later part is ever read.
        described: Names of the signals whose tables need no events, and are filled already.
    """

    def __init__(
        self,
        signals: Sequence[Signal],
        data: Split,
        items: np.ndarray,
        last_part: int,
        described: Iterable[str] = (),
    ) -> None:
        schema, timeline = data.schema, data.timeline
        counted = blocks.apply(np.copy, timeline.is_sample)
        # The events of a ready-made history come again with each row, and have no impressions.
        if not (schema.has_labels and LENGTHS in timeline.features):
            counted[timeline.history_rows] = True

        def of_block(items: np.ndarray, counted: np.ndarray, parts: np.ndarray) -> np.ndarray:
            kept = counted & (parts <= last_part) & (items >= FIRST_ID)
            return np.where(kept, items, np.int32(PADDING))

        self.events = Events(
            timeline.offsets,
            blocks.apply(of_block, items, counted, timeline.parts),
            timeline.seconds if schema.has_times else None,
            timeline.groups,
            np.pad(np.asarray(schema.item_counts), (FIRST_ID, 0)),
            [timeline.texts.get(id_, "") for id_ in schema.items.values],
            schema.item_table,
            *_impressions(data),
        )
        self._parts, self._latest = timeline.parts, np.zeros(0, np.int64)
        self._counters = [
            (s, Counter() if s.name in described else s.counter(self.events)) for s in signals
        ]
        self._count = 0

    def rows(self, chosen: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return the rows that count, of those parts for which `chosen` is true."""
        return blocks.where(lambda x, p: (x != PADDING) & chosen(p), self.events.items, self._parts)

    def add(self, rows: np.ndarray) -> None:
        """Count these sorted rows too, and bring the signals' tables up to date."""
        for times in blocks.each(self.events.times, rows):
            self._latest = np.sort(np.r_[self._latest, times])[-1 - _STRAYS :]
        self._count += len(rows)
        now = int(self._latest[-1 - min(_STRAYS, self._count // 1000)]) if self._count else 0
        for signal, counter in self._counters:
            counter.advance(now)
            for span in blocks.spans(len(rows)) if len(rows) else ():
                counter.add(rows[span])
            signal.assign(counter.tables())


def _impressions(data: Split) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return the `outcomes` and the `weights` of `Events`. A positive weighs 1 on average."""
    timeline = data.timeline
    if data.schema.task.implicit:
        return None, None
    if (weights := timeline.features.get(WEIGHTS)) is not None:
        trained = blocks.thinned(
            blocks.where(lambda x, p: x & (p == TRAIN), timeline.labels, timeline.parts)
        )
        usual = weights[trained].mean() if len(trained) else 0
        weights = blocks.apply(lambda some: some / (usual or 1), weights)
    return timeline.features.get(OUTCOMES, timeline.labels[:, None]), weights
