"""Replaces layers of a model that is being exported with faster forms for inference."""

import functools

import keras

from keras_interest import layers
from keras_interest.models.transforms.copying import copy_of, with_layers
from keras_interest.serving.graph.augru_loop import OneLoopAUGRU, ParallelAUGRU
from keras_interest.serving.graph.folded_mlp import StackedUnit, fold_dice


def with_export_forms(model: keras.Model, op_by_op: bool = True) -> keras.Model:
    """Return a model for inference on TensorFlow, with the same scores but for rounding.

    Args:
        model: The model, which is left as it is.
        op_by_op: Whether TensorFlow itself will run the graph, and not XLA or ONNX Runtime.
    """
    return with_layers(model, functools.partial(_export_form, op_by_op=op_by_op))


def _export_form(layer: keras.Operation, op_by_op: bool) -> keras.Operation:
    """Return a faster copy of the layer, or the layer itself if there is none."""
    forms: dict[type, type[keras.Layer]] = {
        layers.ActivationUnit: StackedUnit,
        layers.MLPHead: layers.MLPHead,
        layers.AUGRU: ParallelAUGRU if op_by_op else OneLoopAUGRU,
    }
    # Half precision would lose digits to the folded constants.
    if type(layer) not in forms or layer.dtype_policy.name != "float32":
        return layer
    if isinstance(layer, layers.ActivationUnit) and layer.score != "mlp":
        return layer
    copy = copy_of(layer, forms[type(layer)])
    if isinstance(copy, layers.ActivationUnit | layers.MLPHead) and copy.activation == "dice":
        fold_dice(copy)
    return copy
