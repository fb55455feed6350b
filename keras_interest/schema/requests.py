"""Turns a request of raw ids into a model's inputs, in NumPy.

An exported model does the same inside its graph, and is checked against this version.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from keras_interest.errors import InputError
from keras_interest.schema.features import PADDING, UNKNOWN, all_missing
from keras_interest.schema.inputs import (
    AGE,
    IDS,
    SERIALIZED,
    WHOLE_HISTORY,
    Axis,
    Input,
    event_input,
    names_along,
)
from keras_interest.schema.normalisation import unix_seconds
from keras_interest.schema.schema import Schema, taken_names


def encode_request(schema: Schema, request: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    """Encode a request that has the names and shapes of the `serving_default` signature.

    The history is cut to its latest real events. If that drops any, the result also has the
    `whole-history`, which a `Recommender`'s signals read. Only `history` is required: features
    that the request lacks count as missing, and a user that it lacks as unknown. Times may be in
    seconds or finer.

    Raises:
        InputError: For a name that the schema lacks, such as a misspelt feature; for values of
            the wrong shape; and for candidates without a value of each of their own features.

    Examples:
        >>> from keras_interest import Vocabulary
        >>> schema = Schema(items=Vocabulary("abc"), max_history=2)
        >>> encode_request(schema, {"history": [["a", "b", "", "c"]]})["history"].tolist()
        [[3, 4]]
    """
    for name in sorted(request.keys() - known_fields(schema)):
        raise InputError(
            f"There is no feature {name!r}. The schema has: "
            f"{', '.join(schema.feature_inputs) or 'none'}."
        )
    if "history_time" in request and "time" not in request:
        raise InputError("The request has history_time, so it needs its own time too.")
    declared = schema.inputs
    inputs = {n: each.feature.encode(request[n]) for n, each in declared.items() if n in request}
    for name in schema.candidate_inputs if "candidates" in inputs else ():
        if name not in inputs or inputs[name].shape[:2] != inputs["candidates"].shape:
            raise InputError(f"The request needs {name!r}, with a value for each candidate.")
    _check_shapes(inputs, declared)
    rows, events = inputs["history"].shape
    if "history_length" in request:
        given = np.arange(events) < np.asarray(request["history_length"])[:, None]
        inputs["history"] = np.where(given, inputs["history"], PADDING)
    if "history_time" in request:
        now, then = (unix_seconds(request[name]) for name in ("time", "history_time"))
        inputs[AGE.name] = np.maximum(now[:, None] - then, 0)

    cut = _latest_events(schema, inputs)
    if np.count_nonzero(whole := inputs["history"]) > np.count_nonzero(cut["history"]):
        for label in schema.history_labels[:1]:
            whole = whole * (inputs.get(event_input(label.name), np.zeros(())) == 1)
        inputs[WHOLE_HISTORY] = whole
    inputs |= cut
    sizes = {axis: inputs[ids].shape for axis, ids in IDS.items() if ids in inputs}
    sizes[Axis.REQUEST] = (rows,)
    for name, each in declared.items():
        if name not in inputs and each.axis in sizes and each is not AGE:
            inputs[name] = all_missing(each.feature, *sizes[each.axis])
    if "user" in inputs:
        inputs["user"] = np.maximum(inputs["user"], UNKNOWN)
    return inputs


def _latest_events(schema: Schema, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the history's inputs, cut to each row's latest real events and padded on the right."""
    kept = [np.flatnonzero(row != PADDING)[-schema.max_history :] for row in inputs["history"]]
    declared, cut = schema.inputs, {}
    for name in inputs.keys() & names_along(Axis.EVENT, declared):
        cut[name] = all_missing(declared[name].feature, len(kept), max([1, *map(len, kept)]))
        for row, indices in enumerate(kept):
            cut[name][row, : len(indices)] = inputs[name][row, indices]
    return cut


def _check_shapes(inputs: Mapping[str, np.ndarray], declared: Mapping[str, Input]) -> None:
    for name, values in inputs.items():
        axis, value_shape = declared[name].axis, declared[name].feature.shape
        ids = inputs.get(IDS.get(axis, "history"), values)
        expected = (*inputs["history"].shape[:1], *ids.shape[1 : len(axis.shape)], *value_shape)
        if values.shape != expected or values.ndim != len(declared[name].shape):
            is_vector = declared[name].feature.kind == "vector"
            value = f"{value_shape[0]} numbers" if is_vector else "one value"
            each = "request" if axis is Axis.REQUEST else f"{axis} of each request"
            raise InputError(f"{name} takes {value} for each {each}.")


def known_fields(schema: Schema) -> set[str]:
    """Return the names that a request may hold, whether its model reads them or not."""
    return {*taken_names(), *schema.feature_inputs} - {AGE.name, *SERIALIZED}


def candidate_inputs(schema: Schema, items: np.ndarray) -> dict[str, np.ndarray]:
    """Return the inputs of candidates `(B, C)` whose own features are missing, as if sampled."""
    features = schema.candidate_inputs.items()
    return {"candidates": items} | {name: all_missing(f, *items.shape) for name, f in features}
