"""A request that exercises every input of a model, to check an export with."""

import keras
import numpy as np

from keras_interest.models import schema_of
from keras_interest.recommending.scoring import inputs_taken
from keras_interest.schema.features import Categorical, Feature, MultiValued, Numeric, Text
from keras_interest.schema.inputs import IDS, Axis, event_input
from keras_interest.schema.normalisation import SEPARATOR
from keras_interest.schema.requests import encode_request, known_fields
from keras_interest.schema.schema import Schema
from keras_interest.serving.signature import request_fields

_ROWS, _CANDIDATES = 4, 6
_NOW = 1_800_000_000
# These go into lists too, so they hold nothing that could separate values.
_UNKNOWN = "anIdThatNoLogHas"
# For a vocabulary that lists none, as a hashed one doesn't.
_UNLISTED = ("", "7", "1234", "café", "aLongerValue")


def probe_request(model: keras.Model, events: int | None = None) -> dict[str, np.ndarray]:
    """Return a raw request that exercises the model, and is the same each time.

    Its histories are too long, full of gaps, of one event, and empty; some ids are unknown, and
    some numbers missing.
    """
    fields = request_fields(model)
    schema, random = schema_of(model), np.random.default_rng(0)
    grid = (_ROWS, events or schema.max_history + 3)
    shapes = {Axis.REQUEST: (_ROWS,), Axis.EVENT: grid, Axis.CANDIDATE: (_ROWS, _CANDIDATES)}
    request = {
        "history": _draw(schema.items.values, grid, random),
        "candidates": _draw(schema.items.values, shapes[Axis.CANDIDATE], random),
        "history_time": _NOW - np.sort(random.integers(10**6, size=grid))[:, ::-1],
        "time": np.full(_ROWS, _NOW),
        "user": _draw(schema.users.values if schema.users else ("",), (_ROWS,), random),
    }
    request["history"][1, ::2] = request["history"][2, 1:] = request["history"][3] = ""
    for name, feature in schema.feature_inputs.items():
        request[name] = _values(feature, shapes[schema.inputs[name].axis], random)
    for name in (event_input(label.name) for label in schema.history_labels):
        request[name] = np.clip(request[name].round(), 0, 1)
    return {name: request[name] for name in fields}


def anonymous(probe: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Replace the request's users and categories with missing or unknown ones."""
    return probe | {
        name: np.resize(np.array(["", _UNKNOWN], object), values.shape)
        for name, values in probe.items()
        if values.dtype == object and name not in (*IDS.values(), "items")
    }


def encoded(schema: Schema, probe: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Encode the probe for a model of this schema, leaving out any retriever's features."""
    own = probe.keys() & known_fields(schema)
    return encode_request(schema, {name: probe[name] for name in own})


def keras_logits(model: keras.Model, schema: Schema, probe: dict[str, np.ndarray]) -> np.ndarray:
    """Return the logits that Keras gives the probe request."""
    inputs = encoded(schema, probe)
    logits = keras.ops.cast(model(inputs_taken(model, inputs), training=False), "float32")
    shape = (_ROWS, _CANDIDATES, len(schema.tasks))[: 2 + (len(schema.tasks) > 1)]
    if tuple(logits.shape) != shape:
        raise ValueError(
            "To be exported, a model must return one logit for each candidate and task, here "
            f"{shape}. Received: shape={tuple(logits.shape)}"
        )
    return keras.ops.convert_to_numpy(logits)


def _draw(
    known: tuple[str, ...], shape: tuple[int, ...], random: np.random.Generator
) -> np.ndarray:
    values = random.choice(np.array(known or _UNLISTED, dtype=object), shape)
    values.flat[1] = _UNKNOWN
    return values


def _values(feature: Feature, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    if isinstance(feature, Categorical):
        return _draw(feature.vocabulary.values, shape, random)
    if isinstance(feature, MultiValued):
        first, second = (_draw(feature.vocabulary.values, shape, random) for _ in range(2))
        return first + SEPARATOR + second
    assert not isinstance(feature, Text)
    mean = feature.mean if isinstance(feature, Numeric) else 0
    values = random.normal(mean, feature.scale, shape + feature.shape).astype(np.float32)
    values.flat[1] = np.nan
    return values
