"""Works on arrays with a row for each event, which may be larger than memory.

They are processed a block of rows at a time. An array of several blocks is mapped from an unnamed
temporary file, and a smaller one is an ordinary array.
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
    """Return a slice for each block of so many rows. There is always one, even if it is empty."""
    return [slice(start, min(start + ROWS, length)) for start in range(0, max(length, 1), ROWS)]


def whole_spans(offsets: np.ndarray) -> list[slice]:
    """Return blocks that divide no group. Group `g` is the rows from `offsets[g]` to the next."""
    starts = offsets[np.searchsorted(offsets, range(0, max(offsets[-1], 1), ROWS), "right") - 1]
    return [
        slice(*ends) for ends in itertools.pairwise([*np.unique(starts).tolist(), int(offsets[-1])])
    ]


def joined(parts: Iterable[np.ndarray]) -> np.ndarray:
    """Concatenate the parts, in a temporary file if there are several."""
    return each_joined((part,) for part in parts)[0]


def each_joined(parts: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Concatenate several arrays at once. Each part holds the next piece of every array."""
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
    """Compute `function(*arrays)` by blocks. The function must map or drop each row by itself."""
    return joined(each(function, *arrays))


def each(function: Callable[..., Any], *arrays: np.ndarray) -> Iterator[Any]:
    """Yield the function's result for each block of the arrays."""
    return (function(*(array[span] for array in arrays)) for span in spans(len(arrays[0])))


def take(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Compute `values[rows]`, a block at a time."""
    return apply(values.__getitem__, rows)


def compress(chosen: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Compute `values[chosen]` for a mask, a block at a time."""
    return apply(np.ndarray.__getitem__, values, chosen)


def appended(values: np.ndarray, more: np.ndarray) -> np.ndarray:
    """Return `values` with a few `more` rows at the end."""
    *parts, last = each(np.asarray, values)
    return joined([*parts, np.concatenate([last, more])])


def numbers(length: int) -> np.ndarray:
    """Compute `np.arange(length)`, a block at a time."""
    return joined(np.arange(span.start, span.stop) for span in spans(length))


def where(condition: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """Return the numbers of the rows for which `condition(*arrays)` holds."""
    found = zip(spans(len(arrays[0])), each(condition, *arrays), strict=True)
    return joined(span.start + np.flatnonzero(chosen) for span, chosen in found)


def counts(codes: np.ndarray, size: int, rows: np.ndarray | None = None) -> np.ndarray:
    """Count how often each code below `size` occurs, in all rows or in the given ones."""
    parts = each(np.asarray, codes) if rows is None else each(codes.__getitem__, rows)
    return sum(np.bincount(part, minlength=size) for part in parts)  # type: ignore[return-value]


def thinned(values: np.ndarray) -> np.ndarray:
    """Return at most a block of the rows, evenly spread, to estimate something from."""
    return values[:: len(spans(len(values)))]


class Regrouping:
    """Reorders arrays so that each group's rows stand together, in their original order.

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
    """A temporary file for one array. It is mapped only once written, since a full disk is fatal.

    Writing through a memory map to a full disk would kill the process, and raise no error.
    """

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
