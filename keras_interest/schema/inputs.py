"""Declares a model's inputs and a request's fields, each with the axis that it has values along.

Batching, padding, chunking, signatures, `tf.Example`s and the client all go by that axis.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from keras_interest.schema.features import Categorical, Feature, MultiValued, Numeric


class Axis(enum.StrEnum):
    """Says what an input has one value for: a request `(B,)`, event `(B, T)` or candidate `(B, C)`.

    A filter's list has a length of its own, and no model takes it.
    """

    REQUEST = "request"
    EVENT = "event"
    CANDIDATE = "candidate"
    FILTER = "filter"

    @property
    def shape(self) -> tuple[None, ...]:
        """The free dimensions, which come before those of a value."""
        return (None,) if self is Axis.REQUEST else (None, None)


class Field(NamedTuple):
    """The type of a request's raw field, such as ids as strings. A free dimension is None."""

    dtype: str
    shape: tuple[int | None, ...]
    axis: Axis

    @classmethod
    def along(cls, axis: Axis, dtype: str, value_shape: tuple[int, ...] = ()) -> "Field":
        """Return a field that has one value of this type for each entry of the axis."""
        return cls(dtype, axis.shape + value_shape, axis)

    @property
    def value_shape(self) -> tuple[int, ...]:
        """The shape of one value: that of a vector, or else `()`."""
        return tuple(size for size in self.shape if size is not None)

    @property
    def dimension(self) -> str:
        """The name that an export gives a list's length, from which a client learns its kind."""
        return str(self.axis)


class Outcomes(Field):
    """A field that holds one label, such as a click, for each event. Every history needs it."""

    DIMENSION = "outcome"

    @property
    def dimension(self) -> str:
        return self.DIMENSION


Fields = dict[str, Field]


@dataclass(frozen=True)
class Input:
    """One input of a model.

    Attributes:
        name: Its key among the model's inputs.
        axis: What it has one value for.
        feature: Encodes a value, and says what a missing one is.
        made_from: The request's fields that it is computed from. By default it is one itself.
    """

    name: str
    axis: Axis
    feature: Feature
    made_from: Mapping[str, Field] | None = None

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The shape of the encoded values, including the batch dimension."""
        return self.axis.shape + self.feature.shape

    @property
    def fields(self) -> Fields:
        """The fields that a request holds for this input."""
        if self.made_from:
            return dict(self.made_from)
        if isinstance(self.feature, Categorical | MultiValued):
            return {self.name: Field.along(self.axis, "string")}
        return {self.name: Field.along(self.axis, "float32", self.feature.shape)}


# The input of ids that sets each axis's length, and marks its padding.
IDS = {Axis.EVENT: "history", Axis.CANDIDATE: "candidates"}

AGE = Input(
    "history_age",
    Axis.EVENT,
    Numeric("age"),
    {"history_time": Field.along(Axis.EVENT, "int64"), "time": Field.along(Axis.REQUEST, "int64")},
)

# Fields that a signature reads itself, and hands to no model.
HISTORY_LENGTH = {"history_length": Field.along(Axis.REQUEST, "int64")}
K = {"k": Field.along(Axis.REQUEST, "int32")}
FILTERS = dict.fromkeys(["exclude", "among", "where"], Field.along(Axis.FILTER, "string"))
CAPS = {"at_most": Field.along(Axis.FILTER, "string")}
ITEMS = {"items": Field.along(Axis.REQUEST, "string")}
SERIALIZED = {"examples": Field.along(Axis.REQUEST, "string")}

# Values `(B or 1, C)` that a batch holds for the loss alone. No input's name has a hyphen.
EXPECTED_COUNTS, TEACHER_LOGITS = "expected-counts", "teacher-logits"
SLOTS = "shown-slots"
# For a ranker's hard negatives: each row's own column `(B, 1)` of the shared candidates, those that
# may be drawn `(B, C)`, and the quantiles `(B, N)` to draw them at.
OWN_COLUMNS, ALLOWED, QUANTILES = "own-columns", "allowed-columns", "drawn-quantiles"
# For a causal model: each sample's latest event `(B,)`, among histories that are laid end to end.
PLACES = "event-places"
# For signals: the history `(B, T)` before it is cut to `max_history`, without any negatives.
WHOLE_HISTORY = "whole-history"


def outcomes_input(label: Numeric) -> Input:
    """Return the input that holds one label of each event in the history."""
    name = event_input(label.name)
    return Input(name, Axis.EVENT, label, {name: Outcomes.along(Axis.EVENT, "float32")})


def event_input(name: str) -> str:
    """Return the name of the input that holds an event feature for the whole history."""
    return f"history_{name}"


def candidate_input(name: str) -> str:
    """Return the name of the input that holds a feature of each candidate."""
    return f"candidate_{name}"


def length_of(name: str) -> str:
    """Return the name of the field that gives a list's length before a server pads it."""
    return f"{name}_length"


def names_along(axis: Axis, declared: Mapping[str, Input] | Mapping[str, Field]) -> list[str]:
    """Return the names of the inputs, or of the fields, that have this axis."""
    return [name for name, each in declared.items() if each.axis is axis]
