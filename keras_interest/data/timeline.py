"""Holds an encoded log, from which any sample's inputs are cut when they are needed."""

import dataclasses
import functools
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, SupportsIndex

import numpy as np

from keras_interest.data import blocks
from keras_interest.schema.features import (
    PADDING,
    UNKNOWN,
    Categorical,
    MultiValued,
    Vocabulary,
    all_missing,
)
from keras_interest.schema.inputs import AGE, Axis, names_along
from keras_interest.schema.schema import Schema

_NARROWEST = 4

# A user feature's name plus this suffix holds its values from before a newer user table.
EARLIER = "-earlier"
# These keys of `Timeline.features` aren't inputs, and are there only if the log gives them.
OUTCOMES = "row-labels"  # Every label, `(N, K)`.
WEIGHTS = "row-weights"  # Each row's weight, which also makes up for any down-sampling.
POSITIONS = "row-slots"  # The index of each row's slot.
LENGTHS = "row-histories"  # The `history_lengths` of the `EventLog`.
LEARNED = "row-learned"  # While a run is continued: which labels `(N, K)` it has already learned.
ITEMS = "row-items"  # Each row's item, where those that the schema lacks follow its own indices.


@dataclasses.dataclass(frozen=True, repr=False)
class Timeline:
    """An encoded log: flat arrays with a row for each event, sorted by user and time.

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
        texts: Each item's text by its id, where the item table has any.
        later_ids: The ids of the items that the schema lacks, in the order of their indices.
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
    texts: Mapping[str, str] = dataclasses.field(default_factory=dict)
    later_ids: Sequence[str] = ()
    folder: Path | None = None

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # A process that is handed this maps the same files, and gets no copy of them.
        return (Timeline.load, (self.folder,)) if self.folder else super().__reduce_ex__(protocol)

    def users_of(self, rows: np.ndarray) -> np.ndarray:
        """Return the number of each row's user."""
        return np.searchsorted(self.offsets, rows, side="right") - 1

    def history_rows_in(self, span: slice) -> np.ndarray:
        """Return those of the `history_rows` that lie in a span of rows."""
        return self.history_rows[slice(*self.history_rows.searchsorted([span.start, span.stop]))]

    def history_spans(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return where each row's whole history starts and ends in `history_rows`."""
        starts = np.searchsorted(self.history_rows, self.offsets[self.users_of(rows)])
        ends = np.searchsorted(self.history_rows, self.cutoffs[rows])
        return self._of_one_history(starts, ends, rows), ends

    def _of_one_history(self, starts: np.ndarray, ends: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Move the starts forward, so that each span holds only its row's ready-made history."""
        if LENGTHS not in self.features:
            return starts
        return np.maximum(starts, ends - np.abs(self.features[LENGTHS][rows]))

    def outcomes(self, rows: np.ndarray) -> np.ndarray:
        """Return the labels `(N, K)` of these rows. A missing one is −1."""
        return self.features.get(OUTCOMES, self.labels[:, None])[rows].astype(np.float32)

    def weights(self, rows: np.ndarray) -> np.ndarray:
        """Return the weight of each of these rows, which makes up for any down-sampling."""
        given = self.features.get(WEIGHTS)
        return np.ones(len(rows), np.float32) if given is None else given[rows]

    def widths(self, schema: Schema, rows: np.ndarray) -> np.ndarray:
        """Return the width that each row's history is padded to."""
        spans = blocks.each(self.history_spans, rows)
        return blocks.joined(padded_width(schema, ends - starts) for starts, ends in spans)

    def inputs(self, schema: Schema, rows: np.ndarray, width: int) -> dict[str, np.ndarray]:
        """Return a model's inputs for these rows, padded on the right, without candidates."""
        starts, ends = self.history_spans(rows)
        inputs = self.history(schema, starts, ends, width, self.seconds[self.cutoffs[rows]])
        inputs |= self.profile(schema, self.users_of(rows))
        of_rows = set(names_along(Axis.REQUEST, schema.inputs)) - inputs.keys()
        return inputs | {name: self.features[name][rows] for name in sorted(of_rows)}

    def own_candidates(self, schema: Schema, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the candidate inputs `(B, 1)` that these rows were logged with."""
        logged = self.features | {"candidates": self.items}
        return {n: logged[n][rows][:, None] for n in names_along(Axis.CANDIDATE, schema.inputs)}

    def spans_until(
        self, schema: Schema, users: np.ndarray, until: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return where these users' events, or those up to a time, lie in `history_rows`.

        A log without times has no later events.
        """
        starts, ends = (np.searchsorted(self.history_rows, self.offsets[users + n]) for n in (0, 1))
        if until is not None and schema.has_times:
            ends = np.searchsorted(self._history_keys, moment_keys(users, until), "right")
        return self._of_one_history(starts, ends, self.history_rows[ends - 1]), ends

    @functools.cached_property
    def _history_keys(self) -> np.ndarray:
        return blocks.apply(
            lambda rows: moment_keys(self.users_of(rows), self.seconds[rows]), self.history_rows
        )

    def profile(self, schema: Schema, users: np.ndarray) -> dict[str, np.ndarray]:
        """Return the inputs that describe these users: their ids and their features."""
        inputs = {f.name: self.features[f.name][users] for f in schema.user_features}
        return inputs if schema.users is None else inputs | {"user": self.user_indices[users]}

    def history(
        self,
        schema: Schema,
        starts: np.ndarray,
        ends: np.ndarray,
        width: int,
        now: np.ndarray | None = None,
    ) -> dict[str, np.ndarray]:
        """Return the history inputs of these spans. By default, ages count from the last event."""
        now = self.seconds[self.history_rows[ends - 1]] if now is None else now
        real, events = self._latest(starts, ends, width, schema.max_history)
        inputs = {"history": np.where(real, self.items[events], np.int32(PADDING))}
        if schema.has_ages:
            ages = real * np.maximum(now[:, None] - self.seconds[events], 0)
            inputs[AGE.name] = ages.astype(np.float32)
        for name, feature in schema.event_inputs.items():
            inputs[name] = all_missing(feature, *real.shape)
            inputs[name][real] = self.features[name][events[real]]
        return inputs

    def of_positives(self, starts: np.ndarray, ends: np.ndarray) -> tuple["Timeline", Any, Any]:
        """Return a timeline whose histories have only the positives, and these spans within it."""
        timeline, before = self._positives
        return timeline, before[starts], before[ends]

    @functools.cached_property
    def _positives(self) -> tuple["Timeline", np.ndarray]:
        kept = self.labels[self.history_rows]
        return self.changed(history_rows=self.history_rows[kept]), np.r_[0, np.cumsum(kept)]

    def latest_items(self, starts: np.ndarray, ends: np.ndarray, width: int) -> np.ndarray:
        """Return the latest `width` items of each of these spans, padded on the right."""
        real, events = self._latest(starts, ends, width, width)
        return np.where(real, self.items[events], np.int32(PADDING))

    def _latest(self, starts: np.ndarray, ends: np.ndarray, width: int, most: int) -> list[Any]:
        """Return which of `width` places hold one of a span's `most` latest rows, and those."""
        lengths = np.minimum(ends - starts, min(width, most))
        real = np.arange(width) < lengths[:, None]
        places = np.where(real, (ends - lengths)[:, None] + np.arange(width), 0)
        return [real, self.history_rows[places]]

    def has_seen(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return whether each of `items` `(B, N)` is in the whole history of `rows` `(B,)`."""
        pairs, first_rows = self._first_meetings
        asked = (self.users_of(rows)[:, None] << 32) + items
        found = np.minimum(np.searchsorted(pairs, asked), len(pairs) - 1)
        return (pairs[found] == asked) & (first_rows[found] < self.cutoffs[rows][:, None])

    def seen_items(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct items in each row's whole history, as (index in `rows`, item)."""
        pairs, first_rows = self._first_meetings
        users = self.users_of(rows)
        starts, ends = np.searchsorted(pairs, [users << 32, (users + 1) << 32])
        indices = np.repeat(np.arange(len(rows)), ends - starts)
        found = np.arange(len(indices)) + (ends - np.cumsum(ends - starts))[indices]
        earlier = first_rows[found] < self.cutoffs[rows][indices]
        return indices[earlier], pairs[found[earlier]] & 0xFFFFFFFF

    @functools.cached_property
    def _first_meetings(self) -> list[np.ndarray]:
        """The sorted (user, item) pairs, and the row in which each first occurs."""

        def of_block(span: slice) -> list[np.ndarray]:
            rows = self.history_rows_in(span)
            pairs, firsts = np.unique((self.users_of(rows) << 32) + self.items[rows], True)
            return [pairs, rows[firsts]]

        return blocks.each_joined(map(of_block, blocks.whole_spans(self.offsets)))

    @property
    def own_items(self) -> np.ndarray:
        """Each row's item. One that the schema lacks has an index past its last, and not 1."""
        return self.features.get(ITEMS, self.items)

    def with_items(self, items: np.ndarray, catalogue: Vocabulary, known: Vocabulary) -> "Timeline":
        """Return the timeline with these `items` of a `catalogue` that goes on from the `known`."""
        features = {name: values for name, values in self.features.items() if name != ITEMS}
        if later_ids := catalogue.values[len(known) :]:
            features[ITEMS], items = items, _known(items, known)
        return self.changed(items=items, features=features, later_ids=later_ids)

    def known_to(self, schema: Schema, grown: Schema) -> "Timeline":
        """Return events of the `grown` schema as an earlier one has them: the rest is unknown."""

        features = {n: self.features.get(n + EARLIER, self.features[n]) for n in self.features}
        features |= {
            name: _known(features[name], feature.vocabulary)
            for name, feature in schema.feature_inputs.items()
            if isinstance(feature, Categorical | MultiValued)
        }
        users = _known(self.user_indices, schema.users) if schema.users else self.user_indices
        timeline = self.changed(user_indices=users, features=features)
        return timeline.with_items(self.items, grown.items, schema.items)

    def with_stranger(self, schema: Schema) -> "Timeline":
        """Return the timeline with one more user, who has no events and no profile."""
        features = self.features | {
            f.name: np.concatenate([self.features[f.name], all_missing(f, 1)])
            for f in schema.user_features
        }
        return self.changed(
            offsets=np.r_[self.offsets, self.offsets[-1]],
            user_indices=np.r_[self.user_indices, np.int32(UNKNOWN)],
            user_ids=[*self.user_ids, ""],
            features=features,
        )

    def changed(self, **arrays: Any) -> "Timeline":
        """Return a copy with these attributes replaced. It is no longer tied to a folder."""
        return dataclasses.replace(self, **arrays, folder=None)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return every array, by name."""
        features = {f"features/{name}": values for name, values in self.features.items()}
        return {name: getattr(self, name) for name in _ARRAYS} | features

    def equals(self, other: "Timeline") -> bool:
        """Return whether both timelines hold the same events, split in the same way."""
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
        names = {name: getattr(self, name) for name in ("user_ids", "texts", "later_ids")}
        names["features"] = list(self.features)
        (folder / "names.json").write_text(json.dumps(names), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> "Timeline":
        """Map the arrays that `save` wrote into memory."""

        def array(name: str) -> np.ndarray:
            return np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r", allow_pickle=False))

        names = json.loads((folder / "names.json").read_text(encoding="utf-8"))
        features = {name: array(f"feature{i}") for i, name in enumerate(names.pop("features"))}
        arrays: Any = {name: array(file) for name, file in _ARRAYS.items()}
        names["user_ids"] = list(map(sys.intern, names["user_ids"]))
        return cls(**arrays, **names, features=features, folder=folder.resolve())


def in_histories(schema: Schema, labels: np.ndarray, features: dict[str, np.ndarray]) -> np.ndarray:
    """Return whether each row may enter a history."""
    if LENGTHS in features:
        return features[LENGTHS] < 0
    return labels | (schema.task.implicit or bool(schema.history_labels))


def padded_width(schema: Schema, lengths: np.ndarray) -> np.ndarray:
    """Round histories' lengths up to one of a few widths, so that JAX seldom compiles anew."""
    doublings = np.ceil(np.log2(np.maximum(lengths, _NARROWEST)))
    return np.minimum(2**doublings, schema.max_history).astype(np.int32)


def moment_keys(users: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Return one number for each event that sorts by user, then by time within ±2³⁴ seconds."""
    return (users.astype(np.int64) << 35) + np.clip(seconds, -(2**34), 2**34 - 1)


def _known(indices: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    return blocks.apply(lambda x: np.where(x < vocabulary.size, x, np.int32(UNKNOWN)), indices)


def _write(path: Path, values: np.ndarray) -> None:
    # Given a real file, NumPy writes through C's buffer, and misses a full disk at its last flush.
    with path.open("wb") as file:
        np.save(SimpleNamespace(write=file.write), values, allow_pickle=False)


# Each array's file. Their names are part of the run format.
_ARRAYS = {f.name: f.name for f in dataclasses.fields(Timeline) if f.type is np.ndarray}
_ARRAYS["history_rows"] = "remembered"
