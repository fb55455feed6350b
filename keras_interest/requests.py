"""Turns a request of raw ids into a model's inputs, in NumPy.

An exported model does the same inside its graph, and is checked against this version.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from keras_interest.features import PADDING, UNKNOWN, all_missing
from keras_interest.schema import Schema, event_input


def encode_request(schema: Schema, request: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    """Encode a request that has the names and shapes of the `serving_default` signature.

    The history is cut to its latest real events. Only `history` is required: features that the
    request lacks count as missing, and a user that it lacks as unknown.

    Examples:
        >>> from keras_interest import Vocabulary
        >>> schema = Schema(items=Vocabulary("abc"), max_history=2)
        >>> encode_request(schema, {"history": [["a", "b", "", "c"]]})["history"].tolist()
        [[3, 4]]
    """
    history = schema.items.encode(request["history"])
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
        now, then = (np.asarray(request[name], np.int64) for name in ("time", "history_time"))
        ages = np.maximum(now[:, None] - then, 0)
        inputs["history_age"] = cut(ages, np.zeros((rows, width), np.float32))
    if schema.users is not None:
        users = schema.users.encode(request.get("user", [""] * rows))
        inputs["user"] = np.maximum(users, UNKNOWN)
    for feature in (*schema.user_features, *schema.context_features):
        name = feature.name
        given = name in request
        inputs[name] = feature.encode(request[name]) if given else all_missing(feature, rows)
    for feature in schema.event_features:
        name = event_input(feature.name)
        inputs[name] = all_missing(feature, rows, width)
        if name in request:
            cut(feature.encode(request[name]), inputs[name])
    return inputs
