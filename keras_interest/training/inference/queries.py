"""Turns a query about one user into the inputs of a run's model."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from keras_interest.data.splitting import Split
from keras_interest.data.timeline import padded_width
from keras_interest.errors import InputError
from keras_interest.progress import get_logger
from keras_interest.schema.features import PADDING, UNKNOWN
from keras_interest.schema.inputs import event_input
from keras_interest.schema.requests import encode_request
from keras_interest.schema.spelling import is_list, standard, text_of, unix_seconds
from keras_interest.training.runs.run import Run

_logger = get_logger(__name__)


class Query(NamedTuple):
    """One row of inputs, without candidates; the ids in its history; and all that the user saw."""

    inputs: dict[str, np.ndarray]
    events: list[str]
    seen: np.ndarray


def encode_query(
    run: Run,
    history: Sequence[str] | None,
    times: Sequence[int] | None,
    user: str | None,
    time: int | None,
    features: Mapping[str, Any] | None,
) -> Query:
    """Encode a query. `recommend` explains the arguments."""
    schema, timeline = run.latest_data.schema, run.latest_data.timeline
    features = features or {}
    if isinstance(history, str):
        raise InputError(f"The history is a list of ids, not the one string {history!r}.")
    ids = [] if history is None else list(map(text_of, history))
    if times is not None and len(times) != len(ids):
        raise InputError(f"There are {len(ids)} events and {len(times)} times. Give one for each.")
    if ids and times is None and "history_age" in run.model.input:
        raise InputError("This model uses the time of each event. Give the history's times.")
    names = [f.name for f in (*schema.user_features, *schema.context_features)]
    names += schema.event_inputs if ids else []
    for name in features.keys() - set(names):
        raise InputError(
            f"There is no feature {name!r}. The model has: {', '.join(names) or 'none'}."
        )

    times = [0] * len(ids) if times is None else list(times)
    request: dict[str, Any] = {name: [value] for name, value in features.items()}
    for name in features.keys() & schema.event_inputs.keys():
        request[name] = [values_for(name, features[name], len(ids), "event")]
    if ids and schema.history_labels and (name := event_input(schema.task.name)) not in features:
        _logger.info(f"Note: the events' outcomes count as unknown. Give the feature {name}.")
    user = None if user is None else text_of(user)
    if user is not None and user not in timeline.user_ids:
        user = standard(user)
    request |= {"history": [ids], "history_time": [times], "user": [user or ""]}
    try:
        time = request_time(time)
        request["time"] = [max(unix_seconds(times), default=0) if time is None else time]
        inputs = encode_request(schema, request)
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
            inputs, seen = (
                inputs | logged,
                timeline.items[timeline.history_rows[starts[0] : ends[0]]],
            )
            events = schema.items.decode(logged["history"][logged["history"] != PADDING])
    return Query(inputs, events, seen)


def values_for(name: str, given: Any, count: int, noun: str) -> list[Any]:
    """A feature's list, which may be written with commas. One value stands for all."""
    values = list(given) if is_list(given) else text_of(given).split(",")
    if len(values) not in (1, count):
        raise InputError(f"There are {count} {noun}s, and {name} has {len(values)} values.")
    return values * (count // len(values))


def request_time(time: int | None) -> int | None:
    """In Unix seconds."""
    return None if time is None else int(unix_seconds(time))


def logged_inputs(
    data: Split, users: np.ndarray, starts: np.ndarray, ends: np.ndarray, now: ArrayLike | None
) -> dict[str, np.ndarray]:
    """The profiles of these users, and their histories, which are these spans of the timeline's."""
    schema, timeline = data.schema, data.timeline
    now = None if now is None else np.broadcast_to(now, users.shape)
    width = padded_width(schema, ends - starts).max()
    return timeline.history(schema, starts, ends, width, now) | timeline.profile(schema, users)


def known_items(run: Run, ids: Sequence[str]) -> np.ndarray:
    """The items' indices, with a note on any that are unknown."""
    indices = run.latest_data.schema.items.encode(ids)
    if unknown := [id_ for id_, index in zip(ids, indices, strict=True) if index == UNKNOWN]:
        _logger.info(f"Note: the model doesn't know the items {', '.join(unknown)}.")
    return indices
