"""Ranks events against a whole catalogue, as `recommend` does."""

import collections
from collections.abc import Iterable, Iterator

import keras
import numpy as np

from keras_interest.data.batching.batches import Batches
from keras_interest.data.batching.negatives import NegativeSampler
from keras_interest.data.splitting import Split
from keras_interest.evaluation.baselines import popularity_scores
from keras_interest.evaluation.pairing import PairedRun
from keras_interest.evaluation.pool_scores import FixedOrder, PoolScores
from keras_interest.evaluation.protocols import sample
from keras_interest.evaluation.ranking import COVERED, Ranked, Rankings
from keras_interest.models.composed.mixer import mixed
from keras_interest.progress import progress
from keras_interest.recommending.scoring import score_slates
from keras_interest.recommending.searching import (
    Search,
    columns_of,
    has_quick_search,
    highest,
    reranked,
)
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
) -> Rankings:
    """Rank events among the whole catalogue. A `retriever` takes the place of the model's own."""
    pool, (rows, which) = _catalogue(data), _events(model, data, part, samples)
    search = Search(model, data.schema, pool, exact=bool(retriever))
    first, size = search, search.shortlist and (shortlist or search.shortlist)
    if retriever:
        first = Search(retriever.model, retriever.schema, retriever.indices[pool])
        size = shortlist or RETRIEVED
    unseen = " but those seen" if data.schema.exclude_seen else ""
    description = f"{which} against all {len(pool):,} items{unseen}"
    if size:
        whose = "the retriever's" if retriever else "its retriever's"
        description += f", of which the model ranks {whose} first {size:,}"
    chunks = _chunks(first, data, rows, pool, retriever)
    return _rankings(chunks, search, size, popularity_scores(data)[pool], description)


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
    chunks = _chunks(search, data, rows, pool) if len(rows) else ()
    return _rankings(chunks, search, 0, popularity_scores(data)[pool], description)


def best_mix(
    model: keras.Model, data: Split, part: int, samples: int | None, metric: str
) -> tuple[float, Ranked]:
    """Return the mixer's weight that ranks these events best, and that ranking.

    0 and 1 are among the choices, so the mix is no worse here than either of its parts.
    """
    pool, (rows, _) = _catalogue(data), _events(model, data, part, samples)
    search = Search(model, data.schema, pool)
    by_weight = {weight: Ranked() for weight in _RANKER_WEIGHTS}
    for chunk in _chunks(search, data, rows, pool):
        size = max(search.shortlist, COVERED)
        first = highest(chunk.scores, pool, size)
        places, ranker = chunk.places(first), np.zeros_like(first.logits)
        # No order of a shortlist moves an item that isn't on it.
        if (listed := chunk.is_own(first.items).any(axis=1)).any():
            inputs = {name: values[listed] for name, values in chunk.inputs.items()}
            slates = np.where(first.logits > -np.inf, first.items, PADDING)[listed]
            ranker[listed] = score_slates(search.model, data.schema, inputs, slates)[1]
        for weight, ranked in by_weight.items():
            logits = mixed(np.float32(weight), ranker, np.nan_to_num(first.logits, neginf=0))
            ranked.place(chunk.reranked(places, _ordered(first, logits, size)))
    best = max(by_weight, key=lambda weight: by_weight[weight].means([metric])[metric] or 0)
    return best, by_weight[best]


def _ordered(first: Ranking, logits: np.ndarray, size: int) -> Ranking:
    """Rerank by these logits. An item without a score comes first, which lowers the metrics."""
    return reranked(first, lambda _: np.where(np.isnan(logits), np.inf, logits), size, size)


def _catalogue(data: Split) -> np.ndarray:
    return np.arange(FIRST_ID, data.schema.items.size, dtype=np.int32)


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
    pool: np.ndarray,
    retriever: PairedRun | None = None,
) -> Iterator[PoolScores]:
    """Yield the first stage's scores. Another run's `retriever` takes that run's inputs."""
    timeline, count = data.timeline, min(search.rows, 256)
    sampler = NegativeSampler(timeline, pool, data.schema.exclude_seen)
    batches = Batches(timeline, data.schema, rows, sampler, 0, count)
    with progress.bar(f"Ranking {len(pool):,} items", len(batches)) as show:
        for index, (inputs, *_) in enumerate(batches):
            rows = batches.rows_in(index)
            scores = search.logits(retriever.inputs(rows) if retriever else inputs)
            scores[np.isnan(scores)] = np.inf
            seen = timeline.seen_items(rows if data.schema.exclude_seen else rows[:0])
            columns = columns_of(pool, seen[1])
            barred = seen[0][columns >= 0], columns[columns >= 0]
            scores[barred] = -np.inf
            own = columns_of(pool, timeline.items[rows])
            own[barred[0][barred[1] == own[barred[0]]]] = -1
            yield PoolScores(rows, inputs, pool, scores, barred, own)
            show(index + 1)


def _rankings(
    chunks: Iterable[PoolScores],
    search: Search,
    shortlist: int,
    counts: np.ndarray,
    description: str,
) -> Rankings:
    ours, stages = Ranked(), collections.defaultdict[str, Ranked](Ranked)
    fixed = {"popularity": FixedOrder(counts), "chance": FixedOrder(0 * counts)}
    baselines = {name: Ranked() for name in fixed}
    for chunk in chunks:
        size = max(shortlist, COVERED)
        first = highest(chunk.scores, chunk.pool, size)
        places = chunk.places(first)
        if shortlist:
            slates = np.where(first.logits > -np.inf, first.items, PADDING)
            scored = score_slates(search.model, search.schema, chunk.inputs, slates)
            stages["shortlist"].place(places)
            places, *alone = (chunk.reranked(places, _ordered(first, x, size)) for x in scored)
            for each in alone:
                stages["ranker"].place(each)
        ours.place(places)
        for name, order in fixed.items():
            baselines[name].place(chunk.by(order))
    popular, chance = baselines.values()
    return Rankings(ours, popular, chance, description, len(counts), dict(stages))
