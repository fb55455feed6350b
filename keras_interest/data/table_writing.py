"""Writes a table of results, a few rows at a time, as CSV or Parquet."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb

from keras_interest._scratch import scratch_folder
from keras_interest._staging import make_private, staged
from keras_interest.data.reading.files.database import connect
from keras_interest.errors import InputError, overwrite_argument

TEXT, INTEGER, LONG, NUMBER, VECTOR = "VARCHAR", "INTEGER", "BIGINT", "FLOAT", "FLOAT[]"

# A spreadsheet runs such a cell as a formula, quoted or not. A plain number is harmless.
_FORMULA = re.compile(r"\s*[=@]|[\t\r]|\s*[-+](?![\d.,]*(\d[eE][-+]?\d+)?$)")


def check_output(path: Path, overwrite: bool, inputs: Iterable[Path]) -> None:
    """Raise unless a table may be written there. `inputs` are files and folders that must stay."""
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{path}: Give a file name that ends in .csv or .parquet.")
    if any(path.resolve().is_relative_to(place.resolve()) for place in inputs):
        raise InputError(f"{path}: This is an input, or lies in one. Choose another place.")
    if path.is_dir() or (path.exists() and not overwrite):
        raise InputError(
            f"{path}: This exists. Choose another name, or pass {overwrite_argument()}."
        )


def check_cells(path: Path, cells: Iterable[str | None]) -> None:
    """Raise if the table is CSV, and a spreadsheet would run one of these cells as a formula.

    Any way of disarming the cell would change it, and a changed id no longer joins.
    """
    if path.suffix.lower() != ".csv":
        return
    if formula := next((cell for cell in cells if cell and _FORMULA.match(cell)), None):
        raise InputError(
            f"{path}: A spreadsheet would run {formula!r:.60} as a formula, so it can't go into a "
            f"CSV file unchanged. Write Parquet instead, as {path.with_suffix('.parquet')}."
        )


def write_table(path: Path, columns: Mapping[str, str], rows: Iterable[Sequence[Any]]) -> None:
    """Write the rows, whose `columns` have these types. None is missing.

    The file appears whole or not at all. It may hold user ids, so it is private. Text is
    written as it is, so pass it to `check_cells` first.
    """
    with staged(path) as draft:
        if path.suffix.lower() == ".csv":
            _write_csv(draft, [list(columns)], rows)
        else:
            _write_parquet(draft, columns, rows)
        make_private(draft)


def _write_csv(path: Path, *parts: Iterable[Sequence[Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        for rows in parts:
            writer.writerows(rows)


def _write_parquet(path: Path, columns: Mapping[str, str], rows: Iterable[Sequence[Any]]) -> None:
    """Write Parquet by way of a temporary CSV file, so that the rows are never all in memory."""
    with scratch_folder() as scratch, connect() as database:
        types = {f"c{n}": kind for n, kind in enumerate(columns.values())}
        # DuckDB takes the first line's end for every line's, even from within quotes.
        _write_csv(scratch / "rows.csv", [list(types)], rows)
        table = database.read_csv(
            str(scratch / "rows.csv"),
            columns=types,
            header=True,
            auto_detect=False,
            sep=",",
            quotechar='"',
            escapechar='"',
        )
        names = (
            duckdb.ColumnExpression(c).alias(name) for c, name in zip(types, columns, strict=True)
        )
        table.select(*names).write_parquet(str(path))
