"""Ranks events against a whole catalogue, as `recommend` does."""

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
from keras_interest.models.transforms.graph import blend_of
from keras_interest.progress import progress
from keras_interest.recommending.searching import Search, has_quick_search, highest
from keras_interest.recommending.shortlist import RETRIEVED
from keras_interest.schema.features import FIRST_ID

# By default this many user-item pairs are scored, but never fewer events than so many.
_PAIRS, _FEWEST = 20_000_000, 100
_QUICK_PAIRS, _QUICK_FEWEST = 500_000_000, 2_000
# Fewer events than this are too noisy to choose an epoch by.
_ENOUGH = 10_000
_RANKER_WEIGHTS = (1.0, 0.8, 0.6, 0.5, 0.4, 0.2, 0.0)


def default_samples(data: Split, quick: bool) -> int:
    """How many events are ranked against all items, by models that have a quick search or not."""
    pairs, fewest = (_QUICK_PAIRS, _QUICK_FEWEST) if quick else (_PAIRS, _FEWEST)
    return max(fewest, pairs // len(data.schema.items))


def ranks_all_by_default(model: keras.Model, data: Split) -> bool:
    """Whether the log has no labels, and a functional model can afford enough of its events."""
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
    """Events among the catalogue. A `retriever` takes the place of the model's own first stage."""
    pool, (rows, which) = _catalogue(data), _events(model, data, part, samples)
    search = Search(model, data.schema, pool, exact=bool(retriever))
    first, size = search, search.shortlist and (shortlist or search.shortlist)
    if retriever:
        first = Search(retriever.model, retriever.schema, retriever.indices[pool])
        size = shortlist or RETRIEVED
    unseen = " but those seen" if data.schema.exclude_seen else ""
    description = f"{which} against all {len(pool):,} items{unseen}"
    if size:
        whose = "the retriever's" if retriever else "its shortlist's"
        description += f", of which the model ranks {whose} first {size:,}"
    chunks = _chunks(first, data, rows, pool, retriever)
    return _rankings(chunks, search, size, popularity_scores(data)[pool], description)


def among_new_items(model: keras.Model, data: Split, part: int, samples: int | None) -> Rankings:
    """The part's events of items that training never saw, among those items."""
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


def choose_blend(
    model: keras.Model, data: Split, part: int, samples: int | None, metric: str
) -> Ranked:
    """Give the model the `ranker_weight` that ranks these events best, and return that ranking.

    0 and 1 are among the choices, so the blend is no worse here than either of its parts.
    """
    blend = blend_of(model)
    assert blend is not None
    blend.ranker_weight.assign(1.0)
    pool, (rows, _) = _catalogue(data), _events(model, data, part, samples)
    search = Search(model, data.schema, pool)
    by_weight = {weight: Ranked() for weight in _RANKER_WEIGHTS}
    for chunk in _chunks(search, data, rows, pool):
        columns, branch = highest(chunk.scores, max(search.shortlist, COVERED))
        ranker, places = np.zeros_like(branch), chunk.places(columns)
        # No order of a shortlist moves an item that isn't on it.
        if (listed := (columns == chunk.own[:, None]).any(axis=1)).any():
            inputs = {name: values[listed] for name, values in chunk.inputs.items()}
            ranker[listed] = search.rerank(inputs, columns[listed], branch[listed])
        for weight, ranked in by_weight.items():
            # As the layer computes it. A barred item stays so whatever the weight.
            w = np.float32(weight)
            blended = w * ranker + (1 - w) * np.nan_to_num(branch, neginf=0)
            ranked.place(chunk.reranked(places, columns, branch, blended))
    best = max(by_weight, key=lambda weight: by_weight[weight].means([metric])[metric] or 0)
    blend.ranker_weight.assign(best)
    return by_weight[best]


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
    """The first stage's scores. That of a `retriever` takes its own run's inputs."""
    timeline, count = data.timeline, min(search.rows, 256)
    sampler = NegativeSampler(timeline, pool, data.schema.exclude_seen)
    batches = Batches(timeline, data.schema, rows, sampler, 0, count)
    with progress.bar(f"Ranking {len(pool):,} items", len(batches)) as show:
        for index, (inputs, *_) in enumerate(batches):
            rows = batches.rows_in(index)
            scores = search.logits(retriever.inputs(rows) if retriever else inputs)
            scores[np.isnan(scores)] = np.inf
            seen = timeline.seen_items(rows if data.schema.exclude_seen else rows[:0])
            columns = _columns(pool, seen[1])
            barred = seen[0][columns >= 0], columns[columns >= 0]
            scores[barred] = -np.inf
            own = _columns(pool, timeline.items[rows])
            own[barred[0][barred[1] == own[barred[0]]]] = -1
            yield PoolScores(rows, inputs, pool, scores, barred, own)
            show(index + 1)


def _columns(pool: np.ndarray, items: np.ndarray) -> np.ndarray:
    columns = np.minimum(np.searchsorted(pool, items), len(pool) - 1)
    return np.where(pool[columns] == items, columns, -1)


def _rankings(
    chunks: Iterable[PoolScores],
    search: Search,
    shortlist: int,
    counts: np.ndarray,
    description: str,
) -> Rankings:
    ours, popular, chance, first_stage = Ranked(), Ranked(), Ranked(), Ranked()
    by_count, by_chance = FixedOrder(counts), FixedOrder(0 * counts)
    for chunk in chunks:
        columns, rough = highest(chunk.scores, max(shortlist, COVERED))
        places = chunk.places(columns)
        if shortlist:
            first_stage.place(places)
            reranked = search.rerank(chunk.inputs, columns, rough)
            places = chunk.reranked(places, columns, rough, reranked)
        ours.place(places)
        popular.place(chunk.by(by_count))
        chance.place(chunk.by(by_chance))
    alone = first_stage if shortlist else None
    return Rankings(ours, popular, chance, description, len(counts), alone)
