"""The names and the types that an export and its clients agree on."""

from typing import Any, NamedTuple

SCORE, EXPLAIN, RECOMMEND, EXAMPLES = "serving_default", "explain", "recommend", "score_examples"

MAX_K = 1_000

# What stands for padding, and for a value that a request leaves out.
MISSING: dict[str, Any] = {"string": "", "float32": float("nan"), "int64": 0, "int32": 0}


class Field(NamedTuple):
    """An input or an output of a signature. A free axis is None."""

    dtype: str
    shape: tuple[int | None, ...]

    @property
    def is_list(self) -> bool:
        """Whether each row has any number of values, as a history does."""
        return self.shape[1:2] == (None,)

    @property
    def value_shape(self) -> tuple[int, ...]:
        """The shape of one value: that of a vector, or else `()`."""
        return tuple(size for size in self.shape if size is not None)


Fields = dict[str, Field]


def event_fields(fields: Fields) -> list[str]:
    """The names of the inputs that have a value for each event of the history."""
    return [name for name, field in fields.items() if field.is_list and name != "candidates"]
