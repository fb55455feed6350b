"""Turns raw requests into model inputs in the exported graph, like `encode_request` in Python."""

import tensorflow as tf

from keras_interest.recommending.rules import Conditions
from keras_interest.schema.conditions import FORMS, NUMBER, OPERATORS
from keras_interest.schema.features import (
    FIRST_ID,
    PADDING,
    UNKNOWN,
    Categorical,
    Feature,
    HashedVocabulary,
    MultiValued,
    Numeric,
    Vector,
    Vocabulary,
)
from keras_interest.schema.inputs import (
    AGE,
    Axis,
    Fields,
    names_along,
)
from keras_interest.schema.normalisation import SEPARATOR, VALUE_RULES
from keras_interest.schema.schema import Schema
from keras_interest.serving.graph.hashing import bucket_indices
from keras_interest.serving.graph.normalisation import (
    look_up,
    rewritten,
    standard_lists,
    unix_seconds,
)

Tensors = dict[str, tf.Tensor]


class Encoder:
    """Completes a request whose strings have been looked up already, as they are in an ONNX file.

    It turns times into ages, and fills in missing numbers. The history stays whole.
    """

    def __init__(self, schema: Schema, fields: Fields) -> None:
        self.schema = schema
        self.features = {n: each.feature for n, each in schema.inputs.items() if n in fields}

    def __call__(self, request: Tensors) -> Tensors:
        inputs = {n: self._encode(f, request[n]) for n, f in self.features.items() if n in request}
        return _with_derived(inputs, request, self.schema)

    def candidate_inputs(self, items: tf.Tensor) -> Tensors:
        """Return the inputs of candidates `(B, C)` of which only the item is known."""
        inputs = {"candidates": items}
        for name, feature in self.schema.candidate_inputs.items():
            shape = [*tf.unstack(tf.shape(items)), *feature.shape]
            inputs[name] = tf.fill(shape, tf.constant(feature.missing, feature.dtype))
        return inputs

    def item_indices(self, ids: tf.Tensor) -> tf.Tensor:
        """Return the indices of the items that a request names."""
        return ids

    def item_ids(self, indices: tf.Tensor) -> tf.Tensor:
        """Return items as a reply names them."""
        return indices

    def conditions(self, given: Tensors) -> Conditions:
        """Return the conditions of `where` and of any `at_most`, side by side."""
        *indices, numbers = tf.unstack(tf.concat(list(given.values()), axis=1), axis=2)
        return Conditions._make([*(tf.cast(each, tf.int32) for each in indices), numbers])

    def _encode(self, feature: Feature, values: tf.Tensor) -> tf.Tensor:
        return values


class StringEncoder(Encoder):
    """An `Encoder` that also looks a request's strings up, in TensorFlow's tables.

    Attributes:
        keys: The variables that hold the items' ids, and the values that rules can name.
        tables: The lookup tables.
    """

    def __init__(self, schema: Schema, fields: Fields, values: Vocabulary | None = None) -> None:
        super().__init__(schema, fields)
        listed = (f for f in self.features.values() if isinstance(f, Categorical | MultiValued))
        others = [f.vocabulary for f in listed if f.vocabulary is not schema.items]
        self._values, self._columns = values, Vocabulary(schema.rule_columns)
        others += [] if values is None else [self._columns, OPERATORS]
        # By identity, since another feature's values may be the items' only for now.
        self.tables = {id(v): _table(v) for v in others if not isinstance(v, HashedVocabulary)}
        self.keys = []
        for growing in [schema.items] if values is None else [schema.items, values]:
            self.keys.append(tf.Variable(["", *growing.values], trainable=False, shape=[None]))
            self.tables[id(growing)] = tf.lookup.StaticHashTable(_Keys(self.keys[-1]), UNKNOWN)

    def conditions(self, given: Tensors) -> Conditions:
        def part(group: int) -> tf.Tensor:
            found = []
            for name, texts in given.items():
                own = tf.strings.regex_replace(texts, FORMS[name], rf"\{group}")
                fits = tf.strings.regex_full_match(texts, FORMS[name]) | (texts == "")
                found.append(tf.where(fits, own, "?" if group == 2 else ""))
            return tf.concat(found, axis=1)

        texts = [part(group) for group in (1, 2, 3)]
        parts = zip((self._columns, OPERATORS, self._values), texts, strict=True)
        numbers = tf.where(tf.strings.regex_full_match(texts[2], NUMBER), texts[2], "nan")
        indices = (look_up(self.tables[id(vocabulary)], own) for vocabulary, own in parts)
        numbers = tf.cast(tf.strings.to_number(numbers, tf.float64), tf.float32)
        return Conditions._make([*indices, numbers])

    def item_indices(self, ids: tf.Tensor) -> tf.Tensor:
        return look_up(self.tables[id(self.schema.items)], ids)

    def item_ids(self, indices: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.keys[0].value(), tf.maximum(indices - UNKNOWN, 0))

    def _encode(self, feature: Feature, values: tf.Tensor) -> tf.Tensor:
        if not isinstance(feature, Categorical | MultiValued):
            return values
        if isinstance(feature, Categorical):
            return self._indices(feature.vocabulary, values)
        cells = tf.reshape(values, [-1])
        parts = tf.strings.split(standard_lists(cells, feature.separator), SEPARATOR)
        parts = tf.strings.strip(parts.to_tensor("", shape=[None, feature.max_values]))
        indices = self._indices(feature.vocabulary, parts)
        if id(feature.vocabulary) in self.tables:
            # A cell that is one known value is no list, whatever it holds.
            whole = self.tables[id(feature.vocabulary)].lookup(cells)[:, None]
            alone = tf.pad(whole, [(0, 0), (0, feature.max_values - 1)])
            indices = tf.where(whole > UNKNOWN, alone, indices)
        return tf.reshape(indices, [*tf.unstack(tf.shape(values)), feature.max_values])

    def _indices(self, vocabulary: Vocabulary, texts: tf.Tensor) -> tf.Tensor:
        if not isinstance(vocabulary, HashedVocabulary):
            return look_up(self.tables[id(vocabulary)], texts)
        standard = rewritten(tf.reshape(texts, [-1]), VALUE_RULES)
        return tf.reshape(bucket_indices(standard, vocabulary.buckets), tf.unstack(tf.shape(texts)))


def _with_derived(inputs: Tensors, request: Tensors, schema: Schema) -> Tensors:
    """Fill in the looked-up inputs' missing numbers, and apply the request's lengths and times."""
    inputs = dict(inputs)
    for name, feature in schema.feature_inputs.items():
        if name in inputs and isinstance(feature, Numeric | Vector):
            missing = tf.constant(feature.missing, tf.float32)
            inputs[name] = tf.where(tf.math.is_finite(inputs[name]), inputs[name], missing)
    if "history_length" in request:
        indices = tf.range(tf.shape(inputs["history"], tf.int64)[1])
        given = indices < request["history_length"][:, None]
        inputs["history"] = tf.where(given, inputs["history"], PADDING)
    if "user" in inputs:
        inputs["user"] = tf.maximum(inputs["user"], UNKNOWN)
    if "time" in request:
        # Subtract as int64: float32 can't hold a Unix time.
        now, then = (unix_seconds(request[name]) for name in ("time", "history_time"))
        inputs[AGE.name] = tf.cast(tf.maximum(now[:, None] - then, 0), tf.float32)
    return inputs


def cut_history(inputs: Tensors, schema: Schema) -> Tensors:
    """Keep each row's latest real events only, with padding on the right."""
    indices, cut = _latest_indices(inputs["history"], schema.max_history), {}
    for name in sorted(inputs.keys() & names_along(Axis.EVENT, schema.inputs)):
        pad_first = [(0, 0), (1, 0)] + [(0, 0)] * (inputs[name].shape.rank - 2)
        cut[name] = tf.gather(tf.pad(inputs[name], pad_first), indices, batch_dims=1)
    return inputs | cut


def realign(weights: tf.Tensor, history: tf.Tensor, limit: int) -> tf.Tensor:
    """Move weights `(B, C, ·)` on the cut history to their positions in the whole one."""
    real = tf.cast(history != PADDING, tf.int32)
    dropped = tf.maximum(tf.reduce_sum(real, axis=1, keepdims=True) - limit, 0)
    indices = real * tf.maximum(tf.cumsum(real, axis=1) - dropped, 0)
    return tf.gather(tf.pad(weights, [(0, 0), (0, 0), (1, 0)]), indices, axis=2, batch_dims=1)


def _table(vocabulary: Vocabulary) -> tf.lookup.StaticHashTable:
    """Return a table from `""` and the vocabulary's values to their indices."""
    keys = ["", *vocabulary.values]
    entries = tf.lookup.KeyValueTensorInitializer(keys, vocabulary.encode(keys))
    return tf.lookup.StaticHashTable(entries, default_value=UNKNOWN)


class _Keys(tf.lookup.KeyValueTensorInitializer):
    """Fills a table from a variable as a version loads, so that the graph holds no catalogue."""

    def __init__(self, keys: tf.Variable) -> None:
        super().__init__([""], [PADDING])
        self._read_keys = lambda: keys.value()

    def initialize(self, table: tf.lookup.StaticHashTable) -> tf.Operation:
        keys = self._read_keys()
        indices = tf.concat([[PADDING], FIRST_ID + tf.range(tf.size(keys) - 1)], axis=0)
        return tf.raw_ops.LookupTableImportV2(
            table_handle=table.resource_handle, keys=keys, values=indices
        )


def _latest_indices(history: tf.Tensor, limit: int) -> tf.Tensor:
    """Return the places of each row's latest events, oldest first, from 1; 0 is padding.

    The result is as wide as the longest history, and at least 1, which a recurrent layer needs.
    """
    real = tf.pad(tf.cast(history != PADDING, tf.int32), [(0, 0), (1, 0)])
    counts = tf.minimum(tf.reduce_sum(real, axis=1), limit)
    width = tf.maximum(tf.reduce_max(counts), 1)
    latest_first = tf.math.top_k(real * tf.range(tf.shape(real)[1]), width).values
    # Padding stays on the right, as in training. A GPU has no `reverse_sequence` for int32.
    steps, counts = tf.range(width), counts[:, None]
    order = tf.where(steps < counts, counts - 1 - steps, steps)
    return tf.gather(latest_first, order, batch_dims=1)
