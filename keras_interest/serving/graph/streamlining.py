"""Puts a quicker form in the place of each layer that has one."""

import functools

import keras

from keras_interest.layers import AUGRU, ActivationUnit, InterestExtractor, MLPHead
from keras_interest.layers._common import Tensor
from keras_interest.models.parts.shortlist import ShortlistBlend
from keras_interest.models.transforms.graph import with_layers
from keras_interest.serving.graph.folded_mlp import StackedUnit, fold_dice
from keras_interest.serving.graph.lean_loops import LeanAUGRU, LeanExtractor

_FORMS: dict[type, type[keras.Layer]] = {
    ActivationUnit: StackedUnit,
    MLPHead: MLPHead,
    AUGRU: LeanAUGRU,
    InterestExtractor: LeanExtractor,
}
_WHOLE_FORMS: dict[type, type[keras.Layer]] = {ActivationUnit: ActivationUnit, MLPHead: MLPHead}


def streamlined(model: keras.Model, whole: bool = False) -> keras.Model:
    """A model for inference on TensorFlow, with the same scores but for rounding.

    For a runtime that divides each op among its threads itself, layers work on `whole` tensors.
    """
    return with_layers(model, functools.partial(_quicker, _WHOLE_FORMS if whole else _FORMS))


class _RankerAlone(ShortlistBlend):
    """A blend of weight 1. The branch's ops then lead nowhere, and TensorFlow prunes them."""

    def call(
        self, ranker: Tensor, branch: Tensor, real: Tensor, training: bool | None = None
    ) -> Tensor:
        return ranker


def _quicker(forms: dict[type, type[keras.Layer]], layer: keras.Operation) -> keras.Operation:
    if type(layer) is ShortlistBlend and layer.ranker_weight.numpy() == 1:
        return _RankerAlone.from_config(layer.get_config())
    # Half precision would lose digits to the folded constants.
    if type(layer) not in forms or layer.dtype_policy.name != "float32":
        return layer
    if isinstance(layer, ActivationUnit) and layer.score != "mlp":
        return layer
    copy = forms[type(layer)].from_config(layer.get_config())
    copy.build_from_config(layer.get_build_config())
    copy.set_weights(layer.get_weights())
    if isinstance(copy, ActivationUnit | MLPHead):
        fold_dice(copy)
    return copy
