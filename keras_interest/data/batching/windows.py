"""Gives a user's events one history between them, so that a causal model encodes it once."""

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.timeline import Timeline, padded_width
from keras_interest.schema.inputs import PLACES
from keras_interest.schema.schema import Schema

_WITH_REPEATS = 8


class Windows:
    """Stretches of at most `max_history` events, each with the samples that are predicted from it.

    A sample whose history fits sees all of it. In a longer one, windows overlap by half, so each
    sample sees at least half of `max_history` events, and the user's latest sees the whole.

    Where users come back to items, a window has only eight samples. A longer one would put an
    item's repeats into one batch, and Adam takes no longer a step for ten of them than for one.

    Attributes:
        numbers: The number of each row's window.
        widths: The `padded_width` of each row's window.
    """

    def __init__(self, timeline: Timeline, schema: Schema, rows: np.ndarray) -> None:
        self._timeline, self._schema, self._rows = timeline, schema, rows
        found = blocks.each_joined(map(self._of_block, blocks.spans(len(rows))))
        self.numbers, self.widths, self._window_starts, self._ends = found

    def _of_block(self, span: slice) -> list[np.ndarray]:
        starts, ends = self._timeline.history_spans(self._rows[span])
        limit = self._schema.max_history
        later, half = _latest(ends, starts) - ends, max(limit // 2, 1)
        fits = ends - starts <= limit
        if self._schema.exclude_seen:
            number = np.where(fits, -1, later // half)
        else:
            number = later // min(half, _WITH_REPEATS)
        windows = span.start + np.cumsum(_changes(starts) | _changes(fits) | _changes(number)) - 1
        window_ends = _latest(ends, windows)
        window_starts = np.maximum(starts, window_ends - limit)
        return [
            windows,
            padded_width(self._schema, window_ends - window_starts),
            window_starts,
            ends,
        ]

    def together(self, rows: np.ndarray) -> np.ndarray:
        """Return whether each pair of these rows of the timeline shares a window, as `(B, B)`."""
        numbers = self.numbers[np.searchsorted(self._rows, rows.astype(self._rows.dtype))]
        return numbers[:, None] == numbers

    def inputs(self, samples: np.ndarray, width: int, spare: int) -> dict[str, np.ndarray]:
        """Return the samples' own inputs, their windows `(W, T)`, and their places in those.

        `W` is rounded up to one of a few even numbers, so that JAX compiles seldom, plus `spare`.
        """
        timeline, rows = self._timeline, self._rows[samples]
        changes = _changes(self.numbers[samples])
        lasts = np.r_[np.flatnonzero(changes)[1:], len(samples)] - 1
        step = 2 ** max(1, len(lasts).bit_length() - 2)
        lasts = np.pad(lasts, (0, -len(lasts) % step + spare), "edge")

        starts, ends = self._window_starts[samples], self._ends[samples]
        now = timeline.seconds[timeline.cutoffs[rows[lasts]]]
        windows = timeline.history(self._schema, starts[lasts], ends[lasts], width, now)
        places = np.where(ends > starts, (np.cumsum(changes) - 1) * width + ends - starts - 1, -1)
        return timeline.inputs(self._schema, rows, 0) | windows | {PLACES: places.astype(np.int32)}


def _changes(values: np.ndarray) -> np.ndarray:
    return np.r_[True, values[1:] != values[:-1]]


def _latest(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each value, the greatest in its run of equal `groups`."""
    changes = _changes(groups)
    return np.maximum.reduceat(values, np.flatnonzero(changes))[np.cumsum(changes) - 1]
