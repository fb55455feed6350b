"""The signatures of a model's export, and the limits on a request."""

from typing import NamedTuple

import keras

from keras_interest.errors import InputError
from keras_interest.layers import BilinearCross
from keras_interest.models import schema_of
from keras_interest.models.composed.mixing import mixing_of
from keras_interest.models.parts.inspecting import layers_of
from keras_interest.models.transforms.attention import scoring_attention
from keras_interest.models.transforms.towers import Tower, item_tower
from keras_interest.schema.inputs import (
    CAPS,
    FILTERS,
    HISTORY_LENGTH,
    IDS,
    ITEMS,
    SERIALIZED,
    Axis,
    Field,
    Fields,
    K,
    length_of,
)
from keras_interest.schema.tasks import output_names
from keras_interest.serving.fields import (
    CAPPED,
    EXAMPLES,
    EXPLAIN,
    FILTERED,
    MAX_FILTER,
    MAX_K,
    REASONS,
    RECOMMEND,
    SCORE,
    SIMILAR,
    SIMILAR_FILTERED,
)
from keras_interest.settings.types import MAX_CANDIDATES

LIMITS = {
    "rows": 1_024,
    "candidates": MAX_CANDIDATES,
    "scores": 1_000_000,
    "attention_weights": 50_000_000,
    "recommend_rows": 64,
    "k": MAX_K,
    "filter_entries": MAX_FILTER,
}
# An ONNX file takes a request in one pass, so its memory grows with its pairs of a candidate and an
# event, and with its rows times the catalogue's items.
ONNX_LIMITS = {name: most for name, most in LIMITS.items() if name != "attention_weights"}
ONNX_LIMITS |= {"pairs": 5_000_000, "rows_by_items": 4_000_000}

_SCORES = {"scores": Field.along(Axis.CANDIDATE, "float32")}
_ATTENTION = {"attention": Field("float32", (None, None, None), Axis.CANDIDATE)}
_REASONS = dict.fromkeys(REASONS, Field.along(Axis.CANDIDATE, "string"))
_RANKED = {"items": Field.along(Axis.CANDIDATE, "string")} | _SCORES


class Signature(NamedTuple):
    """What a request holds, and what its reply does."""

    inputs: Fields
    outputs: Fields


def signatures_of(
    model: keras.Model, batching: bool, blended: bool = False
) -> dict[str, Signature]:
    """Return each signature that the model's export has, by name."""
    length = HISTORY_LENGTH if batching else {}
    request = request_fields(model) | length
    scores = dict.fromkeys(output_names(schema_of(model).tasks, blended), _SCORES["scores"])
    signatures = {SCORE: Signature(request, scores)}
    if scoring_attention(model):
        reasons = _REASONS if mixing_of(model) else {}
        signatures[EXPLAIN] = Signature(request, scores | _ATTENTION | reasons)
    return signatures | {
        RECOMMEND: Signature(_without_candidates(request) | K, _RANKED),
        EXAMPLES: Signature(SERIALIZED | length, scores),
        SIMILAR: Signature(ITEMS | K, _RANKED),
    }


def with_retriever(
    signatures: dict[str, Signature], retriever: keras.Model
) -> dict[str, Signature]:
    """Let `recommend` take the inputs of another run's retriever too."""
    inputs, outputs = signatures[RECOMMEND]
    added = _without_candidates(request_fields(retriever))
    for name in added.keys() & inputs.keys():
        if added[name] != inputs[name]:
            raise InputError(
                f"The ranker and the retriever take {name!r} as different kinds of value. Train "
                "them with the same feature_kinds."
            )
    return signatures | {RECOMMEND: Signature(inputs | added, outputs)}


def with_filters(
    signatures: dict[str, Signature], has_columns: bool, in_place: bool
) -> dict[str, Signature]:
    """Add the forms of `recommend` and `similar` that take filters, and caps if items have columns.

    With `in_place`, the form that takes the most replaces the plain one. A form is left out if a
    feature has the name of one of its filters.
    """
    is_batched, signatures = (
        HISTORY_LENGTH.keys() <= signatures[SCORE].inputs.keys(),
        {**signatures},
    )
    forms = [(RECOMMEND, FILTERED, FILTERS), *[(RECOMMEND, CAPPED, FILTERS | CAPS)] * has_columns]
    forms += [(SIMILAR, SIMILAR_FILTERED, FILTERS | CAPS if has_columns else FILTERS)]
    for plain, name, added, (inputs, outputs) in [(*form, signatures[form[0]]) for form in forms]:
        if is_batched:
            added = added | {length_of(each): Field.along(Axis.REQUEST, "int64") for each in added}
        if not added.keys() & inputs.keys():
            signatures[plain if in_place else name] = Signature(inputs | added, outputs)
    return signatures


def tower_signature(model: keras.Model, tower: Tower, batching: bool) -> dict[str, Signature]:
    """Return the one signature of a tower that is exported alone."""
    inputs = _without_candidates(signatures_of(model, batching)[SCORE].inputs)
    vectors = {"vectors": Field.along(Axis.REQUEST, "float32", item_tower(model).output.shape[1:])}
    return {SCORE: Signature(inputs if tower == "user" else ITEMS, vectors)}


def _without_candidates(fields: Fields) -> Fields:
    return {name: field for name, field in fields.items() if field.axis is not Axis.CANDIDATE}


def depends_on_the_slate(model: keras.Model) -> bool:
    """Return whether a score depends on the other candidates, so that none may be split off."""
    return any(cross.partners == "candidates" for cross in layers_of(model, BilinearCross))


def request_fields(model: keras.Model) -> Fields:
    """Return the raw values that the model's inputs are made from."""
    offered = schema_of(model).inputs
    names = set(model.input) if isinstance(model.input, dict) else set()
    if not set(IDS.values()) <= names <= offered.keys():
        raise ValueError(
            "To be exported, a model's inputs must be a dict with `history` and `candidates`, and "
            f"no names but its schema's: {sorted(offered)}. Received: {model.input}"
        )
    return {name: field for key in model.input for name, field in offered[key].fields.items()}
