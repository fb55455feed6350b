"""Ranks events against a whole catalogue, as `recommend` does."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np

from keras_interest.data.splitting import Split
from keras_interest.evaluation.baselines import popularity_scores
from keras_interest.evaluation.pairing import PairedRun
from keras_interest.evaluation.pool_scores import FixedOrder, PoolScores
from keras_interest.evaluation.protocols import sample
from keras_interest.evaluation.ranking import COVERED, Places, Ranked, Rankings
from keras_interest.evaluation.replay import BASELINES, Replay, in_order, is_refreshed
from keras_interest.models.composed.mixer import mixed
from keras_interest.models.composed.recommender import mixer_of
from keras_interest.models.transforms.scores import main_logits
from keras_interest.progress import progress
from keras_interest.recommending.searching import (
    Search,
    columns_of,
    has_quick_search,
    reranked,
)
from keras_interest.recommending.sources import as_ranking
from keras_interest.recommending.two_stage import RETRIEVED, Ranking
from keras_interest.schema.features import FIRST_ID, PADDING

# By default this many user-item pairs are scored, but never fewer events than so many.
_PAIRS, _FEWEST = 20_000_000, 100
_QUICK_PAIRS, _QUICK_FEWEST = 500_000_000, 2_000
# Fewer events than this are too noisy to choose an epoch by.
_ENOUGH = 10_000
_RANKER_WEIGHTS = (1.0, 0.8, 0.6, 0.5, 0.4, 0.2, 0.0)


def default_samples(data: Split, quick: bool) -> int:
    """Return how many events to rank against all items, for a model with a quick search or not."""
    pairs, fewest = (_QUICK_PAIRS, _QUICK_FEWEST) if quick else (_PAIRS, _FEWEST)
    return max(fewest, pairs // len(data.schema.items))


def ranks_all_by_default(model: keras.Model, data: Split) -> bool:
    """Return whether the log has no labels, and the model can afford to rank enough events."""
    if not isinstance(model, keras.Function):
        return False
    affordable = default_samples(data, quick=False) >= _ENOUGH or has_quick_search(model)
    return data.schema.task.implicit and affordable


def against_all_items(
    model: keras.Model,
    data: Split,
    part: int,
    samples: int | None,
    retriever: PairedRun | None = None,
    shortlist: int | None = None,
    rivals: bool = False,
) -> Rankings:
    """Rank events among the whole catalogue. A `retriever` takes the place of the model's own.

    With `rivals`, the counting baselines and the model's parts rank the same events.
    """
    pool, (rows, which) = data.schema.listed, _events(model, data, part, samples)
    search = Search(model, data.schema, pool, exact=bool(retriever))
    first, size = search, search.shortlist and (shortlist or search.shortlist)
    if retriever:
        first = Search(retriever.model, retriever.schema, retriever.indices[pool], bare=True)
        size = shortlist or RETRIEVED
    unseen = " but those seen" if data.schema.exclude_seen else ""
    description = f"{which} against all {len(pool):,} items{unseen}"
    if search.mixing:
        description += f", of which the model ranks a shortlist of {size:,}"
    elif size:
        whose = "the retriever's" if retriever else "its retriever's"
        description += f", of which the model ranks {whose} first {size:,}"
    replay = _replay(search, data, part, rivals and data.schema.task.implicit)
    if replay and is_refreshed(data):
        description += f"; counts are refreshed every {data.settings.refresh_every}"
    ranker = _Ranker(search, size, replay, bool(retriever) or search.retrieves, rivals)
    return ranker.rankings(_chunks(first, data, rows, replay, retriever, pool), data, description)


def among_new_items(model: keras.Model, data: Split, part: int, samples: int | None) -> Rankings:
    """Rank the part's events of items that training never saw, among those items."""
    timeline, counts = data.timeline, np.asarray(data.schema.item_counts)
    is_new = np.pad(counts == 0, (FIRST_ID, 0))[timeline.items]
    rows = np.flatnonzero(is_new & timeline.labels & (timeline.parts == part))
    pool = np.unique(timeline.items[rows])
    starts, ends = timeline.history_spans(rows)
    rows = sample(data, rows[ends > starts], samples)
    description = f"events with a history, among the {len(pool):,} items new to the model"
    search = Search(model, data.schema, pool, exact=True)
    replay = _replay(search, data, part)
    chunks = _chunks(search, data, rows, replay) if len(rows) else ()
    return _Ranker(search, search.shortlist, replay, later=False).rankings(
        chunks, data, description
    )


def best_mix(
    model: keras.Model, data: Split, part: int, samples: int | None, metric: str
) -> tuple[float, Ranked]:
    """Return the ranker's weight in the bare model that ranks these events best, and that ranking.

    0 and 1 are among the choices, so the mix is no worse here than either of its parts.
    """
    search = Search(model, data.schema, data.schema.listed, bare=True)
    by_weight = {weight: Ranked() for weight in _RANKER_WEIGHTS}
    for chunk in _chunks(search, data, _events(model, data, part, samples)[0], None):
        first = chunk.best(max(search.shortlist, COVERED))
        places, ranker = chunk.places(first), chunk.scored(search, first.items, every=False)[1]
        for weight, ranked in by_weight.items():
            logits = mixed(np.float32(weight), ranker, np.nan_to_num(first.logits, neginf=0))
            ranked.place(chunk.reranked(places, _ordered(first.items, logits)))
    best = max(by_weight, key=lambda weight: by_weight[weight].means([metric])[metric] or 0)
    return best, by_weight[best]


def shortlists_of(model: keras.Model, data: Split, part: int, most: int) -> list[np.ndarray]:
    """Replay up to about `most` of a part's events, and return those that are on their shortlists.

    Returns:
        Their rows; the mixer's inputs `(N, C, F)`; and labels `(N, C)`, in which −1 is padding.
    """
    search = Search(model, data.schema, data.schema.listed)
    assert search.mixing is not None
    replay, (member,) = Replay(search.mixing.signals, data, part), search.mixing.members
    rows = _events(model, data, part, min(most, default_samples(data, has_quick_search(model))))[0]
    parts = []
    for chunk in _chunks(search, data, rows, replay):
        found = _shortlists(replay, chunk, chunk.best(search.shortlist), search.shortlist)
        is_own, logits = chunk.is_own(found["items"]), chunk.scored(search, found["items"], False)
        inputs = keras.ops.convert_to_numpy(member.inputs(logits, found["features"]))
        labels = np.where(found["items"] == PADDING, -1, is_own).astype(np.float32)
        parts.append([x[is_own.any(axis=1)] for x in (chunk.rows, inputs, labels)])
    return list(map(np.concatenate, zip(*parts, strict=True)))


@dataclasses.dataclass
class _Ranker:
    """Ranks one chunk of events after another, by the model and by whatever stands beside it.

    Attributes:
        shortlist: How many items are reranked, or 0.
        retrieves: Whether the chunks' scores are a retriever's, and not the bare model's.
        rivals: Whether the parts of a model with signals are measured too.
        later: Whether signals may propose items that the schema lacks.
    """

    search: Search
    shortlist: int
    replay: Replay | None
    retrieves: bool = False
    rivals: bool = False
    later: bool = True

    def rankings(self, chunks: Iterable[PoolScores], data: Split, description: str) -> Rankings:
        counts = popularity_scores(data)[self.search.items]
        fixed = {"popularity": FixedOrder(counts), "chance": FixedOrder(0 * counts)}
        ranked = collections.defaultdict(Ranked, {name: Ranked() for name in ("ours", *fixed)})
        for chunk in chunks:
            found = self._places(chunk) | {name: chunk.by(order) for name, order in fixed.items()}
            for name, places in found.items():
                ranked[name].place(places)
        ours, popular, chance = (ranked.pop(name) for name in ("ours", *fixed))
        baselines = {name: ranked.pop(name) for name in BASELINES if name in ranked}
        return Rankings(ours, popular, chance, description, len(counts), dict(ranked), baselines)

    def _places(self, chunk: PoolScores) -> dict[str, Places]:
        size, mixing = max(self.shortlist, COVERED), self.search.mixing
        first = chunk.best(size)
        places = {"bare": chunk.places(first)}
        if self.retrieves and (self.rivals or not mixing):
            scored = chunk.scored(self.search, first.items, every=not mixing)
            stages = ["bare", "ranker"] if mixer_of(self.search.model) else ["bare"]
            places["shortlist"] = unranked = places["bare"]
            for name, logits in zip(stages, scored, strict=False):
                own = chunk.reranked(unranked, _ordered(first.items, logits))
                places[name] = own._replace(first=own.first[:0]) if mixing else own
        found = _shortlists(self.replay, chunk, first, size, self.later) if self.replay else {}
        places |= {name: chunk.listed(items) for name, items in found.get("baselines", {}).items()}
        if not mixing:
            return {"ours": places.pop("bare")} | places
        logits = mixing.mixed(chunk.scored(self.search, found["items"]), found["features"])
        best = _ordered(found["items"], keras.ops.convert_to_numpy(logits))
        return {"ours": chunk.reranked(places.get("shortlist", places["bare"]), best)} | (
            places if self.rivals else {}
        )


def _shortlists(
    replay: Replay, chunk: PoolScores, first: Ranking, size: int, later: bool = True
) -> dict[str, Any]:
    """Return `Replay.shortlists` for each event."""
    retrieved = np.pad(first.items[chunk.firsts], [(0, 0), (0, size - first.items.shape[1])])
    found = replay.shortlists(chunk.rows[chunk.firsts], retrieved, chunk.pool, later)
    return keras.tree.map_structure(lambda values: values[chunk.requests], found)


def _replay(search: Search, data: Split, part: int, baselines: bool = False) -> Replay | None:
    signals = search.mixing.signals if search.mixing else ()
    return Replay(signals, data, part, baselines) if signals or baselines else None


def _ordered(items: np.ndarray, logits: np.ndarray) -> Ranking:
    """Rerank by these logits. An item without a score comes first, which lowers the metrics."""
    size, logits = items.shape[1], main_logits(np.where(np.isnan(logits), np.inf, logits))
    return reranked(as_ranking(items), lambda _: logits, size, size)


def _events(
    model: keras.Model, data: Split, part: int, samples: int | None
) -> tuple[np.ndarray, str]:
    every_row = data.rows(part)[data.timeline.labels[data.rows(part)]]
    rows = sample(data, every_row, samples or default_samples(data, has_quick_search(model)))
    return rows, "each event" if len(rows) == len(every_row) else f"{len(rows):,} sampled events"


def _chunks(
    search: Search,
    data: Split,
    rows: np.ndarray,
    replay: Replay | None,
    retriever: PairedRun | None = None,
    pool: np.ndarray | None = None,
) -> Iterator[PoolScores]:
    """Yield the first stage's scores, in order of time where there is a replay.

    Another run's `retriever` takes that run's inputs, and has its own indices for the `pool`.
    """
    schema, timeline = data.schema, data.timeline
    pool, targets = search.items if pool is None else pool, (replay or data).timeline.items
    has_context = schema.context_features or (retriever and retriever.schema.context_features)
    groups = in_order(timeline, rows, replay, min(search.rows, 256))
    with progress.bar(f"Ranking {len(pool):,} items", len(groups)) as show:
        for number, rows in enumerate(groups, 1):
            is_first = np.diff(rows if has_context else timeline.cutoffs[rows], prepend=-1) != 0
            firsts, requests = np.flatnonzero(is_first), np.cumsum(is_first) - 1
            # Few shapes, so that JAX compiles seldom.
            asked = np.resize(rows[firsts], min(len(rows), 1 << (len(firsts) - 1).bit_length()))
            inputs = timeline.inputs(schema, asked, timeline.widths(schema, asked).max())
            scores = search.logits(retriever.inputs(asked) if retriever else inputs)[requests]
            scores[np.isnan(scores)] = np.inf
            seen = timeline.seen_items(rows if schema.exclude_seen else rows[:0])
            columns = columns_of(pool, seen[1])
            barred = seen[0][columns >= 0], columns[columns >= 0]
            scores[barred] = -np.inf
            own = columns_of(pool, timeline.items[rows])
            own[barred[0][barred[1] == own[barred[0]]]] = -1
            yield PoolScores(
                rows, firsts, requests, inputs, pool, scores, barred, own, targets[rows]
            )
            show(number)
