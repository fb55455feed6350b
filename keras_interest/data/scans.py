"""The SQL that reads one file or DataFrame. Files are bound as parameters."""

import glob
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from keras_interest.data.delimited import TOO_LONG, Dialect, copy_as_plain_text
from keras_interest.data.limits import MAX_COLUMNS
from keras_interest.data.sources import name_of
from keras_interest.errors import InputError

# RecBole's atomic files give each column's type after its name.
_DECLARED = re.compile(r"(.+):(token|token_seq|float|float_seq)")
_UNREADABLE = (".xls", ".xlsx", ".ods", ".zip", ".7z", ".bz2", ".xz", ".zst", ".pkl", ".feather")


class Scan:
    """One part of a table.

    Attributes:
        name: How messages refer to it.
        format: `"text"`, `"json"`, or `"typed"` for Parquet and DataFrames.
        types: Each column's type in DuckDB, by name.
        declared: The types that its header gives, by column.
        has_header: False when the names are made up: `column0`, `column1` and so on.
        left_out: Lines that aren't in the scan, by reason.
    """

    def __init__(self, database: duckdb.DuckDBPyConnection, source: Any, dialect: Dialect) -> None:
        self.name, self.format, self.has_header = name_of(source), "typed", True
        self.left_out: dict[str, list[str]] = {}
        self._database = database
        self._parameters: dict[str, Any] = {}
        with self._explained():
            if isinstance(source, Path):
                self._sql = self._file(source, dialect)
            else:
                self._sql = f"frame{id(source)}"
                database.register(self._sql, source)
        described = self.run("DESCRIBE SELECT *").fetchall()
        self._check_width(len(described))
        names = [name for name, *_ in described]
        typed = [match for name in names if (match := _DECLARED.fullmatch(name))]
        self.declared = {match[1]: match[2] for match in typed}
        if len(self.declared) == len(names):
            names = list(self.declared)
        if given := list(dialect.column_names):
            if len(given) != len(names) or len(set(given)) < len(given):
                raise self.error(
                    f"There are {len(names)} columns, and the setting column_names has "
                    f"{len(set(given))} different names. Give one for each column, in order."
                )
            names, self.has_header = given, True
        self.types = dict(zip(names, (kind for _, kind, *_ in described), strict=True))

    def run(self, before: str, after: str = "") -> duckdb.DuckDBPyConnection:
        """Run a statement, given as the SQL on either side of its `FROM`."""
        with self._explained():
            self._database.execute("DROP TABLE IF EXISTS rejects; DROP TABLE IF EXISTS scans")
            return self._database.execute(f"{before} FROM {self._sql} {after}", self._parameters)

    def rejects(self) -> tuple[int, str]:
        """How many lines the latest statement couldn't divide into the columns, and the first."""
        count, line, text, cause, too_long, unclosed = self._database.execute(
            "SELECT count(DISTINCT line), min(line), arg_min(csv_line[:200], line), "
            "arg_min(error_message, line), bool_or(error_type = 'LINE SIZE OVER MAXIMUM'), "
            r"min(line) FILTER (error_type = 'UNQUOTED VALUE' "
            r"AND (regexp_matches(csv_line, '\S\s*\n\s*\S') OR length(csv_line) >= 9000)) "
            r"FROM rejects WHERE regexp_matches(csv_line, '[^\s,;|:]')"
        ).fetchall()[0]
        if too_long:
            raise self.error(TOO_LONG)
        if unclosed:
            raise self.error(
                f"A quote opens a cell in line {unclosed}, and swallows the lines after it. Close "
                "it, or give the setting quoted=false if quotes are ordinary characters."
            )
        return count, f"line {line} of {self.name}, {(text or '').strip()!r:.80} ({cause})"

    def text(self, column: str) -> str:
        """SQL for a column of any type as text, so that every format reads as a CSV would."""
        cell, kind = f"#{list(self.types).index(column) + 1}", self.types[column]
        if kind in ("FLOAT", "DOUBLE") or (kind.startswith("DECIMAL") and kind.endswith(")")):
            # One missing value turns a DataFrame's integer ids into floats.
            cell = (
                f"CASE WHEN isnan({cell}) THEN NULL WHEN {cell} = TRY_CAST({cell} AS BIGINT) "
                f"THEN TRY_CAST({cell} AS BIGINT)::VARCHAR ELSE {cell}::VARCHAR END"
            )
        elif kind == "JSON":
            cell = f"{cell} ->> '$'"
        elif self._parameters.get("quote"):  # DuckDB sees a quote after one space at most.
            unquoted = rf"""regexp_replace({cell}, '^ +"(.*)" *$', '\1')"""
            cell = f"CASE WHEN starts_with({cell}, '  ') THEN {unquoted} ELSE {cell} END"
        return f"nullif(trim(({cell})::VARCHAR), '')"

    def error(self, message: str) -> InputError:
        """An error that names this part."""
        return InputError(f"{self.name}: {message}")

    def _file(self, path: Path, dialect: Dialect) -> str:
        self._parameters = {"path": glob.escape(str(path.resolve()))}
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        if suffix in _UNREADABLE:
            raise self.error(f"{suffix} files can't be read. Save or unpack the table as CSV.")
        if suffix in (".parquet", ".pq"):
            return "read_parquet($path, hive_partitioning = false)"
        if suffix not in (".json", ".jsonl", ".ndjson"):
            return self._delimited(path, dialect)
        self.format = "json"
        # At depth 1, values stay as written: DuckDB would rewrite dates and UUIDs.
        options = "sample_size = -1, maximum_depth = 1, ignore_errors = true"
        return f"read_json($path, {options}, hive_partitioning = false)"

    def _delimited(self, path: Path, dialect: Dialect) -> str:
        self.format = "text"
        ((spill,),) = self._database.execute("SELECT current_setting('temp_directory')").fetchall()
        copy = Path(tempfile.mkdtemp(dir=spill), "table.csv")
        shape = copy_as_plain_text(path, copy, dialect)
        self._check_width(shape.columns)
        self.has_header, self.left_out = shape.header, shape.left_out
        self._parameters = {
            "path": glob.escape(str(copy)),
            "separator": shape.separator,
            "quote": '"' if dialect.quoted else "",
            "skip": shape.skip,
            "header": shape.header,
        }
        return (
            "read_csv($path, delim = $separator, quote = $quote, skip = $skip, header = $header, "
            "comment = '', all_varchar = true, hive_partitioning = false, "
            "store_rejects = true, rejects_table = 'rejects', rejects_scan = 'scans')"
        )

    def _check_width(self, columns: int) -> None:
        if columns > MAX_COLUMNS:
            raise self.error(
                f"There are {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Leave some out."
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except duckdb.OutOfMemoryException:
            raise
        except duckdb.Error as error:
            if "Maximum line size" in str(error):
                raise self.error(TOO_LONG) from error
            cause = str(error).strip().splitlines()[0][:300]
            if "when sniffing" in cause:  # It names only the copy.
                cause = "its quotes or its cells are uneven"
            raise self.error(
                f"This can't be read as a table ({cause}). Give CSV, TSV, Parquet or JSON Lines, "
                "with the matching extension. If quotes are ordinary characters, give the setting "
                "quoted=false."
            ) from error
