"""Completes a request from a history store, and turns a caller's event into a stored one."""

import time
from collections.abc import Mapping
from typing import Any

from keras_interest.errors import InputError
from keras_interest.schema.inputs import AGE, Axis, Fields, Outcomes, event_input, names_along
from keras_interest.schema.normalisation import is_list, normalised, one_value
from keras_interest.serving.client.histories import TIME, Event, Histories
from keras_interest.serving.client.padding import Request, as_stored, as_text


def user_key(user: Any) -> str:
    """Return the user's id as a run spells it."""
    try:
        key = normalised(as_text(one_value("user", user)))
    except TypeError as error:
        raise InputError(f"user can't take {user!r}: {error}.") from error
    if not key:
        raise InputError(f"Give a user's id, not {user!r}.")
    return key


def lacks_history(request: Request) -> bool:
    """Return whether the request names a user, and brings no event of its own."""
    history, user = request.get("history"), request.get("user")
    is_empty = history is None or (is_list(history) and not len(history))
    return is_empty and user is not None and not (isinstance(user, str) and not user)


def completed(request: Request, fields: Fields, store: Histories) -> Request:
    """Return the request with its user's events up to its time, and the profile that it omits."""
    events, profile = store.read(user_key(request["user"]))
    events = sorted(events, key=lambda event: event.get(TIME, 0))
    if request.get("time") is not None:
        until = as_stored("time", request["time"], AGE.fields[TIME])
        events = [event for event in events if event.get(TIME, 0) <= until]
    own = {name: [event.get(name) for event in events] for name in names_along(Axis.EVENT, fields)}
    if None in own.get(TIME, ()):
        raise InputError("This model uses times, and the store was filled from a run without any.")
    given = {name: value for name, value in request.items() if value is not None}
    return {name: profile[name] for name in profile.keys() & fields.keys()} | given | own


def event_from(item: Any, when: Any, features: Mapping[str, Any], fields: Fields) -> Event:
    """Check an event against the model's inputs, since a bad one would fail its user's requests."""
    fields = fields | AGE.fields
    event = {"history": one_value("item", item), TIME: time.time() if when is None else when}
    known = [name for name in names_along(Axis.EVENT, fields) if name not in event]
    for name, value in features.items():
        if (key := name if name in known else event_input(name)) not in known:
            names = ", ".join(name.removeprefix(event_input("")) for name in known) or "none"
            raise InputError(f"An event has no feature {name!r}. This model's are: {names}.")
        event[key] = value
    for name in (
        name for name in known if isinstance(fields[name], Outcomes) and name not in event
    ):
        raise InputError(
            "This model uses the outcome of each event. Give "
            f"{name.removeprefix(event_input(''))}, with 1, 0, or None where it is unknown."
        )
    event = {name: as_stored(name, value, fields[name]) for name, value in event.items()}
    if not event["history"]:
        raise InputError(f"Give an item's id, not {item!r}.")
    return event
