"""Measures what business rules cost, by ranking the same events with and without them."""

import functools
from typing import Any

import keras
import numpy as np

from keras_interest.data.splitting import Split
from keras_interest.evaluation.baselines import gain
from keras_interest.evaluation.catalogue_chunks import (
    chunks_of,
    mixed_order,
    ordered,
    replay_for,
    shortlists_for,
)
from keras_interest.evaluation.pool_scores import PoolScores
from keras_interest.evaluation.ranking import COVERED, Ranked
from keras_interest.evaluation.verdicts import interval
from keras_interest.recommending.filters import Filters
from keras_interest.recommending.searching import Search, without
from keras_interest.recommending.two_stage import Ranking


def rules_report(
    model: keras.Model, data: Split, part: int, filters: Filters, free: Ranked
) -> dict[str, Any]:
    """Rank the events of `free`, the ranking without rules, under these rules, and compare."""
    search, ours = Search(model, data.schema, data.schema.listed), Ranked()
    replay, rows = replay_for(search, data, part), np.sort(free.column("row"))

    def best(chunk: PoolScores, full: np.ndarray | None, k: int) -> Ranking:
        barred = np.tile(~filters.allowed, (len(chunk.rows), 1)) if full is None else full
        chunk = chunk._replace(scores=without(barred, chunk.scores, chunk.pool))
        first = chunk.best(size := max(k, search.shortlist))
        if replay:
            return mixed_order(search, chunk, shortlists_for(replay, chunk, first, size, ~barred))
        logits = chunk.scored(search, first.items)[0] if search.retrieves else first.logits
        return ordered(first.items, logits)

    for chunk in chunks_of(search, data, rows, replay, by_period=True):
        ranked = functools.partial(best, chunk)
        found = filters.ranking(ranked, len(chunk.rows), COVERED, search.shortlist)
        ours.place(chunk.listed(found.items[:, :COVERED]))
    after, before = (x.column("ndcg@10")[np.argsort(x.column("row"))] for x in (ours, free))
    change = gain(after, before, data.timeline.users_of(rows))
    barred_share = 1 - float(filters.allowed[data.timeline.own_items[rows]].mean())
    sentence = (
        f"With the rules, NDCG@10 against all items is {after.mean():.4f}, and without them "
        f"{before.mean():.4f}. The change is {interval(change)}. The rules bar the items of "
        f"{barred_share:.1%} of the events."
    )
    metrics = ours.means(["hr@10", "ndcg@10"])
    metrics[f"coverage@{COVERED}"] = len(ours.recommended) / len(search.items)
    facts = {"samples": len(rows), "change": change, "barred_share": barred_share}
    return metrics | facts | {"sentence": sentence}
