"""Makes new models that share another model's layers."""

from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

import keras

from keras_interest.layers import DotHead
from keras_interest.models.composed.ensemble import MeanOfMembers
from keras_interest.models.composed.mixer import Mixer
from keras_interest.models.composed.mixing import mixing_of
from keras_interest.models.composed.ranker import Ranker, training_options
from keras_interest.models.composed.recommender import Recommender, mixer_of
from keras_interest.models.parts.attention import KeepAttention
from keras_interest.models.parts.calibration import Calibration
from keras_interest.signals import Signal

Replace = Callable[[keras.Operation], keras.Operation]

# Kept, so that each compiles once.
_bare: WeakKeyDictionary[keras.Model, keras.Model] = WeakKeyDictionary()


def uncompiled(model: keras.Model) -> keras.Model:
    """Return a view of the model without the optimizer, whose state would triple a saved file."""
    return _rebuilt(model, lambda graph: graph)


def with_signals(
    model: Recommender, signals: Sequence[Signal], mixer: Mixer | None = None
) -> Recommender:
    """Return the same networks with these signals, and a copy of their mixer or a new one."""
    changed = Recommender.from_graph(
        model.to_graph(), model.shortlist, mixer and copy_of(mixer), signals
    )
    if model.mixer and changed.mixer:
        # JAX would share the array, and delete it when either model trains.
        changed.mixer.ranker_weight.assign(keras.ops.copy(model.mixer.ranker_weight))
    return changed


def without_signals(model: keras.Model) -> keras.Model:
    """Return the bare model: a view of this one that has no signals, or itself if it has none."""
    if mixing_of(model) is None:
        return model
    if model not in _bare:
        _bare[model] = _rebuilt(model, lambda graph: graph, lambda _: None)
    return _bare[model]


def scorer_of(model: keras.Model) -> keras.Model:
    """Return the ranker if it alone gives the bare model's logits, and otherwise the bare model."""
    is_mixed = (mixer := mixer_of(model)) and mixer.weight < 1
    is_alone = isinstance(model, Recommender) and not is_mixed
    return model.ranker if is_alone else without_signals(model)


def networks_for(model: keras.Model) -> keras.Model:
    """Return the part of the networks that a score needs, with each logit that a mixer reads."""
    return mixing.networks if (mixing := mixing_of(model)) else scorer_of(model)


def with_layers(model: keras.Model, replace: Replace) -> keras.Model:
    """Return a new model with `replace(layer)` in the place of each layer, and of each signal."""
    new = with_copied_ends(replace)

    def cloned(graph: keras.Model) -> keras.Model:
        copy = keras.models.clone_model(graph, clone_function=new, recursive=True)
        return Ranker(copy.input, copy.output, name=graph.name, **training_options(graph))

    return _rebuilt(model, cloned, replace)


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


def _rebuilt(
    model: keras.Model,
    change: Callable[[keras.Model], keras.Model],
    of_signal: Callable[[Signal], Signal | None] = lambda signal: signal,
) -> keras.Model:
    if isinstance(model, MeanOfMembers):
        return MeanOfMembers([_rebuilt(member, change, of_signal) for member in model.members])
    if isinstance(model, Recommender):
        signals = list(filter(None, map(of_signal, model.signals)))
        mixer = model.mixer if signals or model.retriever else None
        return Recommender.from_graph(change(model.to_graph()), model.shortlist, mixer, signals)
    return change(Ranker(model.input, model.output, name=model.name, **training_options(model)))
