"""Re-encodes a timeline with another run's schema, so that two models get the same events."""

import numpy as np

from keras_interest.data.columns import extended
from keras_interest.data.timeline import POSITIONS, Timeline, in_histories
from keras_interest.errors import InputError
from keras_interest.schema.features import (
    UNKNOWN,
    Categorical,
    Feature,
    HashedVocabulary,
    MultiValued,
    Numeric,
    Vocabulary,
)
from keras_interest.schema.schema import Schema


def recoded(timeline: Timeline, source: Schema, target: Schema) -> Timeline:
    """Return the timeline of the `source` schema with the ids and values that `target` gives.

    Raises:
        InputError: When `target` has labels or features that the timeline can't give.
    """
    if [task.label for task in source.tasks] != [task.label for task in target.tasks]:
        raise InputError("they predict different labels")
    features = dict(timeline.features)
    for name, feature in target.feature_inputs.items():
        features[name] = _values(name, features, source.feature_inputs.get(name), feature)
    if POSITIONS in features:
        slots = np.maximum(np.searchsorted(target.positions, source.positions, "right") - 1, 0)
        features[POSITIONS] = np.r_[slots, len(target.positions)][features[POSITIONS]]
    users = target.users.encode(timeline.user_ids) if target.users else timeline.user_indices
    catalogue = extended(target.items, source.items.values)
    items = _indices(source.items, catalogue)[timeline.items]
    return timeline.changed(
        user_indices=users,
        features=features,
        history_rows=np.flatnonzero(in_histories(target, timeline.labels, features)),
    ).with_items(items, catalogue, target.items)


def _values(
    name: str, features: dict[str, np.ndarray], source: Feature | None, target: Feature
) -> np.ndarray:
    if source is None or source.kind != target.kind:
        raise InputError(f"only one of them has the {target.kind} feature {name}")
    values = features[name]
    if isinstance(source, Numeric) and isinstance(target, Numeric):
        return np.where(values == np.float32(source.missing), np.float32(target.missing), values)
    if isinstance(source, Categorical | MultiValued) and isinstance(target, type(source)):
        hashed = any(isinstance(f.vocabulary, HashedVocabulary) for f in (source, target))
        if hashed and source.vocabulary != target.vocabulary:
            raise InputError(f"they hash the feature {name} differently")
        values = values if hashed else _indices(source.vocabulary, target.vocabulary)[values]
    if isinstance(target, MultiValued):
        values = np.pad(values, [(0, 0), (0, target.max_values)])[:, : target.max_values]
    if values.shape[1:] != target.shape:
        raise InputError(f"their vectors {name} differ in width")
    return values


def _indices(source: Vocabulary, target: Vocabulary) -> np.ndarray:
    """For each index of `source`, padding and unknown included, return that of `target`."""
    return np.r_[np.arange(UNKNOWN + 1, dtype=np.int32), target.encode(source.values)]
