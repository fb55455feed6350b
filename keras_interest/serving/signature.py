"""The fields of a request to an exported model."""

import keras

from keras_interest.features import Categorical, MultiValued
from keras_interest.models import schema_of

Field = tuple[str, tuple[int | None, ...]]


def request_fields(model: keras.Model) -> dict[str, Field]:
    """The dtype and shape of each input of `serving_default`: only what the model uses."""
    schema = schema_of(model)
    row, grid = (None,), (None, None)
    offered: dict[str, dict[str, Field]] = {
        "history": {"history": ("string", grid)},
        "candidates": {"candidates": ("string", grid)},
        "history_age": {"history_time": ("int64", grid), "time": ("int64", row)},
    }
    if schema.users is not None:
        offered["user"] = {"user": ("string", row)}
    for name, feature in schema.feature_inputs.items():
        axes = grid if name in schema.event_inputs else row
        is_text = isinstance(feature, Categorical | MultiValued)
        offered[name] = {name: ("string", axes) if is_text else ("float32", axes + feature.shape)}

    names = set(model.input) if isinstance(model.input, dict) else set()
    if not {"history", "candidates"} <= names <= offered.keys():
        raise ValueError(
            "To be exported, a model's inputs must be a dict with `history` and `candidates`, and "
            f"no names but its schema's: {sorted(offered)}. Received: {model.input}"
        )
    return {name: field for key in model.input for name, field in offered[key].items()}
