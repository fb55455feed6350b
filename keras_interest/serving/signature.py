"""The signatures of a model's export, and the limits on a request."""

from typing import NamedTuple

import keras

from keras_interest.errors import InputError
from keras_interest.layers import BilinearCross
from keras_interest.models import schema_of
from keras_interest.models.parts.attention import kept_attention
from keras_interest.models.transforms.graph import layers_of
from keras_interest.models.transforms.towers import Tower, require_towers
from keras_interest.schema.features import Categorical, MultiValued
from keras_interest.serving.fields import EXAMPLES, EXPLAIN, MAX_K, RECOMMEND, SCORE, Field, Fields
from keras_interest.settings.types import MAX_CANDIDATES

LIMITS = {
    "rows": 1_024,
    "candidates": MAX_CANDIDATES,
    "scores": 1_000_000,
    "attention_weights": 50_000_000,
    "recommend_rows": 64,
    "k": MAX_K,
}

_ROW, _GRID = (None,), (None, None)


class Signature(NamedTuple):
    """What a request holds, and what its reply does."""

    inputs: Fields
    outputs: Fields


def signatures_of(model: keras.Model, batching: bool) -> dict[str, Signature]:
    """Each signature that the model's export has, by name."""
    length = {"history_length": Field("int64", _ROW)} if batching else {}
    request, scores = request_fields(model) | length, {"scores": Field("float32", _GRID)}
    signatures = {SCORE: Signature(request, scores)}
    if kept_attention(model):
        attention = Field("float32", (*_GRID, None))
        signatures[EXPLAIN] = Signature(request, scores | {"attention": attention})
    asked = _without_candidates(request)
    return signatures | {
        RECOMMEND: Signature(
            asked | {"k": Field("int32", _ROW)}, {"items": Field("string", _GRID)} | scores
        ),
        EXAMPLES: Signature({"examples": Field("string", _ROW)} | length, scores),
    }


def with_retriever(
    signatures: dict[str, Signature], retriever: keras.Model
) -> dict[str, Signature]:
    """A ranker's signatures, where `recommend` takes the retriever's inputs too."""
    inputs, outputs = signatures[RECOMMEND]
    added = _without_candidates(request_fields(retriever))
    for name in added.keys() & inputs.keys():
        if added[name] != inputs[name]:
            raise InputError(
                f"The ranker and the retriever take {name!r} as different kinds of value. Train "
                "them with the same feature_kinds."
            )
    return signatures | {RECOMMEND: Signature(inputs | added, outputs)}


def tower_signature(model: keras.Model, tower: Tower, batching: bool) -> dict[str, Signature]:
    """The one signature of a tower that is exported alone."""
    inputs = _without_candidates(signatures_of(model, batching)[SCORE].inputs)
    _, (request, _) = require_towers(model)
    vectors = {"vectors": Field("float32", (None, request.shape[-1]))}
    return {
        SCORE: Signature(inputs if tower == "user" else {"items": Field("string", _ROW)}, vectors)
    }


def _without_candidates(fields: Fields) -> Fields:
    return {name: field for name, field in fields.items() if name != "candidates"}


def depends_on_the_slate(model: keras.Model) -> bool:
    """Whether a candidate's score depends on the others, so that none may be added or split off."""
    crosses = (layer for layer in layers_of(model) if isinstance(layer, BilinearCross))
    return any(cross.partners == "candidates" for cross in crosses)


def request_fields(model: keras.Model) -> Fields:
    """The raw values that the model's inputs are made from."""
    schema = schema_of(model)
    offered = {
        "history": {"history": Field("string", _GRID)},
        "candidates": {"candidates": Field("string", _GRID)},
        "history_age": {"history_time": Field("int64", _GRID), "time": Field("int64", _ROW)},
    }
    if schema.users is not None:
        offered["user"] = {"user": Field("string", _ROW)}
    for name, feature in schema.feature_inputs.items():
        axes = _GRID if name in schema.event_inputs else _ROW
        is_text = isinstance(feature, Categorical | MultiValued)
        field = Field("string", axes) if is_text else Field("float32", axes + feature.shape)
        offered[name] = {name: field}

    names = set(model.input) if isinstance(model.input, dict) else set()
    if not {"history", "candidates"} <= names <= offered.keys():
        raise ValueError(
            "To be exported, a model's inputs must be a dict with `history` and `candidates`, and "
            f"no names but its schema's: {sorted(offered)}. Received: {model.input}"
        )
    return {name: field for key in model.input for name, field in offered[key].items()}
