"""Reads a file that gives each item a vector, such as a language model's."""

import os
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from keras_interest.data.column_roles import ColumnRoles
from keras_interest.data.columns import Column
from keras_interest.data.log import SideTable
from keras_interest.data.reading.files.database import connect
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.side_tables import id_column, without_index
from keras_interest.data.reading.values.features import read_column
from keras_interest.data.reading.values.ids import read_ids
from keras_interest.errors import InputError
from keras_interest.settings.sections import Reading

# The name of the feature that the setting of the same name gives.
ITEM_VECTORS = "item_vectors"
VECTOR_FILES = (ITEM_VECTORS, "teacher_vectors", "image_vectors")


def read_vector_files(
    reading: Reading, log_column: str, *known: Iterable[str]
) -> dict[str, SideTable]:
    """Return a table of one column for each setting that names a file of vectors.

    A file is an `.npz` with the arrays `ids` and `vectors`. Or it is a table with an id column, and
    either one column of vectors or a column for each of their numbers.

    Args:
        reading: The settings.
        log_column: The name of the log's item column.
        *known: Groups of item ids. A file may have no other ids.
    """
    files = {name: os.fspath(file) for name in VECTOR_FILES if (file := getattr(reading, name))}
    ids = set[str]().union(*known) if files else set()
    return {name: _read(file, name, log_column, ids) for name, file in files.items()}


def _read(file: str, name: str, log_column: str, known: set[str]) -> SideTable:
    warnings: list[str] = []
    if file.lower().endswith(".npz"):
        ids, vectors = _from_arrays(file)
    else:
        with connect() as database:
            table = Table(database, file, Reading())
            ids, vectors = _from_table(table, log_column, known)
            warnings = table.warnings
    if unknown := [id_ for id_ in ids if id_ not in known]:
        raise InputError(
            f"{file}: {len(unknown):,} of its {len(ids):,} ids, such as {unknown[0]!r:.80}, aren't "
            "those of any item. Write ids as the log does, and leave other items out."
        )
    distinct, counts = np.unique(ids, return_counts=True)
    if counts.max() > 1:
        raise InputError(
            f"{file}: The id {distinct[counts.argmax()]!r:.80} has several vectors. Give each one."
        )
    values = np.vstack([vectors, np.full_like(vectors[:1], np.nan)])
    column = Column(name, "vector", values, np.arange(len(values)))
    return SideTable(ids, [column], ColumnRoles(), warnings)


def _from_arrays(file: str) -> tuple[np.ndarray, np.ndarray]:
    remedy = "Write it with numpy.savez(file, ids=..., vectors=...), the ids as an array of str."
    try:
        with np.load(Path(file).expanduser(), allow_pickle=False) as arrays:
            ids, vectors = arrays["ids"].astype(str), arrays["vectors"].astype(np.float32)
    except (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{file}: This can't be read ({error}). {remedy}") from error
    if vectors.ndim != 2 or ids.shape != vectors.shape[:1] or not vectors.size:
        raise InputError(
            f"{file}: `vectors` has shape {vectors.shape} and `ids` {ids.shape}. Give a row of "
            "numbers for each id."
        )
    return ids.astype(object), vectors


def _from_table(
    table: Table, log_column: str, known: Collection[str]
) -> tuple[np.ndarray, np.ndarray]:
    table.require(table.columns)
    table.load(table.columns)
    key = id_column(table, "item", log_column, known)
    columns = [column for column in without_index(table) if column != key]
    if not columns:
        raise table.error("There is only an id column. Give the vectors beside it.")
    ids, codes = read_ids(table, key)
    if len(columns) == 1:
        vectors = read_column(table, columns[0], "vector").values[:-1]
    else:
        vectors = np.column_stack([read_column(table, c, "numeric").values[:-1] for c in columns])
    gaps = np.isnan(vectors)
    if uneven := sum(table.dropped.values()) + (gaps.any(axis=1) & ~gaps.all(axis=1)).sum():
        raise table.error(
            f"{uneven:,} rows don't have the {vectors.shape[1]} numbers that the others have. Make "
            "the vectors equally wide."
        )
    return ids[codes], vectors
