"""Finds features that give away what is to be predicted.

A column such as `total_clicks` is computed from the whole log, its test events included. No true
property of a user or an item can account for the luck in their events, and such a column does: two
owners with the same value differ by less than chance alone would make them.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.columns import Column
from keras_interest.data.log import EventLog, SideTable
from keras_interest.data.reading.names import plain
from keras_interest.settings.sections import Reading

# Fewer rows or owners (items or users) prove nothing, and a sample of `_ENOUGH` rows suffices.
_FEW_ROWS, _FEW_OWNERS, _ENOUGH = 100, 30, 200_000
_SAMPLED_USERS = 1000
# The strict limits are for a request's features, which the user is then asked about.
_GIVEAWAY_AUC, _STRICT_AUC = 0.97, 0.9
# No property of a shown item is this much commoner among the positives.
_OUTCOME_RATIO, _STRICT_RATIO = 25, 4
_STANDARD_ERRORS = 5
# Where this many should lack a click, none does so by a chance of under 1%.
_EXPECTED_WITHOUT = 5

_REASON = "gives away what is predicted"


def without_leaks(log: EventLog, reading: Reading) -> EventLog:
    """Return the log without its side tables' columns that leak, unless a setting names them."""
    settings = reading.feature_kinds, reading.item_features, reading.user_features
    named = {plain(name) for names in settings for name in names or ()}
    tables: dict[str, Any] = {}
    for role, table in {"item": log.item_table, "user": log.user_table}.items():
        if table is None or len(log) < _FEW_ROWS:
            continue
        for name in list(_leaking(log, role, table)):
            remedy = f"Leave it out of {role}_features, or compute it from earlier events."
            if plain(name) not in named:
                remedy = f"It was left out. To use it anyway, name it in {role}_features."
                tables[f"{role}_table"] = table = table.without(name, _REASON)
            log.warnings.append(
                f"The {role} table's column {name!r} was computed from the log's own events, or "
                f"gives them away, so metrics would be better than a live model's. {remedy}"
            )
    return dataclasses.replace(log, **tables)


def _leaking(log: EventLog, role: str, table: SideTable) -> Iterator[str]:
    size = len(table.ids) + 1
    # An extra last row stands for the ids that the table lacks.
    table_rows = table.rows_of(log.item_ids if role == "item" else log.user_ids) % size
    outcomes = []
    if role == "item" and log.kind != "impressions":
        every = blocks.take(table_rows, log.items)
        for rows in (blocks.where(np.asarray, log.labels), None):
            outcomes.append(_popularity(log, blocks.counts(every, size, rows)))
    # A large log is sampled by taking all the events of some of its items or users.
    step = len(blocks.spans(len(log)))
    if role == "item":
        log = log.of_rows(blocks.where(lambda items: items % step == 0, log.items))
    else:
        log = log.first_block()
    owners = table_rows[log.items if role == "item" else log.users]
    counts = np.bincount(owners, minlength=size)
    if not log.labels.all():
        outcomes.append(_click_rates(log, owners, counts))
    alone = np.flatnonzero((counts[owners] == 1) & (log.kind == "impressions"))[:_ENOUGH]

    for column in (c for c in table.columns if c.kind not in ("vector", "text")):
        values = _sortable(column)
        if (
            any(outcome.explained_by(values) for outcome in outcomes)
            or gives_label_away(column.take(owners[alone]), log.labels[alone])
            or (role == "user" and _describes_last_events(log, column, owners))
        ):
            yield column.name


@dataclasses.dataclass(frozen=True)
class _Outcome:
    """A measure of the events of some items or users, such as their click rates.

    `rows` are their rows in the side table, `noise` is the sampling variance of each of the
    `values`, and `sizes` are the numbers of events behind each rate.
    """

    rows: np.ndarray
    values: np.ndarray
    noise: np.ndarray
    sizes: np.ndarray

    def explained_by(self, feature: np.ndarray) -> bool:
        """Return whether rows with like values of a feature differ by less than their noise."""
        feature = feature[self.rows]
        if self._tells_who_had_none(feature):
            return True
        # A log may be built so that all owners are alike.
        expected = min(1.0, self._dispersion(self.sizes)[0])
        for keys in ((self.sizes, feature), (feature, self.sizes)):
            dispersion, pairs = self._dispersion(*keys)
            margin = max(0.1, min(0.75, _STANDARD_ERRORS * np.sqrt(3 / max(pairs, 1))))
            if pairs >= _FEW_OWNERS and dispersion < expected * (1 - margin) and expected > 0.25:
                return True
        return False

    def _tells_who_had_none(self, feature: np.ndarray) -> bool:
        """Return whether the feature marks exactly those without a click, like `ever_clicked`."""
        some = self.values > 0
        if not some.any() or some.all() or np.isin(feature[~some], feature[some]).any():
            return False
        if len(np.unique(feature[~some])) > 1 or not self.sizes.any():
            return False
        expected = np.sum((1 - self.values[some].mean()) ** self.sizes[some])
        return bool(expected > _EXPECTED_WITHOUT)

    def _dispersion(self, *keys: np.ndarray) -> tuple[float, int]:
        """Return neighbours' squared differences over their variance, and the number of pairs.

        The rows are sorted by the keys. Without a leak, the ratio is 1 or more.
        """
        order = np.lexsort((np.random.default_rng(0).random(len(self.rows)), *keys))
        noise = self.noise[order[1:]] + self.noise[order[:-1]]
        squares = np.square(np.diff(self.values[order]))
        return float(squares.sum() / (noise.sum() or 1)), int(np.count_nonzero(noise))


def _click_rates(log: EventLog, owners: np.ndarray, counts: np.ndarray) -> _Outcome:
    """Return each owner's click rate. Rows of one impression compete, so they count as one draw."""
    groups = log.impressions if log.impressions is not None else log.nanoseconds
    groups = np.unique(groups, return_inverse=True)[1]
    pairs, pair = np.unique((owners << 32) + groups, return_inverse=True)
    rates = np.bincount(owners, log.labels, len(counts)) / np.maximum(counts, 1)
    surprises = np.bincount(pair, log.labels - rates[owners])
    shown = np.bincount(pairs >> 32, minlength=len(counts))
    rows = np.flatnonzero(shown[:-1] > 1)[:_ENOUGH]
    squares = np.bincount(pairs >> 32, surprises**2, len(counts))[rows]
    noise = squares / counts[rows] ** 2 * shown[rows] / (shown[rows] - 1)
    return _Outcome(rows, rates[rows], noise, counts[rows])


def _popularity(log: EventLog, counts: np.ndarray) -> _Outcome:
    """Return the square root of each item's count, whose variance is about 1/4 at any size."""
    counts = counts[:-1][:_ENOUGH]
    # A filter may have cut off rare items, and no user may meet an item twice.
    above = counts - counts.min()
    noise = np.where(above > 0, np.maximum(1 - counts / len(log.user_ids), 0) / 4, 0)
    return _Outcome(np.arange(len(counts)), np.sqrt(above), noise, np.zeros(len(counts)))


def _describes_last_events(log: EventLog, column: Column, owners: np.ndarray) -> bool:
    """Return whether a user's cell lists their last item, or names that item's category alone."""
    counts = np.bincount(log.users)
    last = (np.cumsum(counts) - 1)[counts > 1][:_SAMPLED_USERS]
    if len(last) < _FEW_OWNERS:
        return False
    cells = [set(text.split("|")) for text in _texts(column, owners[last])]

    def named(of_items: Column) -> list[Any]:
        texts = (_texts(of_items, log.items[rows]) for rows in (last, last - 1, np.roll(last, 1)))
        return [np.mean([t in cell for t, cell in zip(each, cells, strict=True)]) for each in texts]

    ids = Column("", "categorical", log.item_ids, np.arange(len(log.item_ids)))
    own, _, anothers = named(ids)
    if own > 0.9 and anothers < 0.5:
        return True
    if log.item_table is None or column.kind != "categorical":
        return False
    joined = log.item_table.rows_of(log.item_ids)
    shares = (named(c.take(joined)) for c in log.item_table.columns if c.kind == "categorical")
    return any(own > 0.95 and earlier < 0.8 for own, earlier, _ in shares)


def _texts(column: Column, rows: np.ndarray) -> list[str]:
    values = column.values[column.codes[rows]]
    return [f"{value:.0f}" for value in values] if column.kind == "numeric" else list(values)


def _sortable(column: Column) -> np.ndarray:
    """Return a number for each row to sort by. Categories that are integers keep their order."""
    if column.kind == "numeric":
        return np.nan_to_num(column.values[column.codes], nan=-np.inf)
    by_length = np.argsort(np.fromiter(map(len, column.values), np.int64), kind="stable")
    return np.argsort(by_length)[column.codes]


def gives_label_away(column: Column, labels: np.ndarray, strict: bool = False) -> bool:
    """Return whether each value's click rate in half of the rows nearly predicts the other half."""
    if len(labels) < _FEW_ROWS:
        return False
    order = np.random.default_rng(0).permutation(len(labels))[:_ENOUGH]
    groups, labels = _like_values(column.take(order)), labels[order]
    half, size = len(groups) // 2, groups.max() + 1
    clicks, shown = (np.bincount(groups[:half], w, size) for w in (labels[:half], None))
    scores = ((clicks + labels[:half].mean()) / (shown + 1))[groups[half:]]
    clicked, others = scores[labels[half:]], np.sort(scores[~labels[half:]])
    if min(len(clicked), len(others)) < 5:
        return False
    ranks = np.searchsorted(others, clicked, "left") + np.searchsorted(others, clicked, "right")
    return bool(ranks.mean() / 2 / len(others) >= (_STRICT_AUC if strict else _GIVEAWAY_AUC))


def follows_from_label(column: Column, labels: np.ndarray, strict: bool) -> bool:
    """Return whether the column has one value nearly wherever the label is 0, as a purchase has."""
    if min(labels.sum(), (~labels).sum()) < _FEW_OWNERS:
        return False
    values = _sortable(column)
    seen, counts = np.unique(values[~labels], return_counts=True)
    unusual = values != seen[counts.argmax()]
    among_others = (unusual[~labels].sum() + 1) / (~labels).sum()
    often = unusual[labels].sum() >= 2 * _EXPECTED_WITHOUT
    # A like is rare, and mostly comes with a click.
    like = strict and often and unusual.mean() < 0.1 and labels[unusual].mean() > 0.75
    ratio = _STRICT_RATIO if like else _OUTCOME_RATIO
    return bool(often and unusual[labels].mean() > ratio * among_others)


def follows_the_item(column: Column, items: np.ndarray) -> bool:
    """Return whether rows of one item agree on the value, where other rows often don't."""
    rows = np.random.default_rng(0).permutation(len(items))[:_ENOUGH]
    groups, order = _like_values(column.take(rows)), np.argsort(items[rows], kind="stable")
    same_item, same_value = np.diff(items[rows][order]) == 0, np.diff(groups[order]) == 0
    if same_item.sum() < _FEW_ROWS / 2:
        return False
    return bool(same_value[same_item].mean() > 0.98 and np.mean(np.diff(groups) == 0) < 0.9)


def _like_values(column: Column) -> np.ndarray:
    """Return a small number for each row, shared by close values. Missing numbers get their own."""
    if column.kind != "numeric":
        return column.codes
    numbers = column.values[column.codes]
    finite = numbers[np.isfinite(numbers)] if np.isfinite(numbers).any() else np.zeros(1)
    edges = np.unique(np.quantile(finite, np.linspace(0, 1, 33), method="lower"))
    return np.where(np.isnan(numbers), 0, 1 + np.searchsorted(edges, numbers))
