"""Finds the best of many items for each of a few requests, in this process."""

import functools
from collections.abc import Callable, Mapping, Sequence
from weakref import WeakKeyDictionary

import keras
import numpy as np

from keras_interest.models import user_tower
from keras_interest.models.composed.ensemble import retriever_of, shortlist_of
from keras_interest.models.composed.mixing import mixing_of
from keras_interest.models.composed.tracing import predicted
from keras_interest.models.parts.inspecting import blank_in, dot_head_of
from keras_interest.models.transforms.copying import without_signals
from keras_interest.models.transforms.freezing import with_cached_items
from keras_interest.models.transforms.scores import Blend, ranked_by, ranked_scores
from keras_interest.recommending.filters import Filters
from keras_interest.recommending.scoring import score_items, score_slates
from keras_interest.recommending.sources import BLANK, SignalFunction, as_ranking, shortlisted
from keras_interest.recommending.two_stage import Ranking, top_k
from keras_interest.recommending.vectors import item_vectors
from keras_interest.schema.features import PADDING
from keras_interest.schema.schema import Schema

Inputs = Mapping[str, np.ndarray]

_SCORES_AT_ONCE, _MOST_ROWS, _RANKER_ROWS = 8_000_000, 512, 8

# So that a model which is searched after each epoch compiles its tower once.
_user_towers: WeakKeyDictionary[keras.Model, keras.Model] = WeakKeyDictionary()


def has_quick_search(model: keras.Model) -> bool:
    """Return whether one matrix product takes the model, or its retriever, through a catalogue."""
    return dot_head_of(retriever_of(model) or model) is not None


class Search:
    """Ranks these `items`: by the model's towers, by its retriever, or by scoring each of them.

    Any signals add their candidates to that first stage's best, and the model then reranks them.

    A retriever knows the main label alone. So with a `blend` of labels, as with `exact`, the ranker
    scores every item. With `bare`, any signals are left out.

    Attributes:
        rows: How many requests to give at a time.
        shortlist: How many items are reranked. With 0, the first stage is the model itself.
        retrieves: Whether the first stage is a retriever, and not the bare model.
    """

    def __init__(
        self,
        model: keras.Model,
        schema: Schema,
        items: np.ndarray,
        blend: Blend | None = None,
        exact: bool = False,
        bare: bool = False,
    ) -> None:
        self.model = model = with_cached_items(without_signals(model) if bare else model)
        self.schema, self.items, self._blend = schema, items, blend
        retriever = None if exact or blend else retriever_of(model)
        self._first = retriever or model
        self.mixing, self.retrieves = mixing_of(model), retriever is not None
        self.shortlist = shortlist_of(model) if retriever or self.mixing else 0
        self._blank = np.flatnonzero(blank_in(model, schema)[items] if self.mixing else ())
        self._vectors, most = None, _RANKER_ROWS
        if dot_head_of(self._first):
            self._vectors, most = item_vectors(self._first, items), _MOST_ROWS
            if self._first not in _user_towers:
                _user_towers[self._first] = user_tower(self._first)
        self.rows = int(np.clip(_SCORES_AT_ONCE // max(len(items), 1), 1, most))

    def best(
        self, inputs: Inputs, seen: Sequence[np.ndarray], k: int, filters: Filters
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each row's best `k` items and their scores, less any excluded `seen` ones."""
        if not len(self.items):
            return [(self.items, np.zeros(0))] * len(seen)
        logits = self.logits(inputs)
        for row, items in enumerate(seen if self.schema.exclude_seen else ()):
            columns = columns_of(self.items, items)
            logits[row, columns[columns >= 0]] = -np.inf
        ranked = functools.partial(self._ranked, inputs, logits)
        best = filters.ranking(ranked, len(seen), min(k, len(self.items)), self.shortlist)
        scores = ranked_scores(self.schema.tasks, best.logits, self._blend)
        return as_lists(Ranking(keras.ops.convert_to_numpy(scores), best.items))

    def _ranked(
        self, inputs: Inputs, logits: np.ndarray, barred: np.ndarray | None, k: int
    ) -> Ranking:
        logits, features = without(barred, logits, self.items), {}
        first = highest(logits, self.items, max(k, self.shortlist))
        if self.mixing:
            allowed = np.zeros((len(logits), self.mixing.signals[0].num_items), bool)
            allowed[:, self.items] = logits > -np.inf
            history = keras.ops.convert_to_numpy(self.mixing.history_in(inputs))
            found = self._sources.run(history=history, retrieved=first.items, allowed=allowed)
            first, features = as_ranking(found["items"]), found["features"]

        def rerank(found: Ranking) -> np.ndarray:
            scored = score_slates(self.model, self.schema, inputs, found.items)
            logits = self.mixing.mixed(scored, features) if self.mixing else scored[0]
            return ranked_by(self.schema.tasks, logits, self._blend)

        return reranked(first, rerank, k, self.shortlist)

    def logits(self, inputs: Inputs) -> np.ndarray:
        """Return the first stage's logits `(B, N)` for every item."""
        if self._vectors is None:
            logits = score_items(self.model, self.schema, inputs, self.items, self._blend)
        else:
            tower = _user_towers[self._first]
            users = predicted(tower, {name: inputs[name] for name in tower.input})
            logits = np.asarray(users, np.float32) @ self._vectors.T
        logits[:, self._blank] = BLANK
        return logits

    @functools.cached_property
    def _sources(self) -> SignalFunction:
        assert self.mixing is not None
        signals = self.mixing.signals
        return SignalFunction(functools.partial(shortlisted, signals), signals)


def reranked(
    first: Ranking, rerank: Callable[[Ranking], np.ndarray] | None, k: int, shortlist: int
) -> Ranking:
    """Run `top_k` on NumPy arrays. With a `shortlist` of 0, nothing is reranked."""

    def on_host(ranking: Ranking) -> Ranking:
        return Ranking(*map(keras.ops.convert_to_numpy, ranking))

    second = (lambda found: rerank(on_host(found))) if rerank and shortlist else None
    return on_host(top_k(lambda _: first, second, np.full(len(first.items), k, "int32"), shortlist))


def highest(logits: np.ndarray, items: np.ndarray, k: int) -> Ranking:
    """Return each row's `k` best of the `items`. Of equal ones the first leads, as in exports.

    Padding takes the place of an item whose logit is −∞.
    """
    k = min(k, len(items))

    def of_row(row: np.ndarray) -> np.ndarray:
        contenders = np.flatnonzero(~(row < np.partition(row, -k)[-k]))
        return contenders[np.argsort(-row[contenders], kind="stable")[:k]]

    columns = np.array(list(map(of_row, logits)))
    logits = np.take_along_axis(logits, columns, axis=1)
    return Ranking(logits, np.where(logits == -np.inf, np.int32(PADDING), items[columns]))


def without(barred: np.ndarray | None, logits: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Return the logits `(B, N)` of these `items`, with −∞ where a row's item index is `barred`."""
    return logits if barred is None else np.where(barred[:, items], np.float32(-np.inf), logits)


def as_lists(ranking: Ranking) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each row's items and their scores, without padding."""
    rows = zip(ranking.items, ranking.logits, strict=True)
    return [(items[items != PADDING], own[items != PADDING]) for items, own in rows]


def columns_of(pool: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Return each item's place in the sorted `pool`, or −1 if it isn't there."""
    columns = np.minimum(np.searchsorted(pool, items), len(pool) - 1)
    return np.where(pool[columns] == items, columns, -1)
