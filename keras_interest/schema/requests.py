"""Turns a request of raw ids into a model's inputs, in NumPy.

An exported model does the same inside its graph, and is checked against this version.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from keras_interest.errors import InputError
from keras_interest.schema import Schema, event_input
from keras_interest.schema.features import PADDING, UNKNOWN, all_missing
from keras_interest.schema.spelling import unix_seconds

# What any request may hold, whether its model reads it or not.
COMMON_INPUTS = ("history", "candidates", "history_time", "time", "user", "history_length", "k")


def encode_request(schema: Schema, request: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    """Encode a request that has the names and shapes of the `serving_default` signature.

    The history is cut to its latest real events. Only `history` is required: features that the
    request lacks count as missing, and a user that it lacks as unknown. Times may be in seconds
    or finer.

    Raises:
        InputError: For a name that the schema lacks, such as a misspelt feature.

    Examples:
        >>> from keras_interest import Vocabulary
        >>> schema = Schema(items=Vocabulary("abc"), max_history=2)
        >>> encode_request(schema, {"history": [["a", "b", "", "c"]]})["history"].tolist()
        [[3, 4]]
    """
    for name in sorted(request.keys() - {*COMMON_INPUTS, *schema.feature_inputs}):
        raise InputError(
            f"There is no feature {name!r}. The schema has: "
            f"{', '.join(schema.feature_inputs) or 'none'}."
        )
    if "history_time" in request and "time" not in request:
        raise InputError("The request has history_time, so it needs its own time too.")
    history = schema.items.encode(request["history"])
    if "history_length" in request:
        given = np.arange(history.shape[1]) < np.asarray(request["history_length"])[:, None]
        history = np.where(given, history, PADDING)
    rows = len(history)
    kept = [np.flatnonzero(row != PADDING)[-schema.max_history :] for row in history]
    width = max([1, *map(len, kept)])

    def cut(values: np.ndarray, padding: np.ndarray) -> np.ndarray:
        for row, places in enumerate(kept):
            padding[row, : len(places)] = values[row, places]
        return padding

    inputs = {"history": cut(history, np.zeros((rows, width), np.int32))}
    if "candidates" in request:
        inputs["candidates"] = schema.items.encode(request["candidates"])
    if "history_time" in request:
        now, then = (unix_seconds(request[name]) for name in ("time", "history_time"))
        ages = np.maximum(now[:, None] - then, 0)
        inputs["history_age"] = cut(ages, np.zeros((rows, width), np.float32))
    if schema.users is not None:
        users = schema.users.encode(request.get("user", [""] * rows))
        inputs["user"] = np.maximum(users, UNKNOWN)
    for feature in (*schema.user_features, *schema.context_features):
        name = feature.name
        sent = name in request
        inputs[name] = feature.encode(request[name]) if sent else all_missing(feature, rows)
    for feature in schema.event_features:
        name = event_input(feature.name)
        inputs[name] = all_missing(feature, rows, width)
        if name in request:
            cut(feature.encode(request[name]), inputs[name])
    return inputs
