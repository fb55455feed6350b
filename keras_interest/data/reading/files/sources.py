"""Finds the files that a path, a folder, a glob or a list of them stands for."""

import glob
import gzip
import os
import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from keras_interest.errors import InputError

# A file, a folder, a glob, a list of those, or a DataFrame of any library that DuckDB reads.
Source = str | os.PathLike[str] | Any
_AS_OBJECTS = ("category", "period", "interval", "complex", "Sparse")


def is_on_disk(source: Source) -> bool:
    """Return whether the source is files, and not a DataFrame."""
    return isinstance(source, str | os.PathLike | list | tuple)


def name_of(source: Source) -> str:
    """Return the name by which messages refer to the source."""
    if not is_on_disk(source):
        return f"the {type(source).__name__}"
    first, *others = _listed(source)
    return f"{first} and {len(others):,} more" if others else first


def scannable(frame: Any) -> Any:
    """Return a pandas frame with its index as columns, and only types that DuckDB reads."""
    if not (type(frame).__module__.startswith("pandas") and hasattr(frame, "columns")):
        return frame
    # An index of whole numbers without a name only numbers the rows.
    levels = [frame.index.get_level_values(n) for n in range(frame.index.nlevels)]
    kept = [n for n, level in enumerate(levels) if level.name or level.dtype.kind not in "iu"]
    if kept := [n for n in kept if levels[n].name not in frame.columns]:
        frame = frame.reset_index(kept)
    # DuckDB writes Python objects as text. It refuses these types, or categories of them.
    odd = [name for name, kind in frame.dtypes.items() if kind.name.startswith(_AS_OBJECTS)]
    return frame.astype(dict.fromkeys(odd, object))


def files_of(source: Source) -> list[Path]:
    """Return the source's non-empty files. A list keeps its order; others are sorted by name."""
    found = [file for given in _listed(source) for file in _expanded(given)]
    if filled := [file for file in dict.fromkeys(found) if file.stat().st_size]:
        return filled
    raise InputError(f"{name_of(source)}: The file is empty. Give one that has rows.")


def partitioned(source: Source, expected: Collection[str]) -> list[tuple[Any, dict[str, str]]]:
    """Return each file, or the DataFrame, with the columns of folders such as `date=2024-01-31`.

    A value that all files share tells no rows apart, and is left out unless it is `expected`.
    """
    if not is_on_disk(source):
        return [(source, {})]
    found: dict[Path, dict[str, str]] = {}
    for file in files_of(source):
        pairs = (folder.partition("=") for folder in file.absolute().parent.parts)
        values = {unquote(key): unquote(value) for key, equals, value in pairs if key and equals}
        values = {k: "" if v == "__HIVE_DEFAULT_PARTITION__" else v for k, v in values.items()}
        if {"year", "month", "day"} <= values.keys():
            values.setdefault("date", "-".join(map(values.pop, ("year", "month", "day"))))
        found[file] = values
    keys = {key for values in found.values() for key in values}
    varying = {key for key in keys if len({values.get(key) for values in found.values()}) > 1}
    kept = {*varying, *expected}
    return [(file, {k: v for k, v in own.items() if k in kept}) for file, own in found.items()]


def is_gzipped(path: Path) -> bool:
    """Return whether the content is gzip. The name can't tell: `.parquet.gzip` is Parquet."""
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


@contextmanager
def unpacked(path: Path, encoding: str | None = None) -> Iterator[IO[Any]]:
    """Open a file, gzipped or not: as bytes, or as text if an encoding is given."""
    opener: Any = gzip.open if is_gzipped(path) else open
    try:
        with opener(path, "rt" if encoding else "rb", encoding=encoding) as file:
            yield file
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(
            f"{path}: This gzip file is damaged or cut off ({error}). Fetch it again."
        ) from error


def _listed(source: Source) -> list[str]:
    given = source if isinstance(source, list | tuple) else [source]
    if not given or not all(isinstance(each, str | os.PathLike) for each in given):
        raise InputError("A list must name one or more files. Give rows as a DataFrame.")
    return [os.fspath(each) for each in given]


def _expanded(given: str) -> list[Path]:
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (leaves a name such as ~$log.csv alone)
    if path.is_file():
        return [path]
    if path.is_dir():
        # Spark and file managers leave files such as _SUCCESS and .DS_Store beside the data.
        inside = (file.relative_to(path) for file in path.rglob("*"))
        found = [path / f for f in inside if not any(part[0] in "._" for part in f.parts)]
    else:
        found = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if files := sorted(filter(Path.is_file, found), key=_natural):
        return files
    cause = "The folder holds no files" if path.is_dir() else "There is no such file"
    raise InputError(f"{given}: {cause}. Check the path.")


def _natural(path: Path) -> list[Any]:
    """Return a sort key that puts day-2 before day-10."""
    parts = re.split("([0-9]+)", str(path))
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]
