"""Puts each user's events in order. Where times are equal or absent, the file's order decides.

That order may run backwards, or come from a sort that has nothing to do with time. A model would
learn either as it learns a true one.
"""

import dataclasses
import functools
import zlib
from collections.abc import Callable

import numpy as np

from keras_interest.data.random_bits import random_bits
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.rows import Rows
from keras_interest.data.reading.values.patterns import FEW

_NEARLY_ALL = 0.9


class Sorter:
    """Sorts each block's kept rows by user and time. Without times, all of a user's rows tie.

    The first block that has ties decides their order for all: they are reversed in the files that
    run backwards, and then perhaps shuffled.
    """

    def __init__(self, table: Table) -> None:
        self._tie_order = tie_order = table.reading.tie_order
        self._backwards = np.full(table.files(len(table) - 1) + 1, tie_order == "reversed")
        self._random, self._decided = tie_order == "random", bool(tie_order)

    def __call__(self, rows: Rows) -> None:
        in_file = rows.kept
        by_user = in_file[np.argsort(rows.users[in_file], kind="stable")]
        rows.kept = by_user[np.lexsort((rows.times[by_user], rows.users[by_user]))]
        if self._tie_order == "file" or not _tied(rows, rows.kept).any():
            return
        if not self._decided:
            self._decide(dataclasses.replace(rows), in_file, by_user)
        if self._backwards.any():
            rows.kept = _turned(rows, self._backwards)
        if self._random:
            rows.kept = _with_ties_by(rows, functools.partial(_random_keys, rows))
        if "time" not in rows.roles:  # Places in the file stand for times.
            rows.times[rows.kept] = rows.times[by_user]

    def _decide(self, rows: Rows, in_file: np.ndarray, by_user: np.ndarray) -> None:
        if "time" in rows.roles and (backwards := _written_backwards(rows, in_file, by_user)).any():
            turned = _turned(rows, backwards)
            # A stable sort by falling time leaves each day's own rows forwards.
            if _continuations(rows, rows.kept) < 2 * _continuations(rows, turned) + FEW:
                rows.kept, self._backwards[: len(backwards)] = turned, backwards
                _explain(rows, "The newest rows come first", "were reversed")
        if cause := _sorted_otherwise(rows, by_user):
            _explain(rows, cause, "were put in a random order")
        self._random, self._decided = bool(cause), True


def _turned(rows: Rows, backwards: np.ndarray) -> np.ndarray:
    return _with_ties_by(rows, lambda some: np.where(backwards[rows.files(some)], -some, some))


def _with_ties_by(rows: Rows, keys: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return the kept rows, with tied rows sorted by the keys that the function gives them."""
    tied, ordered = _tied(rows, rows.kept), rows.kept.copy()
    indices = np.flatnonzero(np.r_[tied, False] | np.r_[False, tied])
    some, groups = ordered[indices], np.cumsum(~np.r_[False, tied][indices])
    ordered[indices] = some[np.lexsort((keys(some), groups))]
    return ordered


def _tied(rows: Rows, ordered: np.ndarray) -> np.ndarray:
    """Return whether each row but the first has the same user and time as the one before it."""
    same_user = np.diff(rows.users[ordered]) == 0
    return same_user & (np.diff(rows.times[ordered]) == 0) if "time" in rows.roles else same_user


def _random_keys(rows: Rows, some: np.ndarray) -> np.ndarray:
    """Return sort keys that depend on the user and item alone, so any order of the file agrees."""
    users = _checksums(rows.user_ids, rows.users[some])
    items = _checksums(rows.item_ids, rows.items[some])
    return random_bits(0, (users << np.uint64(32)) + items, 1)[:, 0]


def _checksums(ids: np.ndarray, codes: np.ndarray) -> np.ndarray:
    met, places = np.unique(codes, return_inverse=True)
    return np.fromiter((zlib.crc32(id_.encode()) for id_ in ids[met]), np.uint64, len(met))[places]


def _steps(rows: Rows, ordered: np.ndarray, same_user: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each file, count the rises and the falls in time from one of these rows to the next."""
    files, steps = rows.files(ordered), np.diff(rows.times[ordered])
    counted = np.diff(files) == 0
    if same_user:
        counted &= np.diff(rows.users[ordered]) == 0
    rises, falls = (
        np.bincount(files[1:][counted & way], minlength=files.max() + 1)
        for way in (steps > 0, steps < 0)
    )
    return rises, falls


def _written_backwards(rows: Rows, in_file: np.ndarray, by_user: np.ndarray) -> np.ndarray:
    """Return whether each file has the newest rows first."""
    own, overall = _steps(rows, by_user, True), _steps(rows, in_file, False)
    rises, falls = np.where(sum(own) > 0, own, overall)
    return falls > _NEARLY_ALL * (rises + falls)


def _continuations(rows: Rows, ordered: np.ndarray) -> int:
    """Count the item-to-item steps between a user's times that also occur among tied rows.

    The count is higher when ties are in their true direction.
    """
    items, tied = rows.items[ordered].astype(np.int64), _tied(rows, ordered)
    steps, across = (items[:-1] << 32) + items[1:], (np.diff(rows.users[ordered]) == 0) & ~tied
    return int(np.isin(steps[across], steps[tied]).sum())


def _sorted_otherwise(rows: Rows, by_user: np.ndarray) -> str | None:
    """Return why the order of tied rows says nothing about time, or None if it may."""
    ordered, tied = rows.kept, _tied(rows, rows.kept)
    if "time" in rows.roles:
        rises, falls = _steps(rows, by_user, True)
        unordered = np.minimum(rises, falls).sum() > (1 - _NEARLY_ALL) * (rises + falls).sum()
        # Sessions may stand in any order, and still each be in its own.
        if unordered and _tied(rows, by_user).sum() < _NEARLY_ALL * tied.sum():
            return "The rows aren't in order of time"
    elif rows.roles.keys() & {"label", "impression"} == {"label"}:
        changes = np.diff(rows.labels[ordered])
        if _one_way(changes[tied]):
            return "The rows are sorted by label"
    others = (np.diff(rows.users[ordered]) == 0) & ~tied
    tied = tied & (np.diff(rows.files(ordered)) == 0)
    for ranks in _item_ranks(rows):
        steps = np.diff(ranks[rows.items[ordered]])
        # Ids that truly count up, as episodes do, go on doing so from one time to the next.
        if (way := _one_way(steps[tied])) and not _counts_up(steps[tied], steps[others], way):
            return "The rows are sorted by item"
    return None


def _one_way(steps: np.ndarray) -> int:
    """Return 1 if nearly all of enough steps go up, −1 if they go down, and otherwise 0."""
    signs = np.sign(steps[steps != 0])
    return int(np.sign(signs.sum())) if len(signs) >= FEW and abs(signs.mean()) > 0.98 else 0


def _counts_up(tied: np.ndarray, others: np.ndarray, way: int) -> bool:
    even = np.unique(tied, return_counts=True)[1].max() > _NEARLY_ALL * len(tied)
    return bool(even or (len(others) and np.mean(np.sign(others) == way) > _NEARLY_ALL))


def _item_ranks(rows: Rows) -> list[np.ndarray]:
    """Return each item's rank under each way in which a file might be sorted by item."""
    ids = rows.item_ids
    by_number = np.argsort(np.fromiter(map(len, ids), np.int32), kind="stable")
    by_letters = np.argsort(np.array([id_.casefold() for id_ in ids], object), kind="stable")
    ranks = [np.argsort(by_number), np.arange(len(ids)), np.argsort(by_letters)]
    # A sort by title or by price, too, leaves each item's rows together.
    starts = np.flatnonzero(np.diff(rows.items, prepend=-1))
    if len(starts) <= len(ids) / _NEARLY_ALL and len(starts) < _NEARLY_ALL * len(rows.items):
        ranks.append(np.zeros(len(ids), np.int64))
        ranks[-1][rows.items[starts]] = starts
    return ranks


def _explain(rows: Rows, cause: str, done: str) -> None:
    # Impressions of one instant never enter each other's histories.
    if not {"time", "label"} <= rows.roles.keys():
        which = "a user's events of equal time" if "time" in rows.roles else "each user's events"
        rows.table.warn(
            f"{cause}, so {which} {done}. To keep the file's order, give the setting "
            "tie_order=file."
        )
