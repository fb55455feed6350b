"""Refuses a request that is past a limit, or whose inputs don't fit together."""

from collections.abc import Iterator

import tensorflow as tf

from keras_interest.schema.inputs import (
    IDS,
    Axis,
    Fields,
)
from keras_interest.serving.fields import EXPLAIN, LISTING
from keras_interest.serving.graph.encoding import Tensors
from keras_interest.serving.graph.target import GUARD, is_for_onnx, onnx_trace
from keras_interest.serving.signature import LIMITS, ONNX_LIMITS

# What must hold, the message if it doesn't, and the numbers to show after that.
Rule = tuple[tf.Tensor, str, list[tf.Tensor]]


def checked(request: Tensors, fields: Fields, signature: str) -> Tensors:
    """Return the request, which nothing can read until it has passed its rules."""
    first = "history" if "history" in request else "items"
    return obeying(request, [*_sizes(request, first, signature), *_shapes(request, first, fields)])


def within_one_pass(inputs: Tensors, candidates: tf.Tensor, max_history: int) -> Tensors:
    """Return the inputs, which ONNX refuses if so many `candidates` would take too much memory."""
    if not is_for_onnx():
        return inputs
    (rows, events), most = tf.unstack(tf.shape(inputs["history"])), ONNX_LIMITS["pairs"]
    holds = tf.minimum(events, max_history) <= most // tf.maximum(rows * candidates, 1)
    message = f"Rows times candidates times events must be at most {most:,}. They are"
    return obeying(inputs, [(holds, message, [rows, candidates, events])])


def within_catalogue(request: Tensors, items: int) -> Tensors:
    """Return the request, which ONNX refuses if it has too many rows for so many `items`."""
    rows, most = tf.shape(request["k"])[0], max(1, ONNX_LIMITS["rows_by_items"] // items)
    message = f"For this catalogue, a request takes at most {most:,} rows. It has"
    return obeying(request, [(rows <= most, message, [rows])]) if is_for_onnx() else request


def obeying(tensors: Tensors, rules: list[Rule]) -> Tensors:
    """Return the tensors, which nothing can read until the rules have passed in their order."""
    if trace := onnx_trace.get():
        zero, refusals = tf.constant([0]), trace.refusals
        for holds, message, numbers in rules:  # Each reshape fails where its rule is broken.
            zero = tf.reshape(zero, [1 + tf.cast(~holds, tf.int32)], name=f"{GUARD}{len(refusals)}")
            refusals.append(message.rpartition(". ")[0] + "." if numbers else message)
        return {name: x + tf.cast(tf.reduce_sum(zero), x.dtype) for name, x in tensors.items()}
    earlier: list[tf.Operation] = []
    for holds, message, numbers in rules:
        with tf.control_dependencies(earlier):
            earlier = [tf.debugging.Assert(holds, [message, *numbers])]
    with tf.control_dependencies(earlier):
        return {name: tf.identity(values) for name, values in tensors.items()}


def _sizes(request: Tensors, first: str, signature: str) -> Iterator[Rule]:
    rows = tf.shape(request[first])[0]
    most = LIMITS["recommend_rows" if signature in LISTING else "rows"]
    yield (rows >= 1) & (rows <= most), f"A request takes 1 to {most:,} rows. It has", [rows]
    if signature in LISTING:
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
        events, most = tf.shape(request["history"])[1], LIMITS["attention_weights"]
        message = (
            f"To explain, rows times candidates times events must be at most {most:,}. They are"
        )
        yield events <= most // tf.maximum(rows * count, 1), message, [rows, count, events]


def _shapes(request: Tensors, first: str, fields: Fields) -> Iterator[Rule]:
    """Require equal lengths. On a GPU, a gather past a shorter input's end would give zeros."""
    for name in sorted(request.keys() - {first}):
        axis = fields[name].axis
        if axis is Axis.FILTER:
            count, most = tf.shape(request[name])[1], LIMITS["filter_entries"]
            yield count <= most, f"{name} takes at most {most:,} entries in a row. It has", [count]
        ids, rank, what = first, 1, "rows"
        if axis in IDS and name != IDS[axis]:
            ids, rank, what = IDS[axis], 2, f"rows and {axis}s"
        given, wanted = (tf.shape(request[each])[:rank] for each in (name, ids))
        message = f"{name} must have as many {what} as {ids}. They have"
        yield tf.reduce_all(given == wanted), message, [given, wanted]
