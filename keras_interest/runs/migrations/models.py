"""Turns the models of formats 1 and 2 into a `Recommender`.

Format 2 kept a ranker's retriever inside the ranker's own graph, behind the two layers below. Keras
loads such a file as it is, since its weights are stored by their places in that graph.
"""

import re
from typing import Any

import keras
from keras import ops

from keras_interest.layers import TransformerBlock
from keras_interest.layers._common import MaskConsumingLayer, Shape, Tensor, serializable
from keras_interest.models import Mixer, Ranker, Recommender, schema_of
from keras_interest.models.composed.ensemble import MeanOfMembers
from keras_interest.models.composed.ranker import training_options
from keras_interest.models.composed.retriever import as_retriever
from keras_interest.models.parts.attention import LatestEventAttention
from keras_interest.models.parts.inspecting import inputs_for, layers_of
from keras_interest.models.transforms.copying import copy_of, with_copied_ends
from keras_interest.optimizers.moments import Moments


@serializable
class BranchInput(MaskConsumingLayer):
    """Marked where the retriever began to read the history."""

    def call(self, events: Tensor) -> Tensor:
        return events

    def compute_output_shape(self, events_shape: Shape) -> Shape:
        return events_shape


@serializable
class ShortlistBlend(Mixer):
    """The mixer, which also held the shortlist's `size`, and took a mask of the candidates."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = size

    def call(
        self, ranker: Tensor, branch: Tensor, real: Tensor, training: bool | None = None
    ) -> Tensor:
        self.mixes = len(ranker.shape) == 2
        return super().call(ranker, branch, ops.cast(real, "int32"), training)


def upgraded(model: keras.Model) -> keras.Model:
    """Return a model of today's classes with the same scores, or the given one if it is that."""
    if type(model) is not Ranker:
        return model
    if views := [layer for layer in model.layers if re.fullmatch(r"member-\d+", layer.name)]:
        return MeanOfMembers(
            [upgraded(Ranker(view.input, view.output["logits"])) for view in views]
        )
    blend = next(layers_of(model, ShortlistBlend), None)
    return model if blend is None else _composed(model, blend)


def upgraded_run_model(model: keras.Model) -> keras.Model:
    """Return a run's model as `train` makes one today. Format 1 had no calibration."""
    model = upgraded(model)
    if type(model) is not Ranker:
        return model
    return Recommender(model, shortlist=0, schema=schema_of(model))


def reordered(moments: Moments, saved: keras.Model, model: keras.Model) -> Moments:
    """Put the moments of a saved model's weights in the order of the upgraded one's."""

    def names(model: keras.Model) -> list[tuple[str, int]]:
        own = ((each.name, range(len(each.trainable_weights))) for each in model.layers)
        return [(name, number) for name, numbers in own for number in numbers]

    by_name = dict(zip(names(saved), moments.velocities, strict=True))
    return moments._replace(velocities=[by_name[name] for name in names(model)])


def _composed(model: keras.Model, blend: ShortlistBlend) -> Recommender:
    branch = keras.Model(inputs_for(model.input, blend.input[1]), blend.input[1])
    block, found = next(layers_of(branch, TransformerBlock)), dict[str, Tensor]()

    def call(layer: keras.Operation, *args: Any, **kwargs: Any) -> Tensor:
        if layer is block:
            state, weights = copy_of(block)(*args, **kwargs, return_attention_scores=True)
            found.update(weights=weights, read=kwargs["mask"])
            return state
        if layer is blend:
            found["logits"] = args[1]
        return (
            args[0] if isinstance(layer, BranchInput | ShortlistBlend) else layer(*args, **kwargs)
        )

    graph = keras.models.clone_model(
        model, model.input, with_copied_ends(lambda layer: layer), call_function=call
    )
    ranker = Ranker(graph.input, graph.output, name=model.name, **training_options(model))
    # Nothing else records that a training loop left the retriever's loss out.
    if not ops.convert_to_numpy(block.second_norm.beta).any():
        return Recommender(ranker, shortlist=0)
    attention = LatestEventAttention()(found["weights"], found["read"], graph.input["history"])
    retriever = as_retriever(graph.input, found["logits"], attention)
    mixer = Mixer(mixes=not schema_of(model).has_labels)
    mixer.set_weights(blend.get_weights())
    return Recommender(ranker, retriever, shortlist=blend.size, mixer=mixer)
