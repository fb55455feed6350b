"""Arrays with a row for each event, which may be larger than memory.

They are worked on a block at a time. One of several blocks lives in a temporary file that has no
name, and is mapped; a smaller one is an ordinary array.
"""

import itertools
import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

ROWS = 4_000_000
# Follows the cause of an error in the temporary folder.
WORKED_ON_HERE = "A large log is worked on here, or where TMPDIR says"


def spans(length: int) -> list[slice]:
    """One block after another. There is always one, if only an empty one."""
    return [slice(start, min(start + ROWS, length)) for start in range(0, max(length, 1), ROWS)]


def whole_spans(offsets: np.ndarray) -> list[slice]:
    """Blocks that divide no group, where group `g` is the rows from `offsets[g]` to the next."""
    starts = offsets[np.searchsorted(offsets, range(0, max(offsets[-1], 1), ROWS), "right") - 1]
    return [
        slice(*ends) for ends in itertools.pairwise([*np.unique(starts).tolist(), int(offsets[-1])])
    ]


def joined(parts: Iterable[np.ndarray]) -> np.ndarray:
    """As `np.concatenate`."""
    return each_joined((part,) for part in parts)[0]


def each_joined(parts: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Each of several arrays, from their parts."""
    parts = iter(parts)
    first, second = next(parts), next(parts, None)
    if second is None:
        return list(first)
    if any(array.dtype == object for array in first):  # Text has no size to give it in a file.
        return list(map(np.concatenate, zip(first, second, *parts, strict=True)))
    files = list(map(_File, first))
    for arrays in itertools.chain([first, second], parts):
        for file, array in zip(files, arrays, strict=True):
            file.write(array, file.length)
    return [file.mapped() for file in files]


def apply(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """`function(*arrays)`, for one that maps each row by itself, or leaves it out."""
    return joined(each(function, *arrays))


def each(function: Callable[..., Any], *arrays: np.ndarray) -> Iterator[Any]:
    """The function's result for each block of the arrays."""
    return (function(*(array[span] for array in arrays)) for span in spans(len(arrays[0])))


def take(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`values[rows]`."""
    return apply(values.__getitem__, rows)


def appended(values: np.ndarray, more: np.ndarray) -> np.ndarray:
    """`np.concatenate([values, more])`, where those are few."""
    *parts, last = each(np.asarray, values)
    return joined([*parts, np.concatenate([last, more])])


def numbers(length: int) -> np.ndarray:
    """`np.arange(length)`."""
    return joined(np.arange(span.start, span.stop) for span in spans(length))


def where(condition: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """The rows for which `condition(*arrays)` holds."""
    found = zip(spans(len(arrays[0])), each(condition, *arrays), strict=True)
    return joined(span.start + np.flatnonzero(chosen) for span, chosen in found)


def counts(codes: np.ndarray, size: int, rows: np.ndarray | None = None) -> np.ndarray:
    """How often each code below `size` occurs, in all rows or in these."""
    parts = each(np.asarray, codes) if rows is None else each(codes.__getitem__, rows)
    return sum(np.bincount(part, minlength=size) for part in parts)  # type: ignore[return-value]


def thinned(values: np.ndarray) -> np.ndarray:
    """At most a block of the rows, evenly spread, for an estimate."""
    return values[:: len(spans(len(values)))]


class Regrouping:
    """Moves each row to its group, and keeps their order within one, writing in sequence.

    Attributes:
        spans: The rows of each group afterwards.
    """

    def __init__(self, groups: np.ndarray, count: int) -> None:
        self._groups = groups
        ends = np.r_[0, np.cumsum(counts(groups, count))].tolist()
        self.spans = [slice(*pair) for pair in itertools.pairwise(ends)]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if len(self.spans) == 1:
            return values
        file, places = _File(values), [span.start for span in self.spans]
        for span in spans(len(self._groups)):
            groups = self._groups[span]
            ordered = values[span][np.argsort(groups.astype(np.uint16), kind="stable")]
            for group, part in enumerate(np.split(ordered, np.cumsum(np.bincount(groups))[:-1])):
                file.write(part, places[group])
                places[group] += len(part)
        return file.mapped()


class _File:
    """Holds an array like this one. It is written, since a full disk kills a process that maps."""

    def __init__(self, like: np.ndarray) -> None:
        self.length, self._row = 0, np.dtype((like.dtype, like.shape[1:]))
        with _naming_the_disk():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def write(self, rows: np.ndarray, start: int) -> None:
        with _naming_the_disk():
            self._file.seek(start * self._row.itemsize)
            self._file.write(np.ascontiguousarray(rows, self._row.base).data)
            self._file.flush()
        self.length = max(self.length, start + len(rows))

    def mapped(self) -> np.ndarray:
        with self._file as file:
            return np.frombuffer(mmap.mmap(file.fileno(), 0) if self.length else b"", self._row)


@contextmanager
def _naming_the_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"{error.strerror}. {WORKED_ON_HERE}"
        raise OSError(error.errno, cause, tempfile.gettempdir()) from None
