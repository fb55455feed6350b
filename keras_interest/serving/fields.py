"""The names and the types that an export and its clients agree on."""

from collections.abc import Sequence
from typing import Any

from keras_interest.runs.migrations.format_1_files import unnamed_axis
from keras_interest.schema.inputs import Axis, Field, Outcomes

SCORE, EXPLAIN, RECOMMEND, EXAMPLES = "serving_default", "explain", "recommend", "score_examples"
FILTERED = "recommend_filtered"

MAX_K, MAX_FILTER = 1_000, 100_000

# ONNX has no assertion. A node whose name is this and a message fails in its place. It reshapes
# one value to more, which every provider refuses. An index out of range would give 0 on CUDA.
REFUSED = "Refused: "

# What stands for padding, and for a value that a request leaves out.
MISSING: dict[str, Any] = {"string": "", "float32": float("nan"), "int64": 0, "int32": 0}


def served_field(name: str, dtype: str, dimensions: Sequence[tuple[int, str]]) -> Field:
    """An input as a signature's metadata has it: with each dimension's size and name.

    Export names the second dimension of a list for its axis, or as one of `Outcomes`.
    """
    shape = tuple(None if size < 0 else size for size, _ in dimensions)
    if shape[1:2] != (None,):
        return Field(dtype, shape, Axis.REQUEST)
    axis = dimensions[1][1]
    if axis == Outcomes.DIMENSION:
        return Outcomes(dtype, shape, Axis.EVENT)
    return Field(dtype, shape, Axis(axis) if axis in list(Axis) else unnamed_axis(name))
