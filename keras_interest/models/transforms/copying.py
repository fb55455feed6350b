"""Makes new models that share another model's layers."""

from collections.abc import Callable

import keras

from keras_interest.layers import DotHead
from keras_interest.models.composed.ensemble import MeanOfMembers
from keras_interest.models.composed.ranker import Ranker, training_options
from keras_interest.models.composed.recommender import Recommender
from keras_interest.models.parts.attention import KeepAttention
from keras_interest.models.parts.calibration import Calibration

Replace = Callable[[keras.Operation], keras.Operation]


def uncompiled(model: keras.Model) -> keras.Model:
    """Return a view of the model without the optimizer, whose state would triple a saved file."""
    return _rebuilt(model, lambda graph: graph)


def with_layers(model: keras.Model, replace: Replace) -> keras.Model:
    """Return a new model of the same graph, with `replace(layer)` in each layer's place."""
    new = with_copied_ends(replace)

    def cloned(graph: keras.Model) -> keras.Model:
        copy = keras.models.clone_model(graph, clone_function=new, recursive=True)
        return Ranker(copy.input, copy.output, name=graph.name, **training_options(graph))

    return _rebuilt(model, cloned)


def with_copied_ends(replace: Replace) -> Replace:
    """Have a model's last layers copied. A shared layer's `input` stays that of its first model."""
    ends = DotHead | Calibration | KeepAttention
    return lambda layer: copy_of(layer) if isinstance(layer, ends) else replace(layer)


def copy_of(layer: keras.Layer, kind: type[keras.Layer] | None = None) -> keras.Layer:
    """Return a new layer with this one's config and weights, of its own class or of `kind`."""
    copy = (kind or type(layer)).from_config(layer.get_config())
    if layer.weights and not copy.built:
        copy.build_from_config(layer.get_build_config())
    copy.set_weights(layer.get_weights())
    return copy


def _rebuilt(model: keras.Model, change: Callable[[keras.Model], keras.Model]) -> keras.Model:
    if isinstance(model, MeanOfMembers):
        return MeanOfMembers([_rebuilt(member, change) for member in model.members])
    if isinstance(model, Recommender):
        return Recommender.from_graph(change(model.to_graph()), model.shortlist, model.mixer)
    return change(Ranker(model.input, model.output, name=model.name, **training_options(model)))
