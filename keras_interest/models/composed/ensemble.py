"""An ensemble, which averages trained models."""

import json
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np

from keras_interest.errors import InputError
from keras_interest.layers._common import Tensor, serializable
from keras_interest.models.composed.mixing import Member, Mixing, MixingModel, mixing_of
from keras_interest.models.composed.ranker import Ranker
from keras_interest.models.composed.recommender import SHORTLIST, Recommender, outcome_of
from keras_interest.models.parts.inspecting import schema_of
from keras_interest.schema.schema import Schema
from keras_interest.signals import Signal


def Ensemble(members: Sequence[keras.Model]) -> keras.Model:
    """Return one model whose logits are the mean of its members'. It shares their weights.

    Its inputs are all that any member takes. Its attention is the mean over those that have any.
    Its retriever is that of the first member which has one, and it has all of their signals.

    Args:
        members: Two or more models that were built on one schema.

    Raises:
        InputError: When their schemas differ.
    """
    if len(members) < 2:
        raise InputError(f"An ensemble needs two or more members, not {len(members)}.")
    _check_one_schema([schema_of(member) for member in members])
    return MeanOfMembers(members)


@serializable
class MeanOfMembers(MixingModel):
    """The model that `Ensemble` returns. It has the attributes `members` and `retriever`."""

    def __init__(self, members: Sequence[keras.Model]) -> None:
        inputs = {
            name: keras.Input(batch_shape=tensor.shape, dtype=tensor.dtype, name=name)
            for member in members
            for name, tensor in member.input.items()
        }
        bare, logits, parts = list[Tensor](), list[Tensor](), []
        for number, member in enumerate(members, 1):
            mixing = mixing_of(member)
            outputs = mixing.networks.output if mixing else member.output
            # Two members may have one name. The hyphen keeps this one apart from any input's.
            view = keras.Model(member.input, outputs, name=f"member-{number}")
            own = keras.tree.flatten(view({name: inputs[name] for name in member.input}))
            place = slice(1 + len(logits), 1 + len(logits) + len(own))
            parts.append(
                mixing.members[0]._replace(logits=place) if mixing else Member(None, place, ())
            )
            bare, logits = [*bare, own[0]], logits + own
        mean = keras.layers.Average(dtype="float32", name="mean-logits")(bare)
        super().__init__(inputs, mean, name="ensemble")
        self.members = list(members)
        if signals := _signals_of(members):
            self.mixing = Mixing(Ranker(inputs, [mean, *logits]), signals, parts, outcome_of(self))
        first = next(filter(retriever_of, members), None)
        self.retriever = first and first.retriever
        self.shortlist: int = first.shortlist if first else 0

    def get_config(self) -> dict[str, Any]:
        return keras.saving.serialize_keras_object({"members": list(self.members)})

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config))


def retriever_of(model: keras.Model) -> keras.Model | None:
    """Return the retriever that picks this model's candidates, or None if it has none."""
    return model.retriever if isinstance(model, Recommender | MeanOfMembers) else None


def shortlist_of(model: keras.Model) -> int:
    """Return how many items the model reranks, or 0 if it has neither a retriever nor signals."""
    return model.shortlist if retriever_of(model) else SHORTLIST * bool(mixing_of(model))


def signals_in(model: keras.Model) -> list[list[Signal]]:
    """Return the signals of each `Recommender` that the model is, or has as a member."""
    members = model.members if isinstance(model, MeanOfMembers) else [model]
    return [list(mixing.signals) for mixing in map(mixing_of, members) if mixing]


def _signals_of(members: Sequence[keras.Model]) -> list[Signal]:
    """Return each of the members' signals once. They count the same events, so any one will do."""
    signals: dict[str, Signal] = {}
    for mixing in filter(None, map(mixing_of, members)):
        if len(mixing.members) > 1:
            raise InputError("An ensemble with signals can't be a member. Give its own members.")
        for signal in mixing.signals:
            both = signals.setdefault(signal.name, signal), signal
            ours, theirs = (each.get_config() | {"dtype": None} for each in both)
            if ours != theirs:
                raise InputError(
                    f"The members' signals {signal.name!r} differ. Train them on the same files, "
                    "with the same setting refresh_every."
                )
    return list(signals.values())


def _check_one_schema(schemas: Sequence[Schema]) -> None:
    # A model that doesn't embed user ids leaves them out of its schema.
    first = next((schema for schema in schemas if schema.users is not None), schemas[0])
    expected = _described(first)
    for number, schema in enumerate(schemas, 1):
        fields = _described(schema)
        differing = [name for name in fields if fields[name] != expected.get(name)] or [
            f"the item feature {name}"
            for name, values in first.item_table.items()
            if not np.array_equal(values, schema.item_table[name])
        ]
        if differing:
            raise InputError(
                f"The members must share a schema, but number {number} differs from number "
                f"{schemas.index(first) + 1} in {', '.join(differing)}. Train them on the same "
                "files, with the same settings for reading and splitting."
            )


def _described(schema: Schema) -> dict[str, Any]:
    """Describe tasks by what their logits mean, since not every saved schema names its labels."""
    tasks = [(task.link, task.given, task.negatives_kept) for task in schema.tasks]
    return json.loads(schema.get_config()["json"]) | {"tasks": tasks}
