"""The serving graph: raw ids in, scores out. Needs the TensorFlow backend."""

from collections.abc import Mapping
from pathlib import Path

import keras
import tensorflow as tf

from keras_interest.features import (
    PADDING,
    SEPARATOR,
    UNKNOWN,
    Categorical,
    Feature,
    MultiValued,
    Vocabulary,
)
from keras_interest.models import schema_of
from keras_interest.serving.signature import request_fields


def write_saved_model(model: keras.Model, folder: Path) -> None:
    """Write a SavedModel of plain ops, with the signature `serving_default`."""
    graph = _ServingGraph(model)
    specs = {
        name: tf.TensorSpec(shape, dtype, name)
        for name, (dtype, shape) in request_fields(model).items()
    }
    # `tf.saved_model.save` would write variables that the server's loader can't find.
    archive = keras.export.ExportArchive()
    for resource in (model, *graph.tables.values()):
        archive.track(resource)
    archive.add_endpoint("serving_default", graph.score, input_signature=[specs])
    archive.write_out(str(folder), verbose=False)


class _ServingGraph:
    """TensorFlow's counterpart of `encode_request`, followed by the model."""

    def __init__(self, model: keras.Model) -> None:
        self.model = model
        self.schema = schema = schema_of(model)
        self.features = {n: f for n, f in schema.feature_inputs.items() if n in model.input}
        vocabularies = [
            schema.items,
            *([schema.users] if schema.users is not None and "user" in model.input else []),
            *(
                f.vocabulary
                for f in self.features.values()
                if isinstance(f, Categorical | MultiValued)
            ),
        ]
        self.tables = {vocabulary: _lookup_table(vocabulary) for vocabulary in set(vocabularies)}

    def score(self, request: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        schema = self.schema
        inputs = {name: self._encode(f, request[name]) for name, f in self.features.items()}
        for name in ("history", "candidates"):
            inputs[name] = self.tables[schema.items].lookup(request[name])
        if schema.users is not None and "user" in request:
            inputs["user"] = tf.maximum(self.tables[schema.users].lookup(request["user"]), UNKNOWN)
        if "time" in request:
            # Subtract as int64: float32 can't hold a Unix time.
            ages = tf.maximum(request["time"][:, None] - request["history_time"], 0)
            inputs["history_age"] = tf.cast(ages, tf.float32)

        places = _latest_places(inputs["history"], schema.max_history)
        for name in {"history", "history_age", *schema.event_inputs} & inputs.keys():
            pad_first = [(0, 0), (1, 0)] + [(0, 0)] * (inputs[name].shape.rank - 2)
            inputs[name] = tf.gather(tf.pad(inputs[name], pad_first), places, batch_dims=1)

        logits = tf.cast(self.model(inputs, training=False), tf.float32)
        return {"scores": tf.sigmoid(logits) if schema.has_labels else logits}

    def _encode(self, feature: Feature, values: tf.Tensor) -> tf.Tensor:
        if isinstance(feature, MultiValued):
            parts = tf.strings.split(tf.reshape(values, [-1]), SEPARATOR)
            parts = tf.strings.strip(parts.to_tensor("", shape=[None, feature.max_values]))
            values = tf.reshape(parts, [*tf.unstack(tf.shape(values)), feature.max_values])
        if isinstance(feature, Categorical | MultiValued):
            return self.tables[feature.vocabulary].lookup(values)
        return values


def _lookup_table(vocabulary: Vocabulary) -> tf.lookup.StaticHashTable:
    keys = ["", *vocabulary.values]
    entries = tf.lookup.KeyValueTensorInitializer(tf.constant(keys), vocabulary.encode(keys))
    return tf.lookup.StaticHashTable(entries, default_value=UNKNOWN)


def _latest_places(history: tf.Tensor, limit: int) -> tf.Tensor:
    """Where each row's latest real events stand, oldest first, counted from 1; 0 is padding.

    The result is as wide as the longest history, and at least 1, which a recurrent layer needs.
    """
    real = tf.pad(tf.cast(history != PADDING, tf.int32), [(0, 0), (1, 0)])
    counts = tf.minimum(tf.reduce_sum(real, axis=1), limit)
    width = tf.maximum(tf.reduce_max(counts), 1)
    latest_first = tf.math.top_k(real * tf.range(tf.shape(real)[1]), width).values
    # Padding stays on the right, as in training.
    return tf.reverse_sequence(latest_first, counts, seq_axis=1)
