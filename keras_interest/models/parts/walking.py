"""Walks a functional model's graph, and computes parts of it."""

from collections.abc import Mapping
from typing import Any

import keras

from keras_interest.layers._common import Tensor


def node_of(tensor: Tensor) -> Any:
    """The call that made a symbolic tensor. It has an `operation`, and its `input_tensors`."""
    operation, number, _ = tensor._keras_history
    return operation._inbound_nodes[number]


def call_of(model: keras.Model, kind: type) -> Any:
    """The node at which the model itself calls a layer of this kind, or None."""
    nodes = (node for depth in getattr(model, "_nodes_by_depth", {}).values() for node in depth)
    return next((node for node in nodes if isinstance(node.operation, kind)), None)


class Values:
    """The values of symbolic tensors, each computed once, when it is first needed.

    Setting one replaces it for all that hasn't been computed yet.
    """

    def __init__(self, model: keras.Model, inputs: Mapping[str, Tensor]) -> None:
        self._known = {
            id(x): keras.ops.convert_to_tensor(inputs[name], x.dtype)
            for name, x in model.input.items()
        }

    def __setitem__(self, tensor: Tensor, value: Tensor) -> None:
        self._known[id(tensor)] = value

    def __getitem__(self, tensor: Tensor) -> Tensor:
        if id(tensor) not in self._known:
            node = node_of(tensor)
            given = {id(x): self[x] for x in node.input_tensors}
            args, kwargs = node.arguments.fill_in(given)
            results = keras.tree.flatten(node.operation(*args, **kwargs))
            self._known = dict(zip(map(id, node.outputs), results, strict=True)) | self._known
        return self._known[id(tensor)]
