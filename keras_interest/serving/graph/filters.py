"""Decides which items a row may be recommended: TensorFlow's counterpart of `allowed_items`."""

import numpy as np
import tensorflow as tf

from keras_interest.recommending.sources import BLANK
from keras_interest.recommending.two_stage import NO_SCORE
from keras_interest.schema import normalisation
from keras_interest.schema.features import FIRST_ID, PADDING, Vocabulary
from keras_interest.schema.inputs import length_of
from keras_interest.serving.graph.checks import obeying
from keras_interest.serving.graph.encoding import Encoder, Tensors, lookup_table
from keras_interest.serving.graph.normalisation import rewritten

# The hyphens keep these names apart from any input's.
EXCLUDED, _AMONG, _VALUES, _ASKED = "items-out", "items-in", "values-in", "features-asked"


class Filters:
    """Encodes a request's filters, and applies them to one chunk of the catalogue after another.

    All categorical features' values are numbered together, as `feature=value`.

    Args:
        encode: The encoder of the model's requests.
        spare: How many more items the variables have room for.
        has_signals: Whether items that the networks know nothing of come last in the first stage.

    Attributes:
        variables: Those that depend on the catalogue.
    """

    def __init__(self, encode: Encoder, spare: int, has_signals: bool) -> None:
        self._encode, schema = encode, encode.schema
        # Where it isn't 0, this takes the place of an item's logit in the first stage.
        fixed = np.full(schema.items.size + spare, NO_SCORE, np.float32)
        fixed[schema.listed] = BLANK * schema.blank[schema.listed] if has_signals else 0
        self._fixed = tf.Variable(fixed, trainable=False, name="fixed_logits")
        self._end = tf.Variable(schema.items.size, trainable=False, dtype=tf.int64, name="end")
        self.variables = [self._fixed, self._end]
        keys: list[str] = []
        columns = [np.zeros((len(schema.items), 0), np.int64)]
        for name, feature in schema.item_filters.items():
            cells = schema.item_table[name].reshape(len(schema.items), -1)
            columns.append(np.where(cells >= FIRST_ID, cells + len(keys), PADDING))
            keys += [f"{name}={value}" for value in feature.vocabulary.values]
        self._names, self._size = list(schema.item_filters), FIRST_ID + len(keys)
        self.table = lookup_table(Vocabulary(keys))
        if self._names:
            # TensorFlow keeps int32 variables off a GPU.
            dtype = np.int16 if self._size <= np.iinfo(np.int16).max else np.int64
            values = np.pad(np.hstack(columns), [(FIRST_ID, spare), (0, 0)]).astype(dtype)
            self._values = tf.Variable(values, trainable=False, name="item_values")
            self.variables.append(self._values)
            widths = [column.shape[1] for column in columns[1:]]
            self._features = np.repeat(np.eye(len(widths), dtype=np.float32), widths, axis=0)

    def encoded(self, request: Tensors) -> Tensors:
        """Encode the request's filters as the rules that `applied` and `allowed` take."""
        exclude, among, where = (_given(request, name) for name in ("exclude", "among", "where"))
        names = tf.strings.regex_replace(where, "(?s)=.*", "")
        asked = names[..., None] == tf.constant(self._names, tf.string, [len(self._names)])
        known = tf.reduce_any(asked, axis=2) & (names != where)
        message = f"where takes FEATURE=VALUE, of the features: {', '.join(self._names) or 'none'}."
        where = obeying({"": where}, [(tf.reduce_all(known | (where == "")), message, [])])[""]
        values = rewritten(
            tf.strings.regex_replace(where, "(?s)^[^=]*=(.*)", r"\1"), normalisation.VALUE_RULES
        )
        spellings = tf.concat([where, tf.strings.join([names, "=", values])], axis=1)
        rules = {
            EXCLUDED: self._encode.item_indices(exclude),
            _AMONG: self._encode.item_indices(among),
            _VALUES: self.table.lookup(spellings),
            _ASKED: tf.cast(tf.reduce_any(asked, axis=1), tf.float32),
        }
        # Values may come from visitors, and a refusal would fail the others in a server's batch.
        if length_of("where") in request:
            return rules
        indices, count = rules[_VALUES], tf.shape(where)[1]
        found = (tf.maximum(indices[:, :count], indices[:, count:]) >= FIRST_ID) | (values == "")
        message = "where has a value that no item has. It takes values that items must have."
        return obeying(rules, [(tf.reduce_all(found | (where == "")), message, [])])

    @property
    def end(self) -> tf.Tensor:
        """The number of item indices."""
        return tf.cast(self._end, tf.int32)

    def applied(self, rules: Tensors, start: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """Return the logits of the items from index `start`, with `NO_SCORE` for those barred."""
        count = tf.shape(logits)[1]
        fixed = self._fixed[start : start + count]
        logits = tf.where(fixed < 0, fixed, logits)
        if EXCLUDED not in rules:
            return logits
        return tf.where(self._barred(rules, start, count), NO_SCORE, logits)

    def allowed(self, rules: Tensors, rows: tf.Tensor) -> tf.Tensor:
        """Return whether each of so many rows may get each item index, spare ones included."""
        listed = self._fixed > NO_SCORE
        if EXCLUDED not in rules:
            return tf.tile(listed[None], [rows, 1])
        return listed & ~self._barred(rules, tf.constant(0), tf.size(listed))

    def _barred(self, rules: Tensors, start: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        """Return whether each of `count` items from index `start` fails one of its row's rules."""
        barred = _marks(rules[EXCLUDED] - start, count) > 0
        if _AMONG not in rules:
            return barred
        limited = tf.reduce_any(rules[_AMONG] != PADDING, axis=1, keepdims=True)
        barred |= limited & (_marks(rules[_AMONG] - start, count) == 0)
        if not self._names:
            return barred
        wanted = _marks(tf.where(rules[_VALUES] >= FIRST_ID, rules[_VALUES], -1), self._size)
        values = tf.cast(self._values.sparse_read(start + tf.range(count)), tf.int32)
        matches = tf.tensordot(tf.gather(wanted, values, axis=1), self._features, 1)
        return barred | tf.reduce_any(matches < rules[_ASKED][:, None], axis=2)


def _given(request: Tensors, name: str) -> tf.Tensor:
    """Return one of the request's lists, without what a batching server has padded it with."""
    values = request[name]
    if length_of(name) not in request:
        return values
    own = tf.range(tf.shape(values, tf.int64)[1]) < request[length_of(name)][:, None]
    return tf.where(own, values, "")


def _marks(indices: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    """Count how often each row has each index, as `(B, width)`. Those out of range are ignored."""
    rows = tf.shape(indices)[0]
    cells = tf.where(
        (indices >= 0) & (indices < width), indices + tf.range(rows)[:, None] * width, -1
    )
    counts = tf.math.unsorted_segment_sum(tf.ones_like(cells, tf.float32), cells, rows * width)
    return tf.reshape(counts, [rows, width])
