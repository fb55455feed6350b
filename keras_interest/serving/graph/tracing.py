"""Traces a Keras model once for all the signatures that call it."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_interest.schema.inputs import Fields
from keras_interest.serving.graph.encoding import Tensors
from keras_interest.serving.graph.target import is_for_onnx


def shared(function: Callable[..., Any], specs: list[Any], jit_compile: bool = False) -> Any:
    """Return the function as a graph that all its callers share, where the format has such."""
    if is_for_onnx():
        return function
    return tf.function(function, specs, autograph=False, jit_compile=jit_compile or None)


def traced(model: keras.Model, jit_compile: bool = False) -> Callable[[Tensors], list[tf.Tensor]]:
    """Return the model as a graph function, which ignores spare inputs and returns float32."""
    specs = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in model.input.items()}

    @functools.partial(shared, specs=[specs], jit_compile=jit_compile)
    def outputs(inputs: Tensors) -> list[tf.Tensor]:
        return [tf.cast(x, tf.float32) for x in tf.nest.flatten(model(inputs, training=False))]

    return lambda inputs: outputs({n: tf.cast(inputs[n], s.dtype) for n, s in specs.items()})


def specs_of(fields: Fields) -> dict[str, tf.TensorSpec]:
    """Return the `TensorSpec` of each of a request's fields."""
    return {name: tf.TensorSpec(field.shape, field.dtype, name) for name, field in fields.items()}


def traced_once(
    function: Callable[[Tensors], Tensors], fields: Fields
) -> Callable[[Tensors], Tensors]:
    """Trace the function now. Saving traces an endpoint again, which then costs only one call."""
    graph = tf.function(function, autograph=False).get_concrete_function(specs_of(fields))
    return lambda request: graph(request)
