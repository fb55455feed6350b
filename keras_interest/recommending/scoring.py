"""Scores many candidates in bounded memory."""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

import keras
import numpy as np

from keras_interest.data.splitting import SCORING_BUDGET
from keras_interest.models import Ranker
from keras_interest.models.composed.mixing import mixing_of
from keras_interest.models.composed.recommender import mixer_of
from keras_interest.models.composed.tracing import predicted
from keras_interest.models.parts.inspecting import dot_head_of
from keras_interest.models.transforms.copying import without_signals
from keras_interest.models.transforms.scores import Blend, outputs_of, ranked_by
from keras_interest.schema.features import UNKNOWN
from keras_interest.schema.inputs import WHOLE_HISTORY
from keras_interest.schema.requests import candidate_inputs
from keras_interest.schema.schema import Schema

# Kept, so that each compiles once.
_with_ranker: WeakKeyDictionary[keras.Model, keras.Model] = WeakKeyDictionary()


def score_items(
    model: keras.Model,
    schema: Schema,
    inputs: Mapping[str, np.ndarray],
    items: np.ndarray,
    blend: Blend | None = None,
) -> np.ndarray:
    """Return the bare model's logits `(B, N)`, or the labels' blend, of `items` for each row."""
    model, (rows, width) = without_signals(model), inputs["history"].shape
    # The head costs each candidate about as much memory as eight more events would.
    slates, cost = (1, 8) if dot_head_of(model) else (rows, width + 8)
    size = min(len(items), max(1, SCORING_BUDGET // (slates * cost)))
    # Chunks of one size, so that the model compiles once.
    chunks = np.pad(items, (0, -len(items) % size)).astype(np.int32).reshape(-1, size)
    batches = ({**inputs, **candidate_inputs(schema, np.tile(c, (slates, 1)))} for c in chunks)
    scores = [predicted(model, {n: batch[n] for n in model.input}) for batch in batches]
    logits = np.concatenate(scores, axis=1, dtype=np.float32)[:, : len(items)]
    return np.array(keras.ops.convert_to_numpy(ranked_by(schema.tasks, logits, blend)))


def score_slates(
    model: keras.Model, schema: Schema, inputs: Mapping[str, np.ndarray], items: np.ndarray
) -> list[np.ndarray]:
    """Score each row's own `items` `(B, C)`, with each output of `networks_of`."""
    items = np.where(items < schema.items.size, items, np.int32(UNKNOWN))
    model, given = networks_of(model), {**inputs, **candidate_inputs(schema, items)}
    most = max(1, SCORING_BUDGET // (items.shape[1] * (inputs["history"].shape[1] + 8)))
    # Few shapes, so that JAX compiles seldom. The last part is filled up with the first rows.
    size = 1 << (min(most, max(len(items) // 2, 1)).bit_length() - 1)
    parts = np.resize(np.arange(len(items)), (-(-len(items) // size), size))
    found = (predicted(model, {n: given[n][rows] for n in model.input}) for rows in parts)
    by_output = zip(*map(keras.tree.flatten, found), strict=True)
    return [np.concatenate(x, dtype=np.float32)[: len(items)] for x in by_output]


def inputs_taken(model: keras.Model, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return those of the inputs that the model reads, with the whole history for any signals."""
    names = [*model.input, *[WHOLE_HISTORY] * bool(mixing_of(model) and WHOLE_HISTORY in inputs)]
    return {name: inputs[name] for name in names}


def networks_of(model: keras.Model) -> keras.Model:
    """Return a model whose outputs are the bare model's logits and, if it mixes, its ranker's.

    With signals, the other logits that their mixer reads follow.
    """
    if mixing := mixing_of(model):
        return mixing.networks
    if mixer_of(model) is None:
        return model
    if model not in _with_ranker:
        _with_ranker[model] = Ranker(model.input, [model.output, model.ranker.output])
    return _with_ranker[model]


def served_outputs(
    schema: Schema, logits: np.ndarray, blend: Blend | None = None
) -> dict[str, np.ndarray]:
    """Return what an export gives for these logits."""
    outputs = outputs_of(schema.tasks, np.asarray(logits, np.float32), blend)
    return {name: keras.ops.convert_to_numpy(scores) for name, scores in outputs.items()}
