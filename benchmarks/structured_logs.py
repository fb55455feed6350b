"""Generates six logs, each with the one structure that a model's paper claims to use.

A user has a run of views, and then one order, which is all that a model predicts. Only the
structure tells what is in the order. The views themselves are drawn at random.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

USERS, ORDER = 12_000, 3
_MINUTE, _DAY = 60, 86_400


class Log(NamedTuple):
    """Each user's `views` `(U, T)` and `order` `(U, ORDER)`, and whatever else the structure needs.

    Attributes:
        per_category: Item `i` is in the category `i // per_category`.
        pauses: The seconds before each view. By default a minute.
        devices: Each view's device. The user's own is device 0 or 1, by the parity of the user.
    """

    views: np.ndarray
    order: np.ndarray
    per_category: int = 1
    pauses: np.ndarray | None = None
    devices: np.ndarray | None = None

    def tables(self) -> dict[str, pd.DataFrame | None]:
        """Return the `events`, `items` and `users`, as `read_events` takes them."""
        users, items = np.arange(len(self.views)), np.hstack([self.views, self.order])
        pauses = np.full(self.views.shape, _MINUTE) if self.pauses is None else self.pauses
        pauses = np.hstack(
            [pauses, np.tile(_MINUTE * np.eye(1, ORDER, dtype=int), (len(users), 1))]
        )
        # Orders are an hour apart, so that the split by time is also one by user.
        times = 1_700_000_000 + 3600 * users[:, None] + pauses.cumsum(1) - pauses.sum(1)[:, None]
        types = ["view"] * self.views.shape[1] + ["purchase"] * ORDER
        events = pd.DataFrame({"user_id": users.repeat(len(types)), "item_id": items.ravel()})
        events = events.assign(timestamp=times.ravel(), event_type=types * len(users))
        ids, profiles, catalogue = np.unique(items), None, None
        if self.per_category > 1:
            categories = [f"c{item // self.per_category}" for item in ids]
            catalogue = pd.DataFrame({"item_id": ids, "category": categories})
        if self.devices is not None:
            names = np.array(["phone", "tablet"])
            events["device"] = names[np.pad(self.devices, [(0, 0), (0, ORDER)])].ravel()
            profiles = pd.DataFrame({"user_id": users, "own_device": names[users % 2]})
        return {"events": events, "items": catalogue, "users": profiles}


def _picked(random: np.random.Generator, items: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Draw each user's order from the `items` `(U, N)`, by weight and without replacement."""
    keys = weights / random.exponential(size=items.shape)
    return np.take_along_axis(items, np.argsort(-keys, axis=1)[:, :ORDER], axis=1)


def several_interests(random: np.random.Generator) -> Log:
    """Thirty views spread over 500 categories. The order is from some of those categories."""
    views = random.integers(1000, size=(USERS, 30))
    return Log(views, _picked(random, views ^ 1, np.ones(1)), per_category=2)


def drift(random: np.random.Generator) -> Log:
    """Three interests take turns at random, and in each the taste jumps among 40 styles.

    It jumps after every second view, on average. The order holds the style that each has reached.
    """
    turns = np.eye(ORDER, dtype=int)[random.choice(ORDER, (USERS, 30), p=[0.6, 0.25, 0.15])]
    jumps = turns * (random.random(turns.shape) < 0.5) * random.integers(1, 40, turns.shape)
    categories = np.argsort(random.random((USERS, 1, 4)), axis=2)[..., :ORDER]
    items = 40 * categories + (random.integers(40, size=categories.shape) + jumps.cumsum(1)) % 40
    return Log((items * turns).sum(-1), items[:, -1], per_category=40)


def sessions(random: np.random.Generator) -> Log:
    """Five visits in any order: two of a single view, and three of four to ten. Each counts alike.

    An earlier visit, which doesn't count, fills the history up.
    """
    lengths = np.hstack([np.ones((USERS, 2), int), random.integers(4, 11, (USERS, 3))])
    lengths = np.column_stack([32 - lengths.sum(1), random.permuted(lengths, axis=1)])
    visits = np.repeat(np.tile(np.arange(6), USERS), lengths.ravel()).reshape(USERS, -1)
    views = random.integers(200, size=visits.shape)
    pauses = np.where(np.diff(visits, axis=1, prepend=0), _DAY, _MINUTE)
    weights = (visits > 0) / np.take_along_axis(lengths, visits, axis=1)
    return Log(views, _picked(random, views ^ 1, weights), 2, pauses)


def order(random: np.random.Generator) -> Log:
    """Twenty views. The order is from their categories, and mostly from the latest ones'."""
    views = random.integers(200, size=(USERS, 20))
    return Log(views, _picked(random, views ^ 1, 1.6 ** np.arange(20)), per_category=2)


def noise(random: np.random.Generator) -> Log:
    """Twenty views on a shared account. The order follows only those on the user's own device."""
    views = random.integers(200, size=(USERS, 20))
    is_own = random.permuted(np.tile(np.arange(20) < 8, (USERS, 1)), axis=1)
    devices = (np.arange(USERS)[:, None] + ~is_own) % 2
    return Log(views, _picked(random, views ^ 1, is_own), 2, devices=devices)


def old_events(random: np.random.Generator) -> Log:
    """A hundred views, spread over 500 categories. The order follows those that aren't recent."""
    views = random.integers(1000, size=(USERS, 100))
    return Log(views, _picked(random, views ^ 1, np.arange(100) < 80), per_category=2)


LOGS: dict[str, Callable[[np.random.Generator], Log]] = {
    "din": several_interests,
    "dien": drift,
    "dsin": sessions,
    "bst": order,
    "dcgn": noise,
    "sim": old_events,
}
