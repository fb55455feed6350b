"""Ranks a run's whole catalogue for one request."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_interest.errors import InputError
from keras_interest.models.transforms.freezing import with_cached_text
from keras_interest.progress import shows_progress
from keras_interest.schema.features import FIRST_ID
from keras_interest.training.inference.queries import encode_query
from keras_interest.training.inference.scoring import score_items, served_scores
from keras_interest.training.runs.run import Run


@dataclasses.dataclass(frozen=True)
class Recommendation:
    """An item, its score as an export would give it, and its title if it has one."""

    item: str
    score: float
    title: str | None


@shows_progress
def recommend(
    run: Run,
    history: Sequence[str] | None = None,
    *,
    k: int = 10,
    times: Sequence[int] | None = None,
    user: str | None = None,
    time: int | None = None,
    features: Mapping[str, Any] | None = None,
    verbose: bool = False,
) -> list[Recommendation]:
    """The `k` best items, best first, without the history's own where the run excludes those.

    Args:
        run: A trained run.
        history: Item ids, oldest first. By default the user's events in the log, or none.
        times: The history's Unix times, for a model that uses them.
        user: A user's id. Supplies the profile, and the id where the model embeds it.
        k: How many items.
        time: The request's Unix time; a user's later events are left out. By default that of the
            latest event. Times may be in seconds or finer.
        features: Profile and context values by name. The others count as missing.
        verbose: Whether to say which ids are unknown.
    """
    if k < 1:
        raise InputError(f"k must be 1 or more, not {k}.")
    schema, query = run.data.schema, encode_query(run, history, times, user, time, features)
    items = np.arange(FIRST_ID, schema.items.size)
    logits = score_items(with_cached_text(run.model), schema, query.inputs, items)[0]
    order = np.argsort(-logits, kind="stable")
    if schema.exclude_seen:
        order = order[~np.isin(items[order], query.seen)]
    best = zip(
        schema.items.decode(items[order[:k]]),
        served_scores(run.data.schema, logits[order[:k]]),
        strict=True,
    )
    return [Recommendation(item, float(score), run.titles.get(item)) for item, score in best]
