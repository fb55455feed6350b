"""Traces a model's steps on TensorFlow at most once, and only where that pays.

Keras traces a step for the first batch's shape, and again when another shape comes. On a small log,
that takes longer than all the steps do.
"""

import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from keras_interest.models.composed.sparse_step import is_replicated

# Tracing and optimising a graph costs about as much as this many calls without one.
_EAGER_CALLS = 12

Shapes = Mapping[str, tuple[int | None, ...]]


class _Predictions:
    """How often a model has been called, and its graph for each set of inputs."""

    def __init__(self) -> None:
        self.calls = 0
        self.graphs: dict[Any, Callable[..., Any]] = {}


_predictions: weakref.WeakKeyDictionary[keras.Model, _Predictions] = weakref.WeakKeyDictionary()


def predicted(model: keras.Model, inputs: Mapping[str, Any], shapes: Shapes | None = None) -> Any:
    """Return what `model.predict_on_batch(inputs)` does.

    Args:
        model: Any model.
        inputs: Its arrays, by name.
        shapes: Their shapes, with None for a dimension that may vary. By default they are those of
            a functional model's inputs. Every dimension of another array may vary.
    """
    if shapes is None and isinstance(model, keras.Function):
        shapes = {name: x.shape for name, x in model.input.items()}
    if shapes is None or not _has_graphs(model):
        return model.predict_on_batch(inputs)
    import tensorflow as tf

    own = _predictions.setdefault(model, _Predictions())
    own.calls += 1
    tensors = {name: tf.convert_to_tensor(x) for name, x in inputs.items()}
    if not _pays(model, own.calls):
        return keras.tree.map_structure(np.array, model(tensors, training=False))
    specs = {n: tf.TensorSpec(shapes.get(n, [None] * x.ndim), x.dtype) for n, x in tensors.items()}
    if (key := frozenset(specs.items())) not in own.graphs:
        weak = weakref.proxy(model)  # The graph mustn't keep its own key alive.
        own.graphs[key] = _graph(model, lambda x: weak.predict_step((x,)), specs)
    return keras.tree.map_structure(np.array, own.graphs[key](tensors))


@contextmanager
def one_training_graph(model: keras.Model, steps: int) -> Iterator[None]:
    """Have `fit` on a `PyDataset` trace one graph for all its batches, or none for few `steps`."""
    if not _has_graphs(model):
        yield
        return
    step = model.train_step

    def train_function(batches: Any) -> Any:
        nonlocal step
        if _pays(model, steps) and step == model.train_step:
            step = _graph(model, step, batches.element_spec)
        return step(next(batches))

    model.train_function = train_function
    try:
        yield
    finally:
        model.train_function = None


def _has_graphs(model: keras.Model) -> bool:
    return keras.config.backend() == "tensorflow" and not (model.run_eagerly or is_replicated())


def _pays(model: keras.Model, calls: int) -> bool:
    """Return whether to use a graph. A model that XLA compiles, as on a GPU, always gets one."""
    return calls > _EAGER_CALLS or bool(model.jit_compile)


def _graph(model: keras.Model, step: Callable[[Any], Any], specs: Any) -> Callable[..., Any]:
    import tensorflow as tf

    def one_step(batch: Any) -> Any:
        return step(batch)

    return tf.function(one_step, [specs], autograph=False, jit_compile=model.jit_compile)
