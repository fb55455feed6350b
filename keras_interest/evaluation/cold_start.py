"""Measures how well a model ranks the items that the setting `new_items` kept out of training."""

from typing import Any

import keras
import numpy as np

from keras_interest.data.splitting import Split
from keras_interest.evaluation import catalogue
from keras_interest.evaluation.catalogue_chunks import (
    chunks_of,
    cold_start_events,
    default_samples,
    replay_for,
)
from keras_interest.evaluation.protocols import sample
from keras_interest.evaluation.ranking import Rankings
from keras_interest.recommending.searching import Search, has_quick_search


def new_items_report(
    model: keras.Model, data: Split, part: int, samples: int | None, all_items: bool
) -> dict[str, Any]:
    """Rank the part's events of cold-start items among those, and if asked against `all_items`."""
    rows = cold_start_events(data, part)
    report = _report(_among_themselves(model, data, part, rows, samples))
    if all_items and len(rows):
        rows = sample(data, rows, samples or default_samples(data, has_quick_search(model)))
        events = rows, "events of items new to the model"
        rankings = catalogue.against_all_items(model, data, part, None, events=events)
        report["all_items"] = _report(rankings)
    return report


def _among_themselves(
    model: keras.Model, data: Split, part: int, rows: np.ndarray, samples: int | None
) -> Rankings:
    pool, rows = np.unique(data.timeline.items[rows]), sample(data, rows, samples)
    description = f"events with a history, among the {len(pool):,} items new to the model"
    search = Search(model, data.schema, pool, exact=True)
    replay, size = replay_for(search, data, part), data.schema.items.size
    allowed = np.arange(size + len(data.timeline.later_ids)) < size
    ranker = catalogue.ChunkRanker(search, search.shortlist, replay, allowed=allowed)
    chunks = chunks_of(search, data, rows, replay) if len(rows) else ()
    return ranker.rankings(chunks, data, description)


def _report(rankings: Rankings) -> dict[str, Any]:
    ours = rankings.ours
    return {
        "samples": len(ours.column("row")),
        "items": rankings.items,
        **ours.means(),
        "chance": rankings.chance.means(),
        "protocols": dict.fromkeys(ours.means(), rankings.description),
    }
