"""Puts a quicker form in the place of each layer that has one."""

import functools

import keras

from keras_interest import layers
from keras_interest.layers._common import Tensor
from keras_interest.models.parts.shortlist import ShortlistBlend
from keras_interest.models.transforms.graph import with_layers
from keras_interest.serving.graph.folded_mlp import JoinedHead, OneRowUnit, StackedUnit
from keras_interest.serving.graph.lean_block import LeanBlock
from keras_interest.serving.graph.lean_loops import DividedAUGRU, LeanAUGRU, LeanExtractor

Forms = dict[type, type[keras.Layer]]

_FORMS: Forms = {
    layers.ActivationUnit: OneRowUnit,
    layers.MLPHead: JoinedHead,
    layers.AUGRU: DividedAUGRU,
    layers.InterestExtractor: LeanExtractor,
    layers.TransformerBlock: LeanBlock,
    layers.SessionEncoder: layers.SessionEncoder,
}
_WHOLE_FORMS = _FORMS | {layers.ActivationUnit: StackedUnit, layers.AUGRU: LeanAUGRU}


def streamlined(model: keras.Model, op_by_op: bool = True) -> keras.Model:
    """A model for inference on TensorFlow, with the same scores but for rounding.

    It runs `op_by_op` in TensorFlow, or else goes to XLA or to ONNX.
    """
    return with_layers(model, functools.partial(_quicker, _FORMS if op_by_op else _WHOLE_FORMS))


class _RankerAlone(ShortlistBlend):
    """A blend of weight 1. The branch's ops then lead nowhere, and TensorFlow prunes them."""

    def call(
        self, ranker: Tensor, branch: Tensor, real: Tensor, training: bool | None = None
    ) -> Tensor:
        return ranker


def _quicker(forms: Forms, layer: keras.Operation) -> keras.Operation:
    if type(layer) is ShortlistBlend and layer.ranker_weight.numpy() == 1:
        return _RankerAlone.from_config(layer.get_config())
    # Half precision would lose digits to the folded constants.
    if type(layer) not in forms or layer.dtype_policy.name != "float32":
        return layer
    if isinstance(layer, layers.ActivationUnit) and layer.score != "mlp":
        return layer
    copy = forms[type(layer)].from_config(layer.get_config())
    if isinstance(layer, layers.SessionEncoder):
        copy.block, copy.built = _quicker(forms, layer.block), True
        return copy
    copy.build_from_config(layer.get_build_config())
    copy.set_weights(layer.get_weights())
    if hasattr(copy, "freeze"):
        copy.freeze()
    return copy
