"""Keeps users' histories in Redis, so that a request needs only the user's id."""

import hashlib
import itertools
import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from keras_interest.errors import InputError, ServingError
from keras_interest.serving.client.transports import without_password

# An event holds the fields of a request that describe it, such as `history` and `history_time`.
Event = dict[str, Any]
TIME = "history_time"

# A log and `record` may date the same event this many seconds apart.
_SKEW = 300
_USERS_AT_ONCE = 200

# Each script runs atomically. KEYS are the user's events, profile, time of deletion, and the bound.
_RECORD = """
local bound = redis.call('GET', KEYS[4])
if not bound then return false end
redis.call('RPUSH', KEYS[1], ARGV[1])
redis.call('LTRIM', KEYS[1], -bound, -1)
return bound
"""
# ARGV are the bound, the skew, the time from which the log may lack events, the profile and the
# events. Each recent one replaces the stored event of its item that is nearest in time.
_FILL = """
local skew, since = tonumber(ARGV[2]), tonumber(ARGV[3])
local deleted, stored = tonumber(redis.call('GET', KEYS[3])), {}
local function read(text)
    local event = cjson.decode(text)
    return {text = text, item = event.history, time = event.history_time or 0}
end
for _, text in ipairs(redis.call('LRANGE', KEYS[1], 0, -1)) do
    local event = read(text)
    if event.time > math.max(0, since - skew) then table.insert(stored, event) end
end
redis.call('DEL', KEYS[1], KEYS[2])
for n = 5, #ARGV do
    local event, twin, gap = read(ARGV[n]), nil, skew + 1
    if not deleted or event.time > deleted then
        redis.call('RPUSH', KEYS[1], event.text)
        for place, other in ipairs(event.time > since - skew and stored or {}) do
            local apart = math.abs(other.time - event.time)
            if other.item == event.item and apart < gap then twin, gap = place, apart end
        end
        if twin then table.remove(stored, twin) end
    end
end
for _, event in ipairs(stored) do
    if event.time > since then redis.call('RPUSH', KEYS[1], event.text) end
end
redis.call('LTRIM', KEYS[1], -ARGV[1], -1)
if not deleted and ARGV[4] ~= '{}' then redis.call('SET', KEYS[2], ARGV[4]) end
"""


class Stored(NamedTuple):
    """A user's events, in the order in which they came, and the features of the user's profile."""

    events: list[Event]
    profile: dict[str, Any]


class Histories(Protocol):
    """What a `Client` needs of a history store."""

    def read(self, user: str) -> Stored:
        """Return what is stored of the user, which is nothing for a new one."""

    def append(self, user: str, event: Event) -> None:
        """Add an event, and drop the user's oldest one if there are too many."""

    def delete(self, user: str) -> None:
        """Remove all that is stored of the user."""


class RedisHistories:
    """A history store in Redis, which any number of clients share. `write_histories` fills it.

    Args:
        url: Such as `redis://localhost:6379/0`; or `rediss://` for TLS.
        prefix: Starts every key. Logs that share a database need different ones.
        timeout: Seconds to wait for each reply.

    Raises:
        ServingError: From any method, when Redis fails or can't be reached; and from all but
            `fill` when the store was never filled, or has lost its data.
    """

    def __init__(self, url: str, prefix: str = "keras_interest", timeout: float = 10.0) -> None:
        try:
            import redis
        except ModuleNotFoundError as error:
            raise InputError("A history store needs an extra. Run: pip install redis") from error
        self._place = f"The history store at {without_password(url).partition('?')[0]}"
        self._prefix, self._bound, self._error = prefix, f"{prefix}:max_events", redis.RedisError
        # A retry could record an event twice.
        once = redis.retry.Retry(redis.backoff.NoBackoff(), 0)
        limits = {"socket_timeout": timeout, "socket_connect_timeout": timeout, "retry": once}
        try:
            self._redis: Any = redis.Redis.from_url(url, **limits)
        except ValueError as error:
            raise InputError(
                f"{self._place} needs an address such as redis://localhost."
            ) from error
        self._record, self._fill = map(self._redis.register_script, (_RECORD, _FILL))

    def read(self, user: str) -> Stored:
        """Return the user's events and profile, which are empty for a new user."""
        events, profile, _, bound = self._keys(user)
        with self._explained():
            found = self._redis.pipeline().lrange(events, 0, -1).mget(profile, bound).execute()
        events, (profile, bound) = found
        self._check_filled(bound)
        return Stored(json.loads(b"[" + b",".join(events) + b"]"), json.loads(profile or "{}"))

    def append(self, user: str, event: Event) -> None:
        """Add an event, and drop the user's oldest one if there are too many."""
        with self._explained():
            self._check_filled(self._record(self._keys(user), [json.dumps(event)]))

    def delete(self, user: str) -> None:
        """Remove the user's events and profile. No later fill brings them back.

        For that, a hash of the id stays, with the time of the deletion.
        """
        events, profile, deleted, bound = self._keys(user)
        steps = self._redis.pipeline().delete(events, profile).set(deleted, int(time.time()))
        with self._explained():
            self._check_filled(steps.get(bound).execute()[-1])

    def fill(self, users: Iterable[tuple[str, Stored]], max_events: int) -> None:
        """Store these histories. Recorded events that they lack stay, unless those are older."""
        remaining = iter(users)
        with self._explained():
            while some := list(itertools.islice(remaining, _USERS_AT_ONCE)):
                batch = self._redis.pipeline(transaction=False)
                for user, (events, profile) in some:
                    since = max((event.get(TIME, 0) for event in events), default=0) - _SKEW
                    given = [max_events, _SKEW, since, *map(json.dumps, (profile, *events))]
                    self._fill(self._keys(user), given, batch)
                batch.execute()
            self._redis.set(self._bound, max_events)

    def _check_filled(self, bound: bytes | None) -> None:
        if bound is None:
            raise ServingError(
                f"{self._place} has no histories under the prefix {self._prefix!r}. Fill it from a "
                "run, with `keras-interest histories` or `write_histories`."
            )

    def _keys(self, user: str) -> list[str]:
        digest = hashlib.sha256(user.encode()).hexdigest()
        own = [f"events:{user}", f"profile:{user}", f"deleted:{digest}"]
        return [*(f"{self._prefix}:{key}" for key in own), self._bound]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._error as error:
            cause = str(error).rstrip(".")
            raise ServingError(f"{self._place} failed: {cause}. Check that Redis runs.") from error
