"""Chooses the events to rank against a catalogue, and runs the first stage on a few at a time."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_interest.data.splitting import Split
from keras_interest.evaluation.pairing import PairedRun
from keras_interest.evaluation.pool_scores import PoolScores
from keras_interest.evaluation.protocols import sample
from keras_interest.evaluation.replay import Replay, in_order
from keras_interest.models.transforms.scores import main_logits
from keras_interest.progress import progress
from keras_interest.recommending.searching import (
    Search,
    columns_of,
    has_quick_search,
)
from keras_interest.recommending.two_stage import NO_SCORE, Ranking
from keras_interest.schema.features import FIRST_ID, PADDING

# By default this many user-item pairs are scored, but never fewer events than so many.
_PAIRS, _FEWEST = 20_000_000, 100
_QUICK_PAIRS, _QUICK_FEWEST = 500_000_000, 2_000


def default_samples(data: Split, quick: bool) -> int:
    """Return how many events to rank against all items, for a model with a quick search or not."""
    pairs, fewest = (_QUICK_PAIRS, _QUICK_FEWEST) if quick else (_PAIRS, _FEWEST)
    return max(fewest, pairs // len(data.schema.items))


def cold_start_events(data: Split, part: int) -> np.ndarray:
    """Return the rows of the part's events that have a history, and an item new to the model."""
    timeline, counts = data.timeline, np.asarray(data.schema.item_counts)
    is_new = np.pad(counts == 0, (FIRST_ID, 0))[timeline.items]
    rows = np.flatnonzero(is_new & timeline.labels & (timeline.parts == part))
    starts, ends = timeline.history_spans(rows)
    return rows[ends > starts]


def shortlists_for(
    replay: Replay, chunk: PoolScores, first: Ranking, size: int, allowed: np.ndarray | None = None
) -> dict[str, Any]:
    """Return `Replay.shortlists` for each event, of the item indices that it is `allowed`."""
    retrieved = np.pad(first.items[chunk.firsts], [(0, 0), (0, size - first.items.shape[1])])
    own = None if allowed is None else allowed[chunk.firsts]
    found = replay.shortlists(chunk.rows[chunk.firsts], retrieved, chunk.pool, own)
    return keras.tree.map_structure(lambda values: values[chunk.requests], found)


def mixed_order(search: Search, chunk: PoolScores, shortlists: dict[str, Any]) -> Ranking:
    """Rerank what `shortlists_for` returned by the mixer."""
    assert search.mixing is not None
    items = shortlists["items"]
    logits = search.mixing.mixed(chunk.scored(search, items), shortlists["features"])
    return ordered(items, keras.ops.convert_to_numpy(logits))


def replay_for(search: Search, data: Split, part: int, baselines: bool = False) -> Replay | None:
    signals = search.mixing.signals if search.mixing else ()
    return Replay(signals, data, part, baselines) if signals or baselines else None


def ordered(items: np.ndarray, logits: np.ndarray) -> Ranking:
    """Rerank by these logits. An item without a score comes first, which lowers the metrics."""
    logits = main_logits(np.where(np.isnan(logits), np.inf, logits))
    logits = np.where(items == PADDING, NO_SCORE, logits)
    order = np.argsort(-logits, axis=1, kind="stable")
    return Ranking(*(np.take_along_axis(x, order, axis=1) for x in (logits, items)))


def events_to_rank(
    model: keras.Model, data: Split, part: int, samples: int | None
) -> tuple[np.ndarray, str]:
    every_row = data.rows(part)[data.timeline.labels[data.rows(part)]]
    rows = sample(data, every_row, samples or default_samples(data, has_quick_search(model)))
    return rows, "each event" if len(rows) == len(every_row) else f"{len(rows):,} sampled events"


def chunks_of(
    search: Search,
    data: Split,
    rows: np.ndarray,
    replay: Replay | None,
    retriever: PairedRun | None = None,
    pool: np.ndarray | None = None,
    by_period: bool = False,
) -> Iterator[PoolScores]:
    """Yield the first stage's scores, in order of time where there is a replay.

    Another run's `retriever` takes that run's inputs, and has its own indices for the `pool`. A
    replay can't go back, so a chunk that is to be shortlisted twice must be cut `by_period`.
    """
    schema, timeline = data.schema, data.timeline
    pool, targets = search.items if pool is None else pool, (replay or data).timeline.items
    has_context = schema.context_features or (retriever and retriever.schema.context_features)
    groups = in_order(timeline, rows, replay, min(search.rows, 256))
    if by_period and replay:
        cuts = (1 + np.flatnonzero(np.diff(replay.periods(group))) for group in groups)
        groups = [part for both in zip(groups, cuts, strict=True) for part in np.split(*both)]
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
