"""Holds the catalogue in a graph, and applies a request's business rules to it."""

import numpy as np
import tensorflow as tf

from keras_interest.recommending import rules
from keras_interest.recommending.rule_table import RuleTable
from keras_interest.recommending.sources import BLANK
from keras_interest.recommending.two_stage import NO_SCORE
from keras_interest.schema.conditions import FORMS
from keras_interest.schema.inputs import Axis, Fields, length_of, names_along
from keras_interest.serving.graph.checks import obeying
from keras_interest.serving.graph.encoding import Encoder, Tensors

# Filters are applied to this many pairs of a row and an item at a time.
_PAIRS = 4_000_000


class Filters:
    """Encodes a request's filters, and applies them to one chunk of the catalogue after another.

    Args:
        encode: The encoder of the model's requests.
        table: The items' columns, with a row for each spare item too.
        blank: Whether the networks know nothing of each item index.
        has_signals: Whether those items come last in the first stage.

    Attributes:
        table: That table, in variables.
        described: The variable that holds 1 for each item that the networks know anything of.
        rows_at_once: How many rows `allowed` may be asked for.
        variables: All that depend on the catalogue.
    """

    def __init__(
        self, encode: Encoder, table: RuleTable, blank: np.ndarray, has_signals: bool
    ) -> None:
        self._encode, schema = encode, encode.schema
        # Where it isn't 0, this takes the place of an item's logit in the first stage.
        fixed = np.full(len(table.cells), NO_SCORE, np.float32)
        fixed[schema.listed] = BLANK * blank[schema.listed] if has_signals else 0
        self._fixed = tf.Variable(fixed, trainable=False, name="fixed_logits")
        described = np.pad(~blank, (0, len(fixed) - schema.items.size)).astype(np.float32)
        self.described = tf.Variable(described, trainable=False, name="described")
        self._end = tf.Variable(schema.items.size, trainable=False, dtype=tf.int64, name="end")
        # A refresh may bring more values.
        shapes = {"pairs": [None, table.pairs.shape[1]], "columns": [None]}
        arrays = table._asdict().items()
        self.table = RuleTable(
            *(tf.Variable(x, trainable=False, name=n, shape=shapes.get(n)) for n, x in arrays)
        )
        self.rows_at_once = max(1, _PAIRS // len(fixed))
        self.variables = [self._fixed, self.described, self._end, *self.table]

    def encoded(self, request: Tensors, fields: Fields, excluded: tf.Tensor | None) -> rules.Rules:
        """Return the rules of the request's filters, if it has any, and of `excluded` indices."""
        found = {} if excluded is None else {rules.EXCLUDED: excluded}
        if not (filters := names_along(Axis.FILTER, fields)):
            return found
        out, among = (self._encode.item_indices(_given(request, n)) for n in ("exclude", "among"))
        conditions = self._encode.conditions({n: _given(request, n) for n in FORMS if n in filters})
        # Some ops can't take an axis without entries.
        parts = {name: tf.pad(x, [(0, 0), (0, 1)]) for name, x in conditions._asdict().items()}
        faults = rules.faults(self.table, rules.Conditions(**parts))
        # Values may come from visitors, and a refusal would fail the others in a server's batch.
        if length_of("where") in request:
            del faults[rules.UNKNOWN_VALUE]
        columns = ", ".join(self._encode.schema.rule_columns) or "none"
        named = {rules.UNREADABLE: f"{rules.UNREADABLE} It can name these columns: {columns}."}
        checks: list = [
            (~tf.reduce_any(x), named.get(text, text), []) for text, x in faults.items()
        ]
        return rules.rules_from(self.table, rules.Conditions(**obeying(parts, checks))) | {
            rules.EXCLUDED: tf.concat([*found.values(), out], axis=1),
            rules.AMONG: tf.pad(among, [(0, 0), (0, 1)]),
        }

    @property
    def end(self) -> tf.Tensor:
        """The number of item indices."""
        return tf.cast(self._end, tf.int32)

    def applied(
        self, given: rules.Rules, start: tf.Tensor, logits: tf.Tensor, blank_last: bool = True
    ) -> tf.Tensor:
        """Return the logits of the items from index `start`, with `NO_SCORE` for those barred."""
        count = tf.shape(logits)[1]
        fixed = self._fixed[start : start + count]
        logits = tf.where(fixed < 0 if blank_last else fixed == NO_SCORE, fixed, logits)
        if rules.EXCLUDED not in given:
            return logits
        return tf.where(rules.barred(self.table, given, start, count), NO_SCORE, logits)

    def fixed(self, items: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """Return the logits of these allowed items, with `NO_SCORE` for padding."""
        fixed = tf.gather(self._fixed.value(), items)
        return tf.where(fixed < 0, fixed, logits)

    def allowed(self, given: rules.Rules, rows: tf.Tensor) -> tf.Tensor:
        """Return whether each of so many rows may get each item index, spare ones included."""
        listed = self._fixed > NO_SCORE
        if rules.EXCLUDED not in given:
            return tf.tile(listed[None], [rows, 1])
        return listed & ~rules.barred(self.table, given, tf.constant(0), tf.size(listed))


def _given(request: Tensors, name: str) -> tf.Tensor:
    """Return one of the request's lists, without what a batching server has padded it with."""
    values = request[name]
    if length_of(name) not in request:
        return values
    own = tf.range(tf.shape(values, tf.int64)[1]) < request[length_of(name)][:, None]
    return tf.where(own, values, "")
