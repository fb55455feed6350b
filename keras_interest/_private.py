"""Every use of a private name of Keras or of a backend.

Any release of those may change such a name, so this is the file to check after an upgrade. Each
docstring says why no public API serves. `tests/test_private.py` keeps other modules free of them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras


def layers_within(layer: keras.Layer) -> list[keras.Layer]:
    """Return the layer and all its sublayers, at any depth.

    Only a model has the public `layers`, and that lists one level.
    """
    return layer._flatten_layers()


class FreezesNewSublayers(keras.layers.Layer):
    """A layer whose `trainable=False` also reaches the sublayers that `build` makes.

    Keras passes the flag only to sublayers that exist when it is set, so a frozen layer would
    train again once loaded. It has no public hook that runs after `build`.
    """

    def _post_build(self) -> None:
        super()._post_build()
        for layer in () if self.trainable else self._flatten_layers(include_self=False):
            layer.trainable = False


def clear_losses(model: keras.Model) -> None:
    """Forget the losses that the last call added. Keras does so only when the next one starts."""
    model._clear_losses()


def mask_of(tensor: Any) -> Any:
    """Return the mask that a layer attached to the tensor, or None.

    Keras hands masks to layers as arguments, but not to losses.
    """
    return getattr(tensor, "_keras_mask", None)


def takes_logits(metric: Any) -> bool | None:
    """Return the `from_logits` of Keras's `AUC`, which its config leaves out; None for another."""
    return getattr(metric, "_from_logits", None)


def mark_higher_as_better(metric: keras.Metric) -> None:
    """Tell Keras's callbacks and KerasTuner to maximise the metric.

    Otherwise users must give `mode="max"` to each of them. A metric has no public way to say so.
    """
    metric._direction = "up"


def variables_updated_by(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """Return the weights that the optimizer was built for. Its `variables` are its own state."""
    return optimizer._trainable_variables


def step_counter_of(optimizer: keras.Optimizer) -> keras.Variable:
    """Return the variable that counts batches.

    Under gradient accumulation the public `iterations` is a quotient, which can't be assigned.
    """
    return optimizer._iterations


def velocity_of(adam: keras.optimizers.Adam, weight: keras.Variable) -> keras.Variable:
    """Return a weight's second moments. Adam's `variables` don't say which weight each serves."""
    return adam._velocities[adam._get_variable_index(weight)]


def averages_of(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """Return each weight's moving average. The public API can only overwrite weights with them."""
    return optimizer._model_variables_moving_average


def set_averages(optimizer: keras.Optimizer, averages: Sequence[keras.Variable]) -> None:
    """Make `keras.callbacks.SwapEMAWeights` use these averages. It reads a private attribute."""
    # Through `__dict__`, so that Keras doesn't track the variables a second time.
    optimizer.__dict__.update(use_ema=True, _model_variables_moving_average=averages)


def is_excluded_from_decay(optimizer: keras.Optimizer, weight: keras.Variable) -> bool:
    """Return whether `exclude_from_weight_decay` named the weight. Keras has no getter for that."""
    return optimizer._is_excluded_from_weight_decay(weight)


def layout_of(variable: keras.Variable) -> Any:
    """Return how the variable is sharded, or None.

    `add_variable_from_reference` copies a layout only to a variable of the same shape.
    """
    return getattr(variable, "_layout", None)


def is_tracing_for_xla() -> bool:
    """Return whether XLA will compile the TensorFlow function that is being traced.

    `tf.inside_function` tells only that there is one.
    """
    import tensorflow as tf

    return tf.__internal__.get_enclosing_xla_context() is not None


def with_gradients_traced(train_function: Callable[..., Any]) -> Callable[..., Any]:
    """Let `torch.compile` make one graph of Keras's training step, gradients included.

    Keras sets this private flag itself, but only for a class that doesn't define `train_step`.
    """
    import torch._dynamo

    return torch._dynamo.config.patch(trace_autograd_ops=True)(train_function)


def accept_from_outer_calls(layer: keras.Layer, argument: str) -> None:
    """Let a keyword argument of an outer layer's call reach this layer, as `training` does.

    Keras documents this method, but has kept its underscore.
    """
    layer._register_call_context_args(argument)


def operations_behind(tensor: keras.KerasTensor) -> list[keras.Operation]:
    """Return the operations that make a symbolic tensor, without its inputs.

    `keras.Function` lists them too, but refuses a graph in which two have the same name.
    """
    tensors, nodes, found = [tensor], set(), {}
    while tensors:
        operation, node, _ = tensors.pop()._keras_history
        is_input = isinstance(operation, keras.layers.InputLayer)
        if not is_input and (id(operation), node) not in nodes:
            nodes.add((id(operation), node))
            found[id(operation)] = operation
            tensors += operation._inbound_nodes[node].input_tensors
    return list(found.values())
