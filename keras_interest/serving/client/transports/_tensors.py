"""What the transports that use TensorFlow's own messages share."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from keras_interest.schema.inputs import (
    Fields,
)
from keras_interest.serving.fields import served_field


def inputs_of(signature_defs: Mapping[str, Any]) -> dict[str, Fields]:
    """The inputs of each `SignatureDef` that a request can name."""
    return {
        name: {
            key: served_field(
                key, tf.as_dtype(info.dtype).name, [(d.size, d.name) for d in info.tensor_shape.dim]
            )
            for key, info in signature.inputs.items()
        }
        for name, signature in signature_defs.items()
        if signature.inputs
    }
