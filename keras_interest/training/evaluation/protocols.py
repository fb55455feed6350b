"""The ways to give each event rivals: sampled items, its impression's, all, or the new ones."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_interest.data.batching.batches import Batches
from keras_interest.data.batching.negatives import NegativeSampler
from keras_interest.data.splitting import Split
from keras_interest.models.transforms.graph import can_share_negatives
from keras_interest.progress import progress
from keras_interest.schema.features import FIRST_ID, PADDING, UNKNOWN
from keras_interest.settings.sampling import EVALUATION_NEGATIVES
from keras_interest.training.inference.scoring import score_items
from keras_interest.training.inference.shortlist import Shortlist

# By default, evaluation against all items scores at most this many user-item pairs.
_ALL_ITEMS_PAIRS = 20_000_000
_ALL_ITEMS_ROWS = 8
# Where one matrix product scores a batch, it is this many, in batches of about so many pairs.
_DOT_PAIRS, _DOT_BATCH_PAIRS = 500_000_000, 1_000_000
_RANKED_AT_ONCE = 200_000


class Scored(NamedTuple):
    """Slates `(N, C)`: each candidate's row in the timeline, item, label and score."""

    rows: np.ndarray
    items: np.ndarray
    labels: np.ndarray
    scores: np.ndarray

    def at(self, *index: Any) -> "Scored":
        """The same selection of each array."""
        return Scored(*(values[index] for values in self))


class Protocol(NamedTuple):
    """Slates to rank, in chunks of bounded size; how they were made; and from how many items."""

    chunks: Iterable[Scored]
    description: str
    items: int


def sample(data: Split, rows: np.ndarray, size: int | None) -> np.ndarray:
    """A fixed random share of the rows, which keeps impressions whole."""
    if size is None or size >= len(rows):
        return rows
    groups, group = np.unique(data.timeline.groups[rows], return_inverse=True)
    ranks = np.random.default_rng(0).permutation(len(groups))
    return rows[ranks[group] < math.ceil(size * len(groups) / len(rows))]


def logits_of(model: keras.Model, batches: Batches) -> np.ndarray:
    """The model's, for the batches' own candidates."""
    with progress.bar("Scoring", len(batches)) as show:
        counter = keras.callbacks.LambdaCallback(on_predict_batch_end=lambda n, logs: show(n + 1))
        return np.asarray(model.predict(batches, verbose=0, callbacks=[counter]), np.float32)


def against_samples(model: keras.Model, batches: Batches) -> Scored:
    """Each event among its sampled negatives. One that has none is left out."""
    scores, slates = logits_of(model, batches), ((x["candidates"], y) for x, y, *_ in batches)
    items, labels = map(np.concatenate, zip(*slates, strict=True))
    rows = np.broadcast_to(batches.rows[:, None], items.shape)
    # Unknown items tie, though rounding may differ from one column to the next.
    scores = np.where((items == UNKNOWN) & (items[:, :1] == UNKNOWN), scores[:, :1], scores)
    return Scored(rows, items, labels, scores).at((labels == 0).any(axis=1))


def sampled_protocol(data: Split, part: int, scored: Scored) -> Protocol:
    """That of the result of `against_samples`."""
    fewer = ", or all there are" if (scored.labels < 0).any() else ""
    description = f"each event against {EVALUATION_NEGATIVES} sampled negatives{fewer}"
    return Protocol(_in_chunks(scored), description, len(data.sampler(part).pool))


def slate_protocol(data: Split, part: int, rows: np.ndarray, scores: np.ndarray) -> Protocol:
    """Clicks among the items that were shown with them; none, if most were shown alone."""
    timeline, items = data.timeline, len(data.sampler(part).pool)
    _, group, sizes = np.unique(timeline.groups[rows], return_inverse=True, return_counts=True)
    clicked = timeline.labels[rows]
    if not clicked.any() or np.median(sizes[group[clicked]]) <= 1:
        return Protocol((), "none, since most items were shown alone", items)
    columns = rows, timeline.items[rows], timeline.outcomes(rows)[:, 0], scores.astype(np.float32)
    chunks = _by_impression(Scored(*(values[:, None] for values in columns)), group, sizes)
    return Protocol(chunks, "within each impression that has a click and a non-click", items)


def all_items_samples(data: Split, by_product: bool) -> int:
    """How many events are ranked against all items by default."""
    pairs = _DOT_PAIRS if by_product else _ALL_ITEMS_PAIRS
    return max(100, pairs // len(data.schema.items))


def all_items_protocol(
    model: keras.Model,
    data: Split,
    part: int,
    samples: int | None,
    shortlist: Shortlist | None = None,
) -> Protocol:
    """Events among the whole catalogue, as `recommend` ranks it; or among a shortlist of it."""
    catalogue = np.arange(FIRST_ID, data.schema.items.size, dtype=np.int32)
    sampler = dataclasses.replace(data.sampler(part), pool=catalogue)
    every_row = data.rows(part)[data.timeline.labels[data.rows(part)]]
    by_product = can_share_negatives(model)
    rows = sample(data, every_row, samples or all_items_samples(data, by_product))
    which = "each event" if len(rows) == len(every_row) else f"{len(rows):,} sampled events"
    unseen = " but those seen" if sampler.exclude_seen else ""
    description = f"{which} against all {len(sampler.pool):,} items{unseen}"
    if shortlist is not None:
        description += f", of which the model ranks the retriever's first {shortlist.size:,}"
    chunks = _against_pool(model, data, rows, sampler, shortlist)
    return Protocol(chunks, description, len(catalogue))


def new_items_protocol(model: keras.Model, data: Split, part: int, samples: int | None) -> Protocol:
    """The part's events of items that training never saw, among those items."""
    timeline, counts = data.timeline, np.asarray(data.schema.item_counts)
    is_new = np.pad(counts == 0, (FIRST_ID, 0))[timeline.items]
    rows = np.flatnonzero(is_new & timeline.labels & (timeline.parts == part))
    sampler = dataclasses.replace(data.sampler(part), pool=np.unique(timeline.items[rows]))
    starts, ends = timeline.history_spans(rows)
    rows = sample(data, rows[ends > starts], samples)
    description = f"events with a history, among the {len(sampler.pool):,} items new to the model"
    chunks = _against_pool(model, data, rows, sampler) if len(rows) else ()
    return Protocol(chunks, description, len(sampler.pool))


def _against_pool(
    model: keras.Model,
    data: Split,
    rows: np.ndarray,
    sampler: NegativeSampler,
    shortlist: Shortlist | None = None,
) -> Iterator[Scored]:
    """An event's item that is never recommended becomes padding, scored NaN."""
    timeline, pool = data.timeline, sampler.pool
    size = np.clip(_DOT_BATCH_PAIRS // len(pool) * can_share_negatives(model), _ALL_ITEMS_ROWS, 256)
    batches = Batches(timeline, data.schema, rows, sampler, 0, int(size))
    with progress.bar(f"Ranking {len(pool):,} items", len(batches)) as show:
        for index, (inputs, *_) in enumerate(batches):
            rows, targets = batches.rows_in(index), inputs["candidates"]
            allowed = sampler.allowed_among(rows, pool)
            if shortlist is None:
                scores = score_items(model, data.schema, inputs, pool)
            else:
                scores = shortlist.scores(model, inputs, rows, pool, allowed | (pool == targets))
            own = np.take_along_axis(scores, np.searchsorted(pool, targets), axis=1)
            missed = targets < FIRST_ID
            if sampler.exclude_seen:
                missed |= timeline.has_seen(rows, targets)
            yield Scored(
                np.broadcast_to(rows[:, None], (len(rows), 1 + len(pool))),
                np.hstack(
                    [np.where(missed, PADDING, targets), np.broadcast_to(pool, scores.shape)]
                ),
                np.hstack([np.ones_like(own), np.where(allowed, 0, -1)]),
                np.hstack([np.where(missed | np.isneginf(own), np.nan, own), scores]),
            )
            show(index + 1)


def _by_impression(scored: Scored, group: np.ndarray, sizes: np.ndarray) -> Iterator[Scored]:
    """Rows of one candidate each, regrouped into a padded row for each impression."""
    order, starts = np.argsort(group, kind="stable"), np.cumsum(sizes) - sizes
    widths = 2 ** np.ceil(np.log2(sizes)).astype(int)
    for width in np.unique(widths):
        chosen = widths == width
        real = np.arange(width) < sizes[chosen, None]
        slates = scored.at(order[np.where(real, starts[chosen, None] + np.arange(width), 0)], 0)
        yield from _in_chunks(slates._replace(labels=np.where(real, slates.labels, -1)))


def _in_chunks(scored: Scored) -> Iterator[Scored]:
    rows, width = scored.labels.shape
    step = max(1, _RANKED_AT_ONCE // width)
    return (scored.at(slice(start, start + step)) for start in range(0, rows, step))
