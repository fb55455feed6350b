"""An encoded log, from which any sample's inputs are cut when they are needed."""

import dataclasses
import functools
import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any, SupportsIndex

import numpy as np

from keras_interest.schema.features import PADDING, all_missing
from keras_interest.schema.inputs import AGE, Axis, names_along
from keras_interest.schema.schema import Schema

_NARROWEST = 4


@dataclasses.dataclass(frozen=True, repr=False)
class Timeline:
    """Flat arrays with a row for each event, sorted by user and time.

    Attributes:
        offsets: User `u` owns rows `offsets[u]` to `offsets[u + 1]`.
        items: Each row's index in the schema's items.
        seconds: Each row's Unix time, where the schema has times.
        labels: Whether each row was clicked or liked.
        parts: The part of the split that each row is in.
        is_sample: Whether each row is something to predict.
        groups: The first row of each row's impression.
        cutoffs: Each row's history comes from its user's rows before this one.
        history_rows: The rows that may enter a history, in order.
        user_indices: Each user's index in the schema's users.
        user_ids: Each user's id.
        features: Encoded values by input name: a row for each user, or else for each event.
        folder: Where the arrays are mapped from, if they are.
    """

    offsets: np.ndarray
    items: np.ndarray
    seconds: np.ndarray
    labels: np.ndarray
    parts: np.ndarray
    is_sample: np.ndarray
    groups: np.ndarray
    cutoffs: np.ndarray
    history_rows: np.ndarray
    user_indices: np.ndarray
    user_ids: list[str]
    features: dict[str, np.ndarray]
    folder: Path | None = None

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # A process that is handed this maps the same files, and gets no copy of them.
        return (Timeline.load, (self.folder,)) if self.folder else super().__reduce_ex__(protocol)

    def users_of(self, rows: np.ndarray) -> np.ndarray:
        """The user of each row."""
        return np.searchsorted(self.offsets, rows, side="right") - 1

    def history_spans(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each row's whole history starts and ends in `history_rows`."""
        starts = np.searchsorted(self.history_rows, self.offsets[self.users_of(rows)])
        return starts, np.searchsorted(self.history_rows, self.cutoffs[rows])

    def widths(self, schema: Schema, rows: np.ndarray) -> np.ndarray:
        """Each row's length of history, rounded up to one of a few so that JAX compiles seldom."""
        starts, ends = self.history_spans(rows)
        doublings = np.ceil(np.log2(np.maximum(ends - starts, _NARROWEST)))
        return np.minimum(2**doublings, schema.max_history).astype(np.int32)

    def inputs(self, schema: Schema, rows: np.ndarray, width: int) -> dict[str, np.ndarray]:
        """A model's inputs for these rows, but for the candidates. Padding is on the right."""
        starts, ends = self.history_spans(rows)
        inputs = self._history(schema, starts, ends, width, self.seconds[self.cutoffs[rows]])
        inputs |= self.profile(schema, self.users_of(rows))
        of_rows = set(names_along(Axis.REQUEST, schema.inputs)) - inputs.keys()
        return inputs | {name: self.features[name][rows] for name in sorted(of_rows)}

    def own_candidates(self, schema: Schema, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The candidates' inputs `(B, 1)` that these rows were logged with."""
        logged = self.features | {"candidates": self.items}
        return {n: logged[n][rows][:, None] for n in names_along(Axis.CANDIDATE, schema.inputs)}

    def latest(
        self, schema: Schema, user: int, time: int | None = None
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """A user's history inputs at `time`, and all their items until then.

        By default the time is their last event's. A log without times has no later events.
        """
        start, end = np.searchsorted(self.history_rows, self.offsets[user : user + 2])
        if time is not None and schema.has_times:
            end = start + np.searchsorted(self.seconds[self.history_rows[start:end]], time, "right")
        now = self.seconds[self.history_rows[[end - 1]]] if time is None else np.array([time])
        inputs = self._history(schema, np.array([start]), np.array([end]), schema.max_history, now)
        return inputs, self.items[self.history_rows[start:end]]

    def profile(self, schema: Schema, users: np.ndarray) -> dict[str, np.ndarray]:
        """The inputs that describe these users."""
        inputs = {f.name: self.features[f.name][users] for f in schema.user_features}
        return inputs if schema.users is None else inputs | {"user": self.user_indices[users]}

    def _history(
        self, schema: Schema, starts: np.ndarray, ends: np.ndarray, width: int, now: np.ndarray
    ) -> dict[str, np.ndarray]:
        lengths = np.minimum(ends - starts, min(width, schema.max_history))
        real = np.arange(width) < lengths[:, None]
        events = self.history_rows[np.where(real, (ends - lengths)[:, None] + np.arange(width), 0)]
        inputs = {"history": np.where(real, self.items[events], np.int32(PADDING))}
        if schema.has_times:
            ages = real * np.maximum(now[:, None] - self.seconds[events], 0)
            inputs[AGE.name] = ages.astype(np.float32)
        for name, feature in schema.event_inputs.items():
            inputs[name] = all_missing(feature, *real.shape)
            inputs[name][real] = self.features[name][events[real]]
        return inputs

    def has_seen(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Whether each of `items` `(B, N)` is anywhere in the whole history of `rows` `(B,)`."""
        pairs, first_rows = self._first_meetings
        asked = (self.users_of(rows)[:, None] << 32) + items
        found = np.minimum(np.searchsorted(pairs, asked), len(pairs) - 1)
        return (pairs[found] == asked) & (first_rows[found] < self.cutoffs[rows][:, None])

    def seen_items(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every distinct item in the whole history of each row: indices in `rows`, and items."""
        pairs, first_rows = self._first_meetings
        users = self.users_of(rows)
        starts, ends = np.searchsorted(pairs, [users << 32, (users + 1) << 32])
        indices = np.repeat(np.arange(len(rows)), ends - starts)
        found = np.arange(len(indices)) + (ends - np.cumsum(ends - starts))[indices]
        earlier = first_rows[found] < self.cutoffs[rows][indices]
        return indices[earlier], pairs[found[earlier]] & 0xFFFFFFFF

    @functools.cached_property
    def _first_meetings(self) -> tuple[np.ndarray, np.ndarray]:
        """Sorted (user, item) pairs, and the row in which each first occurs."""
        pairs = (self.users_of(self.history_rows) << 32) + self.items[self.history_rows]
        pairs, firsts = np.unique(pairs, return_index=True)
        return pairs, self.history_rows[firsts]

    def arrays(self) -> dict[str, np.ndarray]:
        """Every array, by name."""
        features = {f"features/{name}": values for name, values in self.features.items()}
        return {name: getattr(self, name) for name in _ARRAYS} | features

    def equals(self, other: "Timeline") -> bool:
        """Whether both hold the same events, split in the same way."""
        mine, theirs = self.arrays(), other.arrays()
        return mine.keys() == theirs.keys() and all(
            np.array_equal(mine[n], theirs[n]) for n in mine
        )

    def save(self, folder: Path) -> None:
        """Write a `.npy` file for each array. Nothing is pickled."""
        folder.mkdir()
        for name, file in _ARRAYS.items():
            _write(folder / f"{file}.npy", getattr(self, name))
        for number, values in enumerate(self.features.values()):
            _write(folder / f"feature{number}.npy", values)
        names = {"user_ids": self.user_ids, "features": list(self.features)}
        (folder / "names.json").write_text(json.dumps(names), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> "Timeline":
        """Map the arrays that `save` wrote into memory."""

        def array(name: str) -> np.ndarray:
            return np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r", allow_pickle=False))

        names = json.loads((folder / "names.json").read_text(encoding="utf-8"))
        features = {name: array(f"feature{i}") for i, name in enumerate(names["features"])}
        arrays = {name: array(file) for name, file in _ARRAYS.items()}
        return cls(**arrays, user_ids=names["user_ids"], features=features, folder=folder.resolve())


def _write(path: Path, values: np.ndarray) -> None:
    # Given a real file, NumPy writes through C's buffer, and misses a full disk at its last flush.
    with path.open("wb") as file:
        np.save(SimpleNamespace(write=file.write), values, allow_pickle=False)


# Each array's file. Their names are part of the run format.
_ARRAYS = {f.name: f.name for f in dataclasses.fields(Timeline) if f.type is np.ndarray}
_ARRAYS["history_rows"] = "remembered"
