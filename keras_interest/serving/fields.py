"""Defines the signature names, limits and input types that exports and clients agree on."""

from collections.abc import Collection, Sequence
from typing import Any

from keras_interest.runs.migrations.format_1_files import unnamed_axis
from keras_interest.schema.inputs import Axis, Field, Outcomes

SCORE, EXPLAIN, RECOMMEND, EXAMPLES = "serving_default", "explain", "recommend", "score_examples"
FILTERED, CAPPED = "recommend_filtered", "recommend_capped"
SIMILAR, SIMILAR_FILTERED = "similar", "similar_filtered"
# The signatures that return a list of items. In each group, each takes more filters than the last.
RECOMMENDING, RELATING = (RECOMMEND, FILTERED, CAPPED), (SIMILAR, SIMILAR_FILTERED)
LISTING = (*RECOMMENDING, *RELATING)
# The outputs by which `explain` says why a model with signals gives each candidate its score.
REASONS = ("reasons", "reason_items")
SIMILAR_PREFIX = "similar_"

MAX_K, MAX_FILTER = 1_000, 100_000

# ONNX has no assertions, so a bad request is refused by a Reshape node that fails, and whose name
# is this prefix and the message. An index out of range wouldn't do, since CUDA returns 0 for one.
REFUSED = "Refused: "

TRITON_TYPES = {"string": "BYTES", "float32": "FP32", "int32": "INT32", "int64": "INT64"}
# The parameter of a Triton model's config that names each input's axis, as JSON.
TRITON_AXES = "input_axes"

# For each type, the value that stands for padding and for an input that a request leaves out.
MISSING: dict[str, Any] = {"string": "", "float32": float("nan"), "int64": 0, "int32": 0}


def refusal_name(message: str, key: object) -> str:
    """Name the ONNX node that refuses with this message. The key keeps two such nodes apart."""
    return f"{REFUSED}{message} #{key}"


def onnx_output(name: str, inputs: Collection[str]) -> str:
    """Return an output's name in an ONNX file, in which no input may have the same."""
    return SIMILAR_PREFIX + name if name in inputs else name


def served_field(name: str, dtype: str, dimensions: Sequence[tuple[int, str]]) -> Field:
    """Describe an input from a signature's metadata: the size and name of each dimension.

    The name of a list's second dimension says which axis it lies along, or that it holds outcomes.
    """
    shape = tuple(None if size < 0 else size for size, _ in dimensions)
    if shape[1:2] != (None,):
        return Field(dtype, shape, Axis.REQUEST)
    axis = dimensions[1][1].removesuffix(f"_{name}")
    if axis == Outcomes.DIMENSION:
        return Outcomes(dtype, shape, Axis.EVENT)
    return Field(dtype, shape, Axis(axis) if axis in list(Axis) else unnamed_axis(name))
