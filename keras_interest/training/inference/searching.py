"""Finds the best of many items for each of a few requests."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np

from keras_interest.models import user_tower
from keras_interest.models.transforms.freezing import with_cached_text
from keras_interest.models.transforms.graph import can_share_negatives
from keras_interest.models.transforms.scores import Blend, ranked_scores
from keras_interest.schema.schema import Schema
from keras_interest.training.inference.scoring import score_items
from keras_interest.training.inference.vectors import item_vectors

_SCORES_AT_ONCE, _MOST_ROWS, _RANKER_ROWS = 8_000_000, 512, 8


class Search:
    """Ranks these `items`. A dot-product model's item vectors are computed once.

    Attributes:
        rows: How many requests to give at a time.
    """

    def __init__(
        self, model: keras.Model, schema: Schema, items: np.ndarray, blend: Blend | None = None
    ) -> None:
        self._blend = blend
        self._model, self._schema, self._items = with_cached_text(model), schema, items
        self._vectors, most = None, _RANKER_ROWS
        if can_share_negatives(model):
            self._vectors, most = item_vectors(self._model, items), _MOST_ROWS
            self._model = user_tower(self._model)
        self.rows = int(np.clip(_SCORES_AT_ONCE // max(len(items), 1), 1, most))

    def best(
        self, inputs: Mapping[str, np.ndarray], seen: Sequence[np.ndarray], k: int
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each row's best `k` items and their scores, less its `seen` ones if the run says so."""
        if not len(self._items):
            return [(self._items, np.zeros(0))] * len(seen)
        logits = self._logits(inputs)
        for row, items in enumerate(seen if self._schema.exclude_seen else ()):
            columns = np.minimum(np.searchsorted(self._items, items), len(self._items) - 1)
            logits[row, columns[self._items[columns] == items]] = -np.inf
        columns = np.array([_highest(row, min(k, len(row))) for row in logits])
        best = np.take_along_axis(logits, columns, axis=1)
        scores = keras.ops.convert_to_numpy(ranked_scores(self._schema.tasks, best, self._blend))
        ranked = zip(self._items[columns], scores, best > -np.inf, strict=True)
        return [(items[kept], scores[kept]) for items, scores, kept in ranked]

    def _logits(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        if self._vectors is None:
            return score_items(self._model, self._schema, inputs, self._items, self._blend)
        users = self._model.predict_on_batch({name: inputs[name] for name in self._model.input})
        return np.asarray(users, np.float32) @ self._vectors.T


def _highest(values: np.ndarray, k: int) -> np.ndarray:
    """The indices of the `k` highest. Of equal ones the first comes first, as in an export."""
    contenders = np.flatnonzero(values >= np.partition(values, -k)[-k])
    return contenders[np.argsort(-values[contenders], kind="stable")[:k]]
