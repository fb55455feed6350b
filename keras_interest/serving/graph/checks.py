"""Refuses a request that is past a limit, or whose inputs don't fit together."""

from collections.abc import Iterator

import tensorflow as tf

from keras_interest.schema.inputs import (
    IDS,
    Axis,
    Fields,
)
from keras_interest.serving.fields import EXPLAIN, RECOMMEND
from keras_interest.serving.graph.encoding import Tensors
from keras_interest.serving.signature import LIMITS

# What must hold, the message if it doesn't, and the numbers to show after that.
Rule = tuple[tf.Tensor, str, list[tf.Tensor]]


def checked(request: Tensors, fields: Fields, signature: str) -> Tensors:
    """Return the request, which nothing can read until it has passed its rules."""
    return obeying(request, rules_for(request, fields, signature))


def rules_for(request: Tensors, fields: Fields, signature: str) -> list[Rule]:
    """Return the rules for the request's sizes and shapes."""
    return [*_sizes(request, signature), *_shapes(request, fields)]


def obeying(tensors: Tensors, rules: list[Rule]) -> Tensors:
    """Return the tensors, which nothing can read until the rules have passed in their order."""
    earlier: list[tf.Operation] = []
    for holds, message, numbers in rules:
        with tf.control_dependencies(earlier):
            earlier = [tf.debugging.Assert(holds, [message, *numbers])]
    with tf.control_dependencies(earlier):
        return {name: tf.identity(values) for name, values in tensors.items()}


def _sizes(request: Tensors, signature: str) -> Iterator[Rule]:
    rows, events = tf.unstack(tf.shape(request["history"]))
    most = LIMITS["recommend_rows" if signature == RECOMMEND else "rows"]
    yield (rows >= 1) & (rows <= most), f"A request takes 1 to {most:,} rows. It has", [rows]
    if signature == RECOMMEND:
        k, most = request["k"], LIMITS["k"]
        for extreme in tf.reduce_min(k), tf.reduce_max(k):
            yield (extreme >= 1) & (extreme <= most), f"k must be 1 to {most:,}. It is", [extreme]
    if "candidates" not in request:
        return
    count, most = tf.shape(request["candidates"])[1], LIMITS["candidates"]
    yield count <= most, f"A row takes at most {most:,} candidates. It has", [count]
    most = LIMITS["scores"]
    message = f"Rows times candidates must be at most {most:,}. They are"
    yield rows * count <= most, message, [rows, count]
    if signature == EXPLAIN:
        most = LIMITS["attention_weights"]
        message = (
            f"To explain, rows times candidates times events must be at most {most:,}. They are"
        )
        yield events <= most // tf.maximum(rows * count, 1), message, [rows, count, events]


def _shapes(request: Tensors, fields: Fields) -> Iterator[Rule]:
    """Require equal lengths. On a GPU, a gather past a shorter input's end would give zeros."""
    for name in sorted(request.keys() - {"history"}):
        axis = fields[name].axis
        if axis is Axis.FILTER:
            count, most = tf.shape(request[name])[1], LIMITS["filter_entries"]
            yield count <= most, f"{name} takes at most {most:,} entries in a row. It has", [count]
        ids, rank, what = "history", 1, "rows"
        if axis in IDS and name != IDS[axis]:
            ids, rank, what = IDS[axis], 2, f"rows and {axis}s"
        given, wanted = (tf.shape(request[each])[:rank] for each in (name, ids))
        message = f"{name} must have as many {what} as {ids}. They have"
        yield tf.reduce_all(given == wanted), message, [given, wanted]
