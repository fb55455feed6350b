"""Ranks a run's catalogue for one request, or by its likeness to one item."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from keras_interest.models.transforms.scores import checked_blend
from keras_interest.progress import shows_progress
from keras_interest.recommending.filters import AtMost, Filters, Where
from keras_interest.recommending.queries import Time, catalogued, check_k, encode_query
from keras_interest.recommending.searching import Search
from keras_interest.recommending.similarity import most_similar
from keras_interest.runs.run import Run
from keras_interest.schema.normalisation import one_value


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
    times: Sequence[Time] | None = None,
    user: str | None = None,
    time: Time | None = None,
    features: Mapping[str, Any] | None = None,
    exclude: Collection[str] | None = None,
    among: Collection[str] | None = None,
    where: Where = None,
    verbose: bool = False,
    blend: Mapping[str, float] | None = None,
    at_most: AtMost = None,
) -> list[Recommendation]:
    """Return the `k` best items, best first. Seen items are left out if the run excludes them.

    Args:
        run: A trained run.
        history: Item ids, oldest first. By default the user's events in the log, or none.
        times: The history's times, for a model that uses them.
        user: One user's id. Supplies the profile, and the id where the model embeds it.
        k: How many items.
        time: The request's time; a user's later events are left out. By default that of the latest
            event. A time is a Unix time in seconds or finer, or a `datetime`, by default in UTC.
        features: Profile and context values, by their columns' or their inputs' names; and with a
            `history`, lists such as `history_is_click`. The others count as missing, as candidate
            features do.
        exclude: Items to leave out. Every filter applies before the best `k` are taken.
        among: The only items to choose from.
        where: Conditions on the items' columns, such as `["price<30", "genres!=Horror"]`; or a dict
            of the value that an item must have, or of a list of which it must have one. A value
            that no item has is an error.
        verbose: Whether to say which ids are unknown.
        blend: A weight for some of several labels, to rank by their probabilities' weighted sum.
        at_most: How many of the items may share a value of a column, such as `{"brand": 2}`.
    """
    check_k(k)
    schema, query = run.latest_data.schema, encode_query(run, history, times, user, time, features)
    filters = Filters(schema, exclude, among, where, at_most)
    search = Search(run.model, schema, filters.items, checked_blend(schema.tasks, blend))
    return _described(run, *search.best(query.inputs, [query.seen], k, filters)[0])


def similar(
    run: Run,
    item: str,
    *,
    k: int = 10,
    exclude: Collection[str] | None = None,
    among: Collection[str] | None = None,
    where: Where = None,
    at_most: AtMost = None,
) -> list[Recommendation]:
    """Return the `k` other items that are most like this one. The filters are `recommend`'s.

    The score is the cosine of the vectors of `write_embeddings`. Where the log has orders, an item
    gains more the more often it is bought together with this one.
    """
    check_k(k)
    schema, items = run.latest_data.schema, catalogued(run, [one_value("item", item)])
    filters = Filters(schema, exclude, among, where, at_most)
    return _described(run, *next(most_similar(run.model, schema, items, k, filters)))


def _described(run: Run, items: np.ndarray, scores: np.ndarray) -> list[Recommendation]:
    best = zip(run.latest_data.schema.items.decode(items), scores, strict=True)
    return [Recommendation(item, float(score), run.titles.get(item)) for item, score in best]
