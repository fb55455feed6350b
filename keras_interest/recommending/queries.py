"""Turns a query about one user into the inputs of a run's model."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from keras_interest.data.reading.names import plain
from keras_interest.data.splitting import Split
from keras_interest.data.timeline import padded_width
from keras_interest.errors import InputError
from keras_interest.progress import get_logger
from keras_interest.recommending.sources import whole_histories
from keras_interest.runs.run import Run
from keras_interest.schema.features import PADDING, UNKNOWN, Feature, MultiValued
from keras_interest.schema.inputs import WHOLE_HISTORY, candidate_input, event_input
from keras_interest.schema.normalisation import (
    flat_list,
    is_list,
    normalised,
    one_value,
    text_of,
    unix_seconds,
)
from keras_interest.schema.requests import encode_request

_logger = get_logger(__name__)

# A Unix time, in seconds or finer; or a date or a `datetime`, by default in UTC.
Time = int | date | np.datetime64


class Query(NamedTuple):
    """One row of inputs, without candidates; the ids in its history; and all that the user saw."""

    inputs: dict[str, np.ndarray]
    events: list[str]
    seen: np.ndarray


def encode_query(
    run: Run,
    history: Sequence[str] | None,
    times: Sequence[Time] | None,
    user: str | None,
    time: Time | None,
    features: Mapping[str, Any] | None,
) -> Query:
    """Encode a query. `recommend` explains the arguments."""
    schema, timeline = run.latest_data.schema, run.latest_data.timeline
    features, time = by_input_name(run, features), request_time(time)
    ids = [] if history is None else list(map(text_of, flat_list("history", history)))
    times = None if times is None else flat_list("times", times)
    if times is not None and len(times) != len(ids):
        raise InputError(f"There are {len(ids)} events and {len(times)} times. Give one for each.")
    if ids and times is None and "history_age" in run.model.input:
        raise InputError("This model uses the time of each event. Give the history's times.")
    names = [f.name for f in (*schema.user_features, *schema.context_features)]
    names += [] if history is None else schema.event_inputs
    for name in features.keys() - set(names):
        raise InputError(
            f"There is no feature {name!r}. The model has: {', '.join(names) or 'none'}."
        )

    times = [0] * len(ids) if times is None else list(times)
    request: dict[str, Any] = {}
    for name, given in features.items():
        feature = schema.feature_inputs[name]
        if name not in schema.event_inputs:
            request[name] = [_cell(feature, given)]
        elif values := values_for(name, feature, given, len(ids), "event"):
            request[name] = [values]
    outcomes = (event_input(label.name) for label in schema.history_labels)
    if ids and (absent := [name for name in outcomes if name in run.model.input.keys() - features]):
        _logger.warning(
            f"The events' outcomes count as unknown, which moves the scores. Give a value for each "
            f"event in the features {', '.join(absent)}."
        )
    user = None if user is None else text_of(one_value("user", user))
    if user is not None and user not in timeline.user_ids:
        user = normalised(user)
    request |= {"history": [ids], "history_time": [times], "user": [user or ""]}
    try:
        request["time"] = [
            max(unix_seconds(cast(ArrayLike, times)), default=0) if time is None else time
        ]
        inputs = encode_request(schema, request)
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"A time or a numeric feature is not a usable number ({error})."
        ) from error
    seen, events = known_items(run, ids), list(filter(None, ids))[-schema.max_history :]
    if user is not None and user not in timeline.user_ids:
        _logger.info(f"Note: the user {user} is in neither the log nor the user table.")
    elif user is not None:
        row = timeline.user_ids.index(user)
        profile = timeline.profile(schema, np.array([row]))
        inputs |= {name: value for name, value in profile.items() if name not in features}
        if history is None:
            users, until = np.array([row]), None if time is None else np.array([time])
            starts, ends = timeline.spans_until(schema, users, until)
            logged = timeline.history(schema, starts, ends, schema.max_history, until)
            logged[WHOLE_HISTORY] = whole_histories(schema, timeline, starts, ends)
            inputs, seen = (
                inputs | logged,
                timeline.items[timeline.history_rows[starts[0] : ends[0]]],
            )
            events = schema.items.decode(logged["history"][logged["history"] != PADDING])
    return Query(inputs, events, seen)


def by_input_name(run: Run, features: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the features under their inputs' names, where some were given by their columns'."""
    if not isinstance(features, Mapping | None):
        raise InputError(f"features must be a dict of names and values, not {features!r:.80}.")
    inputs, renamed = run.latest_data.schema.feature_inputs, dict[str, Any]()
    for key, value in (features or {}).items():
        name = key if key in inputs else _inputs_by_column(run).get(key, key)
        if name in renamed:
            raise InputError(f"The feature {name} is given twice, once by its column's name.")
        renamed[name] = value
    return renamed


def _inputs_by_column(run: Run) -> dict[str, str]:
    """Map columns' names to inputs' names. They pair up by order, since names are simplified."""
    schema, log, settings = run.latest_data.schema, run.column_roles["log"], run.settings
    spelled = {plain(column): column for column in log.columns}

    def columns(setting: str) -> list[str]:
        names = settings.get(setting) or ()
        return [n if n in log.columns else spelled.get(plain(n), n) for n in names]

    typed = [log.column_of.get("type", "")] * bool(settings.get("target_events"))
    profile = [c for c, kind in run.column_roles["user"].kinds.items() if kind != "text"]
    groups: list[tuple[Callable[[str], str], list[Any], Sequence[Feature]]] = [
        (event_input, [task.label for task in schema.tasks], schema.history_labels),
        (event_input, typed + columns("event_features"), schema.event_features),
        (candidate_input, columns("candidate_features"), schema.candidate_features),
        (str, profile, schema.user_features),
        (str, columns("context_features"), schema.context_features),
    ]
    # From the end, since the first event feature of a log of ratings has no column.
    return {
        named(column): named(feature.name)
        for named, names, features in groups
        for column, feature in zip(reversed(dict.fromkeys(names)), features[::-1], strict=False)
    }


def _cell(feature: Feature, value: Any) -> Any:
    """Write several values of a multi-valued feature as one cell, and not as a further axis."""
    return text_of(value) if isinstance(feature, MultiValued) else value


def values_for(name: str, feature: Feature, given: Any, count: int, noun: str) -> list[Any]:
    """Return a feature's `count` values, from a list or from commas. One value stands for all."""
    values = list(given) if is_list(given) else text_of(given).split(",")
    if len(values) not in (1, count):
        raise InputError(f"There are {count} {noun}s, and {name} has {len(values)} values.")
    return [_cell(feature, value) for value in values] * (count if len(values) == 1 else 1)


def request_time(time: Time | None) -> int | None:
    """Return a request's time in Unix seconds."""
    time = one_value("time", time)
    try:
        return None if time is None else int(unix_seconds(cast(ArrayLike, time)))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"time takes a Unix time or a datetime, not {time!r:.80}.") from error


def check_k(k: int) -> None:
    """Raise unless a list of recommendations can have this length."""
    if not isinstance(k, numbers.Integral) or k < 1:
        raise InputError(f"k must be a whole number of 1 or more, not {k!r:.80}.")


def logged_inputs(
    data: Split, users: np.ndarray, starts: np.ndarray, ends: np.ndarray, now: ArrayLike | None
) -> dict[str, np.ndarray]:
    """Return the profiles of these users, and their histories from these spans of the timeline."""
    schema, timeline = data.schema, data.timeline
    now = None if now is None else np.broadcast_to(now, users.shape)
    width = padded_width(schema, ends - starts).max()
    inputs = timeline.history(schema, starts, ends, width, now) | timeline.profile(schema, users)
    return inputs | {WHOLE_HISTORY: whole_histories(schema, timeline, starts, ends)}


def catalogued(run: Run, ids: Sequence[Any]) -> np.ndarray:
    """Return the items' indices, and raise for one that the model doesn't know."""
    indices = run.latest_data.schema.items.encode(ids)
    for place in np.flatnonzero(indices <= UNKNOWN).tolist():
        raise InputError(
            f"The model doesn't know the item {ids[place]!r}. Write its id as the log does."
        )
    return indices


def known_items(run: Run, ids: Sequence[str]) -> np.ndarray:
    """Return the items' indices, and mention any that the model doesn't know."""
    indices = run.latest_data.schema.items.encode(ids)
    if unknown := [id_ for id_, index in zip(ids, indices, strict=True) if index == UNKNOWN]:
        _logger.info(f"Note: the model doesn't know the items {', '.join(unknown)}.")
    return indices
