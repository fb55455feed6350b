"""Gives the export of a large catalogue an approximate index, if that finds the right items."""

from pathlib import Path
from typing import Any

import numpy as np

from keras_interest.models import schema_of
from keras_interest.models.parts.inspecting import blank_in
from keras_interest.progress import get_logger
from keras_interest.recommending.batched import user_vectors
from keras_interest.recommending.item_index import clustered, searched_before
from keras_interest.recommending.searching import highest
from keras_interest.recommending.vectors import item_vectors
from keras_interest.runs.run import Run
from keras_interest.serving.spec import ExportSpec

_logger = get_logger(__name__)

# With fewer items, an exact search costs no more than the rest of a request.
FEWEST_ITEMS = 100_000
_REQUESTS, _DEPTH, _SCORES_AT_ONCE = 512, 100, 32_000_000
# Half of the requests choose the budget, for the first recall. The others must reach the second.
_AIM, _LEAST_RECALL = 0.99, 0.98
# Items that lie apart take longer to read, so a search of more than this share gains too little.
_MOST_SEARCHED = 0.3


def write_index(spec: ExportSpec, run: Run, file: Path) -> dict[str, Any] | None:
    """Index the first stage's item vectors, and measure the index on users' latest requests.

    Args:
        spec: The export.
        run: The run of the model that retrieves.
        file: Where the index goes, if it is good enough.

    Returns:
        What was measured and whether the index is `used`, or None if none was tried.
    """
    schema, first = schema_of(spec.model), spec.first_stage
    if first is None or len(listed := schema.listed) < FEWEST_ITEMS:
        return None
    blank = blank_in(spec.model, schema)[listed]
    if len(items := listed[~blank]) < FEWEST_ITEMS:
        return None
    own = items
    if spec.retriever:
        own = schema_of(spec.retriever).items.encode(schema.items.decode(items))
    vectors = item_vectors(first, own)
    index, depth = clustered(vectors, items, listed[blank]), max(_DEPTH, spec.shortlisted or 0)

    users = np.random.default_rng(0).permutation(len(run.latest_data.timeline.user_ids))
    requests = np.stack(list(user_vectors(run, first, np.resize(users, _REQUESTS))))
    parts = np.array_split(requests, min(_REQUESTS, 1 + _REQUESTS * len(items) // _SCORES_AT_ONCE))
    best = np.vstack([highest(part @ vectors.T, items, depth).items for part in parts])
    choosing, judging = np.split(searched_before(index, requests, best), 2)
    budget = max(int(np.quantile(choosing, _AIM)) + 1, depth)
    budget = min(budget, int(_MOST_SEARCHED * len(items)))
    recall = float(np.mean(judging < budget))
    if used := recall >= _LEAST_RECALL:
        np.savez(file, **index._replace(budget=np.int64(budget), depth=np.int64(depth))._asdict())
    found = f"scores {budget:,} of the {len(items):,} items, with a recall@{depth} of {recall:.3f}"
    _logger.info(f"An index {found}. " + ("recommend uses it." if used else "Search stays exact."))
    facts = {"used": used, "cells": len(index.centroids), "scored": budget}
    return facts | {"depth": depth, "recall": recall, "requests": len(judging)}
