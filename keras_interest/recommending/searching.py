"""Finds the best of many items for each of a few requests."""

from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

import keras
import numpy as np

from keras_interest.models import user_tower
from keras_interest.models.transforms.freezing import with_cached_items
from keras_interest.models.transforms.graph import can_share_negatives
from keras_interest.models.transforms.scores import Blend, ranked_scores
from keras_interest.models.transforms.towers import shortlist_of
from keras_interest.recommending.scoring import score_items, score_slates
from keras_interest.recommending.vectors import item_vectors
from keras_interest.schema.features import PADDING
from keras_interest.schema.schema import Schema

_SCORES_AT_ONCE, _MOST_ROWS, _RANKER_ROWS = 8_000_000, 512, 8

# So that a model which is searched after each epoch compiles its tower once.
_user_towers: WeakKeyDictionary[keras.Model, keras.Model] = WeakKeyDictionary()


def has_quick_search(model: keras.Model) -> bool:
    """Whether one matrix product takes the model through a catalogue."""
    return can_share_negatives(model) or shortlist_of(model) is not None


class Search:
    """Ranks these `items`: by the model's towers, by its shortlist, or by scoring each of them.

    A shortlist knows the main label alone. So with a `blend` of labels, as with `exact`, a ranker
    scores every item.

    Attributes:
        rows: How many requests to give at a time.
        shortlist: How many of the items that have the best `logits` the model is to `rerank`. With
            0, those logits are its own.
    """

    def __init__(
        self,
        model: keras.Model,
        schema: Schema,
        items: np.ndarray,
        blend: Blend | None = None,
        exact: bool = False,
    ) -> None:
        self._model = model = with_cached_items(model)
        self._schema, self._items, self._blend = schema, items, blend
        first, self.shortlist = (None if exact or blend else shortlist_of(model)) or (model, 0)
        self._vectors, most = None, _RANKER_ROWS
        if can_share_negatives(first):
            self._vectors, most = item_vectors(first, items), _MOST_ROWS
            if model not in _user_towers:
                _user_towers[model] = user_tower(first)
        self.rows = int(np.clip(_SCORES_AT_ONCE // max(len(items), 1), 1, most))

    def best(
        self, inputs: Mapping[str, np.ndarray], seen: Sequence[np.ndarray], k: int
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each row's best `k` items and their scores, less its `seen` ones if the run says so."""
        if not len(self._items):
            return [(self._items, np.zeros(0))] * len(seen)
        logits = self.logits(inputs)
        for row, items in enumerate(seen if self._schema.exclude_seen else ()):
            columns = np.minimum(np.searchsorted(self._items, items), len(self._items) - 1)
            logits[row, columns[self._items[columns] == items]] = -np.inf
        columns, best = highest(logits, max(k, self.shortlist))
        if self.shortlist:
            reranked = self.rerank(inputs, columns, best)
            order, best = highest(np.where(best > -np.inf, reranked, best), k)
            columns = np.take_along_axis(columns, order, axis=1)
        scores = keras.ops.convert_to_numpy(ranked_scores(self._schema.tasks, best, self._blend))
        ranked = zip(self._items[columns], scores, best > -np.inf, strict=True)
        return [(items[kept], scores[kept]) for items, scores, kept in ranked]

    def logits(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """`(B, N)`: the first stage's, for every item."""
        if self._vectors is None:
            return score_items(self._model, self._schema, inputs, self._items, self._blend)
        tower = _user_towers[self._model]
        users = tower.predict_on_batch({name: inputs[name] for name in tower.input})
        return np.asarray(users, np.float32) @ self._vectors.T

    def rerank(
        self, inputs: Mapping[str, np.ndarray], columns: np.ndarray, first: np.ndarray
    ) -> np.ndarray:
        """The model's own logits for each row's `columns` of the items.

        Those whose `first` logit is −∞ are padding, since a score may depend on its slate.
        """
        slates = np.where(first > -np.inf, self._items[columns], PADDING)
        return score_slates(self._model, self._schema, inputs, slates)


def highest(values: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `k` best columns and their values. Of equals the first leads, as in exports."""
    k = min(k, values.shape[1])

    def of_row(row: np.ndarray) -> np.ndarray:
        contenders = np.flatnonzero(~(row < np.partition(row, -k)[-k]))
        return contenders[np.argsort(-row[contenders], kind="stable")[:k]]

    columns = np.array(list(map(of_row, values)))
    return columns, np.take_along_axis(values, columns, axis=1)
