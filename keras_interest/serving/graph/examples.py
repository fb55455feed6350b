"""Parses and writes requests as serialised `tf.Example`s, one example for each row."""

import math
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from keras_interest.schema.inputs import IDS, Axis, Fields, Outcomes
from keras_interest.serving.fields import MISSING
from keras_interest.serving.graph.checks import Rule, obeying
from keras_interest.serving.graph.encoding import Tensors
from keras_interest.serving.graph.example_bytes import misspellings, rewritten


def parse_examples(examples: tf.Tensor, fields: Fields) -> Tensors:
    """Parse examples into a padded request. An absent optional feature counts as missing."""
    specs = {name: tf.io.RaggedFeature(tf.as_dtype(field.dtype)) for name, field in fields.items()}
    examples, names = rewritten(examples)
    parsed = tf.io.parse_example(examples, specs)
    lengths = {ids: parsed[ids].row_lengths() for ids in IDS.values()}
    request = {ids: parsed.pop(ids).to_tensor("") for ids in IDS.values()}
    rows = tf.shape(request["history"])[0]

    rules = _spelled_right(names, fields)
    for name, values in parsed.items():
        field, counts = fields[name], values.row_lengths()
        ids, width = IDS.get(field.axis), math.prod(field.value_shape)
        fits = counts == (lengths[ids] * width if ids else width)
        required = (
            field.dtype == "int64" or field.axis is Axis.CANDIDATE or isinstance(field, Outcomes)
        )
        fits = fits if required else fits | (counts == 0)
        each = f" for each {field.axis} of {ids}" if ids else ""
        message = f"In every example, {name} must have {width} value{'s' * (width > 1)}{each}."
        rules.append((tf.reduce_all(fits), message, []))

        axes = tf.unstack(tf.shape(request[ids])) if ids else [rows]
        size = axes[1] * width if ids else width
        padded = values.to_tensor(MISSING[field.dtype], shape=tf.stack([rows, size]))
        request[name] = tf.reshape(padded, [*axes, *field.value_shape])
    return obeying(request, rules)


def _spelled_right(names: tf.Tensor, fields: Fields) -> list[Rule]:
    """Return rules that refuse a misspelt input. Unrelated features, such as labels, may stay."""
    others = tf.reduce_all(names[..., None] != list(fields), axis=-1)
    rules: list[Rule] = []
    for name in fields:
        near = tf.reduce_any(
            others & tf.strings.regex_full_match(names, misspellings(name)), axis=1
        )
        holds = tf.reduce_all(~near | tf.reduce_any(names == name, axis=1))
        rules.append(
            (holds, f"An example lacks {name}, and has a feature of nearly that name.", [])
        )
    return rules


def serialize_examples(request: Mapping[str, np.ndarray], fields: Fields) -> np.ndarray:
    """Return one serialised example for each row of the request."""
    examples = [tf.train.Example() for _ in request["history"]]
    for name, field in fields.items():
        for example, row in zip(examples, request[name], strict=True):
            feature, values = example.features.feature[name], np.ravel(row).tolist()
            if field.dtype == "string":
                feature.bytes_list.value.extend(value.encode() for value in values)
            else:
                numbers = feature.int64_list if field.dtype == "int64" else feature.float_list
                numbers.value.extend(values)
    return np.array([example.SerializeToString() for example in examples], object)
