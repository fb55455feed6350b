"""Applies business rules to a catalogue. Python and every export run these functions.

A row's rules are a dict of tensors. Its `ROOM` holds how many more items the row may get of each
pair of a column and a value, so that `genres!=Horror` is a cap of 0.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_interest.layers._common import Tensor, of_each_row, or_zero
from keras_interest.layers._table import read_rows
from keras_interest.recommending.rule_table import RuleTable
from keras_interest.recommending.two_stage import NO_SCORE, Ranking, best_first
from keras_interest.schema.conditions import ABOVE, AT_MOST, BELOW, FROM, IS, IS_NOT, UP_TO
from keras_interest.schema.features import FIRST_ID, PADDING

Rules = dict[str, Tensor]
# Runs a step on its own results for as long as the last of them is true.
Loop = Callable[[Callable[..., Sequence[Tensor]], Sequence[Tensor]], Sequence[Tensor]]

# The hyphens keep these names apart from any input's.
EXCLUDED, AMONG, ROOM = "items-out", "items-in", "pairs-room"
_WANTED, _ASKED, _BOUNDS = "pairs-wanted", "columns-asked", "columns-bounds"
# Caps choose from this many items at a time, where the model has no shortlist of its own.
CAPPED = 100
_UNBOUNDED, _MOST_PAIRS = float(np.float32(1e38)), 1e6

UNREADABLE = "A rule is written as genres=Drama, genres!=Horror or price<30; at_most as brand:2."
UNKNOWN_VALUE = "where has a value that no item has. It takes values that items must have."
_NO_NUMBER = "<, <=, > and >= compare a column of numbers with a number."
_NO_VALUES = "=, != and at_most take a column of categories or of whole numbers."
_NO_COUNT = "at_most takes a whole number of 1 or more, as in brand:2."


class Conditions(NamedTuple):
    """Each row's conditions `(B, R)`: the indices of their three parts, and the value as a number.

    The operator is 0 for padding, and 1 where a condition can't be read. A value that isn't a
    number gives NaN.
    """

    columns: Tensor
    operators: Tensor
    values: Tensor
    numbers: Tensor


def faults(table: RuleTable, conditions: Conditions) -> dict[str, Tensor]:
    """Return which conditions `(B, R)` have each kind of fault, by a message that names it."""
    columns, operators, values, numbers = conditions
    kinds = read_rows(table.kinds, columns) > 0
    has_pairs, has_numbers = kinds[..., 0], kinds[..., 1]
    matches, caps = (operators == IS) | (operators == IS_NOT), operators == AT_MOST
    compares = (operators >= BELOW) & (operators <= FROM)
    is_number = has_numbers & (numbers > -_UNBOUNDED)
    # In `stock!=0`, it is no mistake that no item has that number today.
    is_known = (_pairs(table, conditions) > 0) | (is_number & (operators == IS_NOT))
    is_whole = (numbers >= 1) & (ops.floor(numbers) == numbers)
    return {
        UNREADABLE: (operators != PADDING) & (columns < FIRST_ID),
        _NO_NUMBER: compares & ~is_number,
        _NO_VALUES: (matches | caps) & ~has_pairs,
        _NO_COUNT: caps & ~is_whole,
        UNKNOWN_VALUE: matches & ~is_known & (values != PADDING),
    }


def rules_from(table: RuleTable, conditions: Conditions) -> Rules:
    """Gather each row's conditions by column and by pair."""
    columns, operators, _, numbers = conditions
    own, pairs = _own_columns(table, columns), _pairs(table, conditions)
    owners = ops.cast(table.columns, "int32")

    def least(operator: int, values: Tensor) -> Tensor:
        given = own & (operators == operator)[..., None]
        return ops.min(ops.where(given, values[..., None], _UNBOUNDED), axis=1)

    def marked(operator: int) -> Tensor:
        chosen = (operators == operator) & (pairs > 0)
        return marks(ops.where(chosen, pairs, -1), ops.shape(owners)[0]) > 0

    bounds = [least(BELOW, numbers), least(UP_TO, numbers)]
    bounds += [least(ABOVE, -numbers), least(FROM, -numbers)]
    return {
        ROOM: or_zero(~marked(IS_NOT), ops.take(least(AT_MOST, numbers), owners, axis=1)),
        _WANTED: ops.cast(marked(IS), "float32"),
        _ASKED: ops.cast(least(IS, ops.zeros_like(numbers)) == 0, "float32"),
        _BOUNDS: ops.stack(bounds, axis=1),
    }


def barred(table: RuleTable, rules: Rules, start: Tensor, count: Tensor) -> Tensor:
    """Return whether each of `count` items from index `start` fails one of its row's rules."""
    out = marks(rules[EXCLUDED] - start, count) > 0
    if AMONG in rules:
        is_limited = ops.any(rules[AMONG] != PADDING, axis=1, keepdims=True)
        out |= is_limited & (marks(rules[AMONG] - start, count) == 0)
    if ROOM not in rules:
        return out

    def items_if(is_needed: Tensor) -> Tensor:
        """Where no row has such a rule, one item stands for all."""
        return start + ops.arange(ops.where(ops.any(is_needed), count, 1), dtype="int32")

    # The items' axis comes last, since broadcasting over a short one is slow.
    is_full, asked = rules[ROOM] <= 0, rules[_ASKED][..., None]
    cells = ops.transpose(_cells(table, items_if(ops.any(is_full) | ops.any(asked > 0))))
    # One pair without room outweighs all those that are wanted.
    points = ops.take(ops.where(is_full, -_MOST_PAIRS, rules[_WANTED]), cells, axis=1)
    out |= ops.any(ops.matmul(ops.transpose(table.places), points) < asked, axis=1)

    is_bounded = ops.min(rules[_BOUNDS], axis=1)[..., None] < _UNBOUNDED
    x = ops.transpose(read_rows(table.numbers, items_if(is_bounded)))
    below, up_to, above, from_ = (rules[_BOUNDS][:, n, :, None] for n in range(4))
    within = (x < below) & (x <= up_to) & (x > -above) & (x >= -from_)
    return out | ops.any(is_bounded & ~within, axis=1)


def in_python(step: Callable[..., Sequence[Tensor]], state: Sequence[Tensor]) -> Sequence[Tensor]:
    """The `Loop` outside a graph."""
    while state[-1]:
        state = step(*state)
    return state


def within_caps(
    best: Callable[[Rules], Ranking], table: RuleTable, rules: Rules, k: Tensor, loop: Loop
) -> Ranking:
    """Return each row's best `k` `(B,)` items, passing over any that would exceed a cap.

    `best` ranks a shortlist of the items that some rules allow. When a shortlist runs out, it is
    asked again without the values that are full. So a list is short only if no other item fits.
    """
    ranks, going = ops.arange(ops.max(k), dtype="int32"), ops.max(k) > 0

    def counts(items: Tensor) -> Tensor:
        return ops.sum(ops.cast(items != PADDING, "int32"), axis=1, keepdims=True)

    def from_shortlist(logits: Tensor, items: Tensor, room: Tensor, _: Any) -> list[Tensor]:
        taken, before = ops.concatenate([rules[EXCLUDED], items], axis=1), counts(items)
        found = Ranking(*map(ops.convert_to_tensor, best(rules | {ROOM: room, EXCLUDED: taken})))
        cells = _cells(table, found.items)
        places = ops.arange(ops.shape(cells)[1], dtype="int32")

        def take_one(logits: Tensor, items: Tensor, room: Tensor, left: Tensor, _: Any) -> Any:
            rooms = of_each_row(room, ops.reshape(cells, (ops.shape(cells)[0], -1)))
            is_full = ops.any(ops.reshape(rooms, ops.shape(cells)) <= 0, axis=2)
            left = ops.where(is_full | (counts(items) >= k[:, None]), NO_SCORE, left)
            place = ops.min(ops.where(left > NO_SCORE, places, places[-1]), axis=1, keepdims=True)
            logit = of_each_row(left, place)
            item = or_zero(logit > NO_SCORE, of_each_row(found.items, place))
            rank = (ranks == counts(items)) & (item != PADDING)
            used = ops.cast(marks(_cells(table, item)[:, 0], ops.shape(room)[1]) > 0, "float32")
            lists = ops.where(rank, logit, logits), ops.where(rank, item, items)
            left = ops.where(found.items == item, NO_SCORE, left)
            return [*lists, room - used, left, ops.any(item != PADDING)]

        logits, items, room, *_ = loop(take_one, [logits, items, room, found.logits, going])
        is_short = (counts(items) < k[:, None]) & (counts(items) > before)
        return [logits, items, room, ops.any(is_short)]

    empty = 0 * (k[:, None] + ranks)
    start = [ops.cast(empty, "float32") + NO_SCORE, empty, rules[ROOM], going]
    logits, items, *_ = loop(from_shortlist, start)
    # A later shortlist may hold an item that outranks an earlier one's.
    return best_first(Ranking(logits, items))


def marks(indices: Tensor, width: Tensor, weights: Tensor | None = None) -> Tensor:
    """Count, or add up the `weights` of, each row's `indices` below `width`, as `(B, width)`."""
    rows = ops.shape(indices)[0]
    starts = ops.arange(rows, dtype="int32")[:, None] * (width + 1)
    cells = starts + ops.where((indices >= 0) & (indices < width), indices, width)
    weights = ops.ones_like(cells, "float32") if weights is None else weights
    sums = ops.segment_sum(*(ops.reshape(x, (-1,)) for x in (weights, cells)), rows * (width + 1))
    return ops.reshape(sums, (rows, width + 1))[:, :width]


def _cells(table: RuleTable, items: Tensor) -> Tensor:
    return ops.cast(read_rows(table.cells, items), "int32")


def _own_columns(table: RuleTable, columns: Tensor) -> Tensor:
    return columns[..., None] == ops.arange(table.places.shape[1], dtype="int32")


def _pairs(table: RuleTable, conditions: Conditions) -> Tensor:
    pairs = ops.cast(read_rows(table.pairs, conditions.values), "int32")
    return ops.max(or_zero(_own_columns(table, conditions.columns), pairs), axis=2)
