"""Keeps the names in a functional model apart."""

from collections.abc import Collection

import keras

from keras_interest.layers._common import Tensor


def free_names(output: Tensor, inputs: Collection[str]) -> None:
    """Rename operations that are named as an input is: Keras keeps both in one namespace."""
    tensors, seen = [output], set()
    while tensors:
        operation, node, _ = tensors.pop()._keras_history
        if (id(operation), node) in seen or isinstance(operation, keras.layers.InputLayer):
            continue
        seen.add((id(operation), node))
        if operation.name in inputs:
            operation.name += "-op"
        tensors += operation._inbound_nodes[node].input_tensors
