"""Reads the business rules of a Python call, and applies them outside a graph."""

import difflib
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_interest.errors import InputError
from keras_interest.progress import get_logger
from keras_interest.recommending import rules
from keras_interest.recommending.rule_table import RuleTable, rule_table
from keras_interest.recommending.two_stage import Ranking
from keras_interest.schema.conditions import FORMS, NUMBER, OPERATORS, conditions_in
from keras_interest.schema.features import FIRST_ID, UNKNOWN, Vocabulary
from keras_interest.schema.normalisation import flat_list
from keras_interest.schema.schema import Schema

_logger = get_logger(__name__)

Where = str | Sequence[str] | Mapping[str, Any] | None
AtMost = str | Sequence[str] | Mapping[str, int] | None
# Returns so many of each row's best items, without any item indices `(B, N)` that are barred.
Best = Callable[[np.ndarray | None, int], Ranking]

_SUGGESTED = 5
# Caps are checked for this many of the rows' and items' values at a time.
_CELLS = 8_000_000


class Filters:
    """The rules that all rows of a call share. `recommend` explains the arguments.

    `spare` more item indices, which have no values, may follow the schema's.

    Attributes:
        allowed: Whether each item index passes the rules, whatever else is on a list.
        items: The sorted indices of the schema's items that do.
    """

    def __init__(
        self,
        schema: Schema,
        exclude: Collection[Any] | None = None,
        among: Collection[Any] | None = None,
        where: Where = None,
        at_most: AtMost = None,
        spare: int = 0,
    ) -> None:
        indices = np.arange(schema.items.size + spare, dtype=np.int32)
        self.allowed = (indices >= FIRST_ID) & ~np.isin(indices, schema.delisted)
        if exclude is not None:
            self.allowed &= ~np.isin(indices, _listed(schema, "exclude", exclude))
        if among is not None:
            self.allowed &= np.isin(indices, _listed(schema, "among", among))
        given = {"where": where, "at_most": at_most}
        texts = {name: conditions_in(name, each) for name, each in given.items()}
        self._is_capped = bool(texts["at_most"])
        if any(texts.values()):
            values, table = rule_table(schema, spare)
            self._table = RuleTable(*map(ops.convert_to_tensor, table))
            self._rules = rules.rules_from(self._table, _read(schema, texts, values, self._table))
            self._rules[rules.EXCLUDED] = ops.zeros((1, 1), "int32")
            self.allowed &= ~self._barred(self._rules)[0]
        self.items = indices[self.allowed & (indices < schema.items.size)]

    def ranking(self, best: Best, rows: int, k: int, shortlist: int = 0) -> Ranking:
        """Return each row's best `k` items within any caps, for a model with this `shortlist`."""
        if not self._is_capped:
            return best(None, k)
        each = {name: ops.repeat(values, rows, axis=0) for name, values in self._rules.items()}
        sizes, count = ops.full((rows,), k, "int32"), max(k, shortlist or rules.CAPPED)
        found = rules.within_caps(
            lambda own: best(self._barred(own), count), self._table, each, sizes, rules.in_python
        )
        return Ranking(*map(ops.convert_to_numpy, found))

    def _barred(self, given: rules.Rules) -> np.ndarray:
        size, width = self._table.cells.shape
        step = max(1, _CELLS // (len(given[rules.ROOM]) * width))
        starts = range(0, size, step)
        parts = (rules.barred(self._table, given, n, min(step, size - n)) for n in starts)
        return np.hstack(list(map(ops.convert_to_numpy, parts)))


def _listed(schema: Schema, name: str, ids: Collection[Any]) -> np.ndarray:
    indices = schema.items.encode(flat_list(name, ids, ordered=False))
    if unknown := np.count_nonzero(indices == UNKNOWN):
        _logger.info(f"Note: {unknown:,} of the ids in {name} aren't in the model's catalogue.")
    return indices


def _read(
    schema: Schema, texts: Mapping[str, list[str]], values: Vocabulary, table: RuleTable
) -> rules.Conditions:
    """Encode the conditions as one row, and raise for the first that has a fault."""
    given = [(text, re.match(FORMS[name], text)) for name in texts for text in texts[name]]
    parts = [match.groups() if match else ("", "?", "") for _, match in given]
    names, operators, cells = zip(*parts, strict=True)
    numbers = np.array([x if re.fullmatch(NUMBER, x) else "nan" for x in cells], np.float64)
    indices = Vocabulary(schema.rule_columns).encode(names), OPERATORS.encode(operators)
    encoded = *indices, values.encode(cells), numbers.astype(np.float32)
    conditions = rules.Conditions(*(ops.convert_to_tensor(x[None]) for x in encoded))
    for message, faulty in rules.faults(table, conditions).items():
        for place in np.flatnonzero(ops.convert_to_numpy(faulty)):
            raise InputError(_explained(schema, message, given[place][0], *parts[place][::2]))
    return conditions


def _explained(schema: Schema, message: str, condition: str, name: str, value: str) -> str:
    if message == rules.UNKNOWN_VALUE:
        feature, _ = schema.rule_columns[name.strip()]
        held = getattr(feature, "vocabulary", Vocabulary(())).values
        shown = difflib.get_close_matches(value, held, _SUGGESTED, cutoff=0)
        return (
            f"No item has the {feature.name} {value!r}. where takes values that items have, such "
            f"as: {', '.join(map(repr, shown)) or 'a number'}."
        )
    if message == rules.UNREADABLE and name:
        return (
            f"Items can't be filtered by {name!r}. Rules can name these columns: "
            f"{', '.join(schema.rule_columns) or 'none'}. To add one, give the setting "
            "rule_columns, with the item table, to train or refresh."
        )
    return f"The rule {condition!r:.80} can't be applied. {message}"
