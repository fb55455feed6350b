"""Runs a model in steps of bounded memory."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from keras_interest.recommending.two_stage import NO_SCORE, Ranking
from keras_interest.schema.features import FIRST_ID
from keras_interest.serving.graph.encoding import Tensors
from keras_interest.serving.graph.filters import Filters
from keras_interest.serving.graph.target import is_for_onnx, onnx_trace

# A step takes this many pairs of a candidate and an event. A candidate also counts for itself.
_BUDGET = 1_000_000
_CANDIDATE_COST = 64
# Self-attention pairs the events with each other. This many of those pairs cost one of these.
_CHEAP_PAIRS = 8

# The parts of a `Ranking`.
RANKED = [tf.TensorSpec([None, None], dtype) for dtype in (tf.float32, tf.int32)]

Function = Callable[[Tensors], Sequence[tf.Tensor]]


def by_rows(
    function: Function, inputs: Tensors, candidates: tf.Tensor, specs: list[tf.TensorSpec]
) -> list[tf.Tensor]:
    """Run the function on as many rows at a time as the budget allows."""
    rows, events = tf.unstack(tf.shape(inputs["history"]))
    size = _candidates_in_a_step(inputs) // (candidates + events // _CHEAP_PAIRS)

    def step(part: slice) -> Sequence[tf.Tensor]:
        return function({name: values[part] for name, values in inputs.items()})

    return joined(step, rows, tf.maximum(size, 1), specs)


def by_candidates(
    function: Function, inputs: Tensors, names: Sequence[str], specs: list[tf.TensorSpec]
) -> list[tf.Tensor]:
    """Run the function, whose results are `(B, C, ...)`, on as many candidates at a time as fit.

    `names` are those of the inputs that have the candidates' axis.
    """

    if is_for_onnx():
        return list(function(inputs))

    def step(part: slice) -> list[tf.Tensor]:
        return swapped(function(inputs | {name: inputs[name][:, part] for name in names}))

    total = tf.shape(inputs["candidates"])[1]
    return swapped(joined(step, total, _candidates_in_a_step(inputs), specs))


def side_by_side(
    function: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor, parts: tf.Tensor
) -> tf.Tensor:
    """Apply the function to `x` `(B, C, ·)` in parts of the candidates, which may run at once."""
    total, specs = tf.shape(x)[1], [tf.TensorSpec([None] * 3)]
    size = (total + parts - 1) // parts
    whole = joined(lambda part: swapped([function(x[:, part])]), total, size, specs, at_once=4)
    return swapped(whole)[0]


def best_items(
    logits_of: Function, inputs: Tensors, filters: Filters, k: tf.Tensor, blank_last: bool = True
) -> Ranking:
    """Return each row's `k` best items. `inputs` hold the filters' rules too.

    Items that are barred, and ranks that no item is left for, get `NO_SCORE`.
    """
    end = filters.end

    def search(part: Tensors) -> list[tf.Tensor]:
        rows = tf.shape(part["history"])[0]
        size = end if is_for_onnx() else _candidates_in_a_step(inputs)

        def step(start: tf.Tensor, best: tf.Tensor, items: tf.Tensor) -> list[tf.Tensor]:
            chunk = tf.tile(tf.range(start, tf.minimum(start + size, end))[None], [rows, 1])
            (logits,) = logits_of(part | {"candidates": chunk})
            logits = filters.applied(part, start, logits, blank_last)
            best, indices = tf.math.top_k(tf.concat([best, logits], axis=1), k)
            items = tf.gather(tf.concat([items, chunk], axis=1), indices, batch_dims=1)
            return [start + size, best, items]

        state = [FIRST_ID, tf.fill([rows, k], NO_SCORE), tf.zeros([rows, k], tf.int32)]
        if is_for_onnx():
            return step(*state)[1:]
        return tf.while_loop(lambda start, *_: start < end, step, state, parallel_iterations=1)[1:]

    return Ranking(*by_rows(search, inputs, end, RANKED))


def in_graph(step: Callable[..., Sequence[tf.Tensor]], state: Sequence[tf.Tensor]) -> Any:
    """The `Loop` of `within_caps` in a graph."""
    if trace := onnx_trace.get():
        return trace.loop(step, state)
    shapes = [tf.TensorShape([None] * each.shape.rank) for each in state]
    return tf.while_loop(lambda *own: own[-1], step, list(state), shapes, parallel_iterations=1)


def joined(
    function: Callable[[slice], Sequence[tf.Tensor]],
    total: tf.Tensor,
    size: tf.Tensor,
    specs: list[tf.TensorSpec],
    at_once: int = 1,
) -> list[tf.Tensor]:
    """Run the function on one slice of `size` after another, and join its results' first axes."""
    if is_for_onnx():
        return list(function(slice(None)))
    steps = (total + size - 1) // size

    def step(number: tf.Tensor, parts: list[tf.TensorArray]) -> tuple[tf.Tensor, list]:
        results = function(slice(number * size, (number + 1) * size))
        return number + 1, [p.write(number, r) for p, r in zip(parts, results, strict=True)]

    parts = [
        tf.TensorArray(s.dtype, steps, element_shape=s.shape, infer_shape=False) for s in specs
    ]
    _, parts = tf.while_loop(lambda n, _: n < steps, step, (0, parts), parallel_iterations=at_once)
    return [part.concat() for part in parts]


def swapped(tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Exchange each tensor's first two axes."""
    return [tf.transpose(x, [1, 0, *range(2, x.shape.rank)]) for x in tensors]


def _candidates_in_a_step(inputs: Tensors) -> tf.Tensor:
    return tf.maximum(_BUDGET // (tf.shape(inputs["history"])[1] + _CANDIDATE_COST), 1)
