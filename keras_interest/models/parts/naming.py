"""Keeps the names in a functional model apart."""

from collections.abc import Collection

from keras_interest._private import operations_behind
from keras_interest.layers._common import Tensor


def free_names(output: Tensor, inputs: Collection[str]) -> None:
    """Rename operations that are named as an input or as each other, which Keras refuses.

    A feature may be called `head`, and a loaded model brings automatic names of another process.
    """
    taken = set(inputs)
    for operation in operations_behind(output):
        while operation.name in taken:
            operation.name += "-op"
        taken.add(operation.name)
