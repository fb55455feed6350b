"""Defines the signature names, limits and input types that exports and clients agree on."""

from collections.abc import Sequence
from typing import Any

from keras_interest.runs.migrations.format_1_files import unnamed_axis
from keras_interest.schema.inputs import Axis, Field, Outcomes

SCORE, EXPLAIN, RECOMMEND, EXAMPLES = "serving_default", "explain", "recommend", "score_examples"
FILTERED = "recommend_filtered"
# The outputs by which `explain` says why a model with signals gives each candidate its score.
REASONS = ("reasons", "reason_items")

MAX_K, MAX_FILTER = 1_000, 100_000

# ONNX has no assertions, so a bad request is refused by a Reshape node that fails, and whose name
# is this prefix and the message. An index out of range wouldn't do, since CUDA returns 0 for one.
REFUSED = "Refused: "

# For each type, the value that stands for padding and for an input that a request leaves out.
MISSING: dict[str, Any] = {"string": "", "float32": float("nan"), "int64": 0, "int32": 0}


def served_field(name: str, dtype: str, dimensions: Sequence[tuple[int, str]]) -> Field:
    """Describe an input from a signature's metadata: the size and name of each dimension.

    The name of a list's second dimension says which axis it lies along, or that it holds outcomes.
    """
    shape = tuple(None if size < 0 else size for size, _ in dimensions)
    if shape[1:2] != (None,):
        return Field(dtype, shape, Axis.REQUEST)
    axis = dimensions[1][1]
    if axis == Outcomes.DIMENSION:
        return Outcomes(dtype, shape, Axis.EVENT)
    return Field(dtype, shape, Axis(axis) if axis in list(Axis) else unnamed_axis(name))
