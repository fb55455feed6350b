"""Ranks a run's whole catalogue for one request."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_interest.errors import InputError
from keras_interest.features import FIRST_ID, UNKNOWN
from keras_interest.requests import encode_request
from keras_interest.training.progress import say
from keras_interest.training.run import Run
from keras_interest.training.scoring import score_items


@dataclasses.dataclass(frozen=True)
class Recommendation:
    """An item, its score as an export would give it, and its title if it has one."""

    item: str
    score: float
    title: str | None


def recommend(
    run: Run,
    history: Sequence[str] | None = None,
    times: Sequence[int] | None = None,
    user: str | None = None,
    k: int = 10,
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
        time: The request's Unix time. By default that of the latest event.
        features: Profile and context values by name. The others count as missing.
        verbose: Whether to say which ids are unknown.
    """
    schema, timeline = run.data.schema, run.data.timeline
    features = features or {}
    if k < 1:
        raise InputError(f"k must be 1 or more, not {k}.")
    if isinstance(history, str):
        raise InputError(f"The history is a list of ids, not the one string {history!r}.")
    ids = list(history or ())
    if times is not None and len(times) != len(ids):
        raise InputError(f"There are {len(ids)} events and {len(times)} times. Give one for each.")
    if ids and times is None and "history_age" in run.model.input:
        raise InputError("This model uses the time of each event. Give the history's times.")
    names = [f.name for f in (*schema.user_features, *schema.context_features)]
    for name in features.keys() - set(names):
        raise InputError(
            f"There is no feature {name!r}. The model has: {', '.join(names) or 'none'}."
        )

    times = list(times or [0] * len(ids))
    request: dict[str, Any] = {name: [value] for name, value in features.items()}
    request |= {"history": [ids], "history_time": [times], "user": [user or ""]}
    request["time"] = [max(times, default=0) if time is None else time]
    try:
        inputs = encode_request(schema, request)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"A time or a numeric feature is not a usable number ({error})."
        ) from error
    seen = schema.items.encode(ids)
    if unknown := [id_ for id_, index in zip(ids, seen, strict=True) if index == UNKNOWN]:
        say(f"Note: the model doesn't know the items {', '.join(map(str, unknown))}.", verbose)
    if user is not None and user not in timeline.user_ids:
        say(f"Note: the user {user} is in neither the log nor the user table.", verbose)
    elif user is not None:
        row = timeline.user_ids.index(user)
        profile = timeline.profile(schema, np.array([row]))
        inputs |= {name: value for name, value in profile.items() if name not in features}
        if history is None:
            logged, seen = timeline.latest(schema, row, time)
            inputs |= logged

    items = np.arange(FIRST_ID, schema.items.size)
    scores = score_items(run.model, inputs, items)[0]
    order = np.argsort(-scores, kind="stable")
    if schema.exclude_seen:
        order = order[~np.isin(items[order], seen)]
    if schema.has_labels:
        scores = np.exp(-np.logaddexp(0, -scores))
    return [
        Recommendation(item, float(score), run.titles.get(item))
        for item, score in zip(
            schema.items.decode(items[order[:k]]), scores[order[:k]], strict=True
        )
    ]
