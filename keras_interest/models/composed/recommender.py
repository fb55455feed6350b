"""The composed model: a ranker, the retriever and the signals that pick its candidates, a mixer."""

from collections.abc import Sequence
from typing import Any, Self

import keras

from keras_interest.layers._common import Tensor, serializable
from keras_interest.models.composed.adopting import as_ranker
from keras_interest.models.composed.joint_pass import BothStages, JointPass
from keras_interest.models.composed.mixer import Mixer
from keras_interest.models.composed.mixing import Member, Mixing, MixingModel
from keras_interest.models.composed.ranker import Ranker, training_options
from keras_interest.models.composed.retriever import default_retriever
from keras_interest.models.parts.calibration import Calibration, calibration_of
from keras_interest.models.parts.input_encoder import InputEncoder
from keras_interest.models.parts.inspecting import (
    dot_head_of,
    inputs_for,
    item_encoders,
    layers_of,
    schema_of,
)
from keras_interest.models.parts.naming import free_names
from keras_interest.schema.inputs import QUANTILES, event_input
from keras_interest.schema.schema import Schema
from keras_interest.signals import Signal

# A CTR model's retriever only imitates it, on the items that were shown, and so needs more room.
SHORTLIST, CTR_SHORTLIST = 100, 2000


@serializable
class Recommender(MixingModel):
    """A ranker with a retriever and signals beside it. `training.train` puts every model in one.

    The retriever and the signals pick a shortlist from the catalogue, and the ranker scores only
    that. Called on a request's candidates, the model returns the mixer's logits, which join all
    three. Its symbolic `output` is that of the bare model, without the signals.

    `training.fit` trains ranker and retriever together: the ranker's negatives are drawn from the
    retriever's softmax. It then fits the mixer, and fills the signals' tables. Under stock `fit`,
    as with `losses.SampledSoftmax`, the score stays the ranker's, and the retriever learns to
    imitate the ranker through `model.losses`.

    Args:
        ranker: Any Keras model from the schema's inputs to logits. If you give a
            `Recommender`, only its `ranker` is used.
        retriever: A model on the same schema that ends in a `DotHead`, such as `TwoTower`. The
            default is a small Transformer that shares the ranker's embeddings. A ranker that ends
            in a `DotHead` can search the catalogue itself, and gets none by default.
        signals: Layers of `keras_interest.signals`, such as `training.default_signals` returns.
            By default there are none.
        shortlist: How many items the ranker scores. By default 100, and 2,000 for a CTR model.
            With 0 there is no retriever, and the ranker scores every item.
        schema: Needed where the ranker has no `ItemEncoder` to hold it. With it, a CTR model of
            your own also gets a last layer that calibrates it.
        mixer: Another `Recommender`'s mixer, to share. By default a new one.

    Attributes:
        ranker: The ranker, which can be evaluated or exported alone.
        retriever: The retriever, or None.
        signals: The list of signals.
        mixer: The `Mixer`, which is fitted on validation. None without a retriever or signals.
        shortlist: How many items the ranker scores, or 0 without a retriever.

    Examples:
        >>> import keras_interest as ki
        >>> model = ki.models.Recommender(ki.models.DIN(ki.Schema(ki.Vocabulary("abc"))))
        >>> model.ranker.name, model.shortlist, model.mixer.weight
        ('din', 100, 1.0)
    """

    ranker: keras.Model
    shortlist: int

    def __init__(
        self,
        ranker: keras.Model,
        retriever: keras.Model | None = None,
        signals: Sequence[Signal] | None = None,
        *,
        shortlist: int | None = None,
        schema: Schema | None = None,
        mixer: Mixer | None = None,
    ) -> None:
        if isinstance(ranker, Recommender):
            shortlist = ranker.shortlist if shortlist is None and retriever is None else shortlist
            ranker = ranker.ranker
        wiring = getattr(ranker, "wiring", None)
        ranker = as_ranker(ranker, schema)
        is_ctr = calibration_of(ranker) is not None
        if shortlist is None and retriever is None:
            shortlist = wiring and wiring.shortlist
        if shortlist is None:
            shortlist = CTR_SHORTLIST if is_ctr else SHORTLIST
        if retriever is not None and not (shortlist > 0 and dot_head_of(retriever)):
            raise ValueError(
                "`retriever` must end in a `DotHead`, and needs a `shortlist` above 0. "
                f"Received: retriever={retriever.name}, shortlist={shortlist}"
            )
        if retriever is None and shortlist and not _searches_alone(ranker):
            encoded = wiring or InputEncoder(schema or schema_of(ranker), ranker)
            retriever = default_retriever(encoded, wiring and wiring.temperature)

        inputs, logits = dict(ranker.input), {"ranker": ranker.output}
        output, encodings = ranker.output, {}
        signals, mixes = _checked(signals), not is_ctr and ranker.output.ndim == 2
        mixes = mixes and retriever is not None
        if mixer is None and (signals or retriever is not None):
            features = sum(len(signal.feature_names) for signal in signals)
            tasks = ranker.output.shape[2] if ranker.output.ndim == 3 else 1
            mixer = Mixer(mixes, features and features + (3 if mixes else tasks), tasks)
        if mixer and retriever is not None:
            inputs = retriever.input | inputs
            # Models that were built on the same inputs run their shared layers once.
            is_apart = any(inputs[name] is not x for name, x in retriever.input.items())
            own_inputs = {name: inputs[name] for name in retriever.input}
            logits["retriever"] = retriever(own_inputs) if is_apart else retriever.output
            encodings = {} if is_apart else dict(getattr(ranker, "encodings", ()))
            output = mixer(logits["ranker"], logits["retriever"], inputs["candidates"])
            free_names(output, inputs)
        super().__init__(inputs, output, name=ranker.name, **training_options(ranker))
        self.ranker, self.retriever, self.mixer = ranker, retriever, mixer
        self.shortlist = 0 if retriever is None else shortlist
        self._named = tuple((logits | encodings).items())
        self._joint = None if retriever is None else JointPass(inputs, logits, encodings)
        self.signals = signals
        if signals:
            networks = Ranker(inputs, [output, *logits.values()] if mixes else output)
            member = Member(mixer, slice(None), [signal.name for signal in signals])
            self.mixing = Mixing(networks, signals, [member], outcome_of(self) if is_ctr else None)

    @property
    def calibration(self) -> Calibration | None:
        """A CTR ranker's last layer, which validation fits before the mixer; else None."""
        return calibration_of(self.ranker)

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        if self._joint and isinstance(inputs, dict) and QUANTILES in inputs:
            return self._joint(inputs)
        return super().call(inputs, training=training, mask=mask)

    def _task_loss(self, x: Any, y: Tensor, logits: Any, weights: Any, training: bool) -> Tensor:
        if not isinstance(logits, BothStages):
            return super()._task_loss(x, y, logits, weights, training)
        of_ranker = self.loss(logits.labels, logits.ranker, weights)
        return of_ranker + super()._task_loss(x, y, logits.retriever, weights, training)

    def to_graph(self) -> keras.Model:
        """Return one functional model that holds both parts, with an output named for each."""
        return Ranker(self.input, dict(self._named), name=self.name, **training_options(self))

    @classmethod
    def from_graph(
        cls,
        graph: keras.Model,
        shortlist: int,
        mixer: Mixer | None = None,
        signals: Sequence[Signal] = (),
    ) -> Self:
        """Compose the parts of what `to_graph` returned, or of a copy of that."""

        def part(key: str, name: str) -> keras.Model:
            logits = graph.output[key]
            inputs = inputs_for(graph.input, logits)
            return Ranker(inputs, logits, name=name, **training_options(graph))

        retriever = None
        if shortlist:
            nested = graph.get_layer(graph.output_names[1])
            is_apart = isinstance(nested, keras.Model)
            retriever = nested if is_apart else part("retriever", "default-retriever")
        ranker = part("ranker", graph.name)
        ranker.encodings = tuple(x for x in graph.output.items() if x[0].startswith("shared-"))
        return cls(ranker, retriever, signals, shortlist=shortlist, mixer=mixer)

    def get_config(self) -> dict[str, Any]:
        parts = {"graph": self.to_graph(), "mixer": self.mixer, "signals": list(self.signals)}
        return keras.saving.serialize_keras_object(parts) | {"shortlist": self.shortlist}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls.from_graph(**keras.saving.deserialize_keras_object(config))


def outcome_of(model: keras.Model) -> str | None:
    """Return the model's input that holds each past event's main label, if it has one."""
    # An `ItemEncoder` has them, and so does what takes its place in a frozen model.
    labels = (getattr(layer, "past_labels", ()) for layer in layers_of(model))
    names = (event_input(each[0]) for each in labels if each)
    return next((name for name in names if name in model.input), None)


def _checked(signals: Sequence[Signal] | None) -> list[Signal]:
    given = [] if signals in (None, "none") else list(signals or ())
    if not all(isinstance(each, Signal) for each in given):
        raise ValueError(f"`signals` must be a list of `Signal` layers. Received: {signals!r:.80}")
    if len({signal.name for signal in given}) < len(given):
        raise ValueError(f"Each signal needs a `name` of its own. Received: {signals!r:.80}")
    return given


def _searches_alone(ranker: keras.Model) -> bool:
    """Return whether the ranker is a product of two towers, and holds its own schema."""
    if (head := dot_head_of(ranker)) is None or not item_encoders(ranker):
        return False
    request, items = (inputs_for(ranker.input, side).keys() for side in head.input)
    # `Wiring` may encode history and candidates in one call, so that each side depends on both.
    if any(layer.name == "items" and isinstance(layer.input, list) for layer in ranker.layers):
        return items == {"history", "candidates"}
    return items == {"candidates"} and "candidates" not in request


def mixer_of(model: keras.Model) -> Mixer | None:
    """Return the mixer that weighs the model's ranker against its retriever, or None."""
    mixer = model.mixer if isinstance(model, Recommender) else None
    return mixer if mixer and mixer.mixes else None
