"""Opens a file or a DataFrame in DuckDB, as columns of text.

Users' names never enter SQL: files are bound as parameters, and columns go by position.
"""

import dataclasses
import glob
import itertools
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from keras_interest.errors import InputError

# A path, or a DataFrame of any library that DuckDB reads.
Source = str | os.PathLike[str] | Any

# Past this share, unreadable rows mean a misread file rather than a few bad lines.
MAX_UNREADABLE = 0.05

_table_numbers = itertools.count()


@contextmanager
def connect() -> Iterator[duckdb.DuckDBPyConnection]:
    """A database that spills to a temporary folder, and never downloads an extension."""
    with tempfile.TemporaryDirectory(prefix="keras-interest-") as spill:
        config: dict[str, Any] = {"temp_directory": spill, "autoinstall_known_extensions": False}
        with duckdb.connect(config=config) as database:
            database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            yield database


@dataclasses.dataclass(frozen=True)
class Dialect:
    """How delimited text is written. What is None is detected."""

    header: bool | None = None
    separator: str | None = None
    quoted: bool = True
    encoding: str = "utf-8"


class Table:
    """One source. After `load`, its rows are in the SQL table `sql`, numbered by `rowid`.

    Attributes:
        name: How messages refer to the source.
        columns: The names of its columns.
        has_header: False when those names are made up: `column0`, `column1` and so on.
        malformed: Lines that `load` could not split into columns.
    """

    def __init__(
        self,
        database: duckdb.DuckDBPyConnection,
        source: Source,
        dialect: Dialect,
        warnings: list[str],
    ) -> None:
        self.database = database
        self.sql = f"table{next(_table_numbers)}"
        self.has_header = True
        self.malformed = 0
        self._warnings = warnings
        self._is_csv = False
        self._parameters: dict[str, Any] = {}
        is_file = isinstance(source, str | os.PathLike)
        self.name = os.fspath(source) if is_file else f"the {type(source).__name__}"
        with self._explained():
            if is_file:
                self._scan = self._file_scan(Path(source).expanduser(), dialect)
            else:
                self._scan = f"{self.sql}_frame"
                database.register(self._scan, source)
            described = self._run(f"DESCRIBE SELECT * FROM {self._scan}").fetchall()
        self._types = {name: kind for name, kind, *_ in described}
        self.columns = list(self._types)

    def _file_scan(self, path: Path, dialect: Dialect) -> str:
        if not path.is_file():
            cause = "This is a folder, not a file" if path.is_dir() else "There is no such file"
            raise self.error(f"{cause}. Check the path.")
        if path.stat().st_size == 0:
            raise self.error("The file is empty. Give one that has rows.")
        self._parameters = {"path": glob.escape(str(path.resolve()))}
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        if suffix in (".parquet", ".pq"):
            return "read_parquet($path, hive_partitioning = false)"
        if suffix in (".json", ".jsonl", ".ndjson"):
            # At depth 1, values stay as written: DuckDB would rewrite dates and UUIDs.
            return (
                "read_json($path, sample_size = -1, maximum_depth = 1, hive_partitioning = false)"
            )
        if suffix in (".xls", ".xlsx", ".zip"):
            raise self.error(f"{suffix} files can't be read. Save or unpack the table as CSV.")

        self._is_csv = True
        self._parameters |= {"encoding": dialect.encoding, "quote": '"' if dialect.quoted else ""}
        options = "$path, encoding = $encoding, quote = $quote, comment = ''"
        options += ", hive_partitioning = false"
        if dialect.separator:
            self._parameters["separator"] = dialect.separator
            options += ", delim = $separator"
        header = dialect.header
        if header is None:
            sniff = f"SELECT HasHeader FROM sniff_csv({options}, ignore_errors = true)"
            header = self._run(sniff).fetchall()[0][0]
        self.has_header = self._parameters["header"] = bool(header)
        return (
            f"read_csv({options}, header = $header, all_varchar = true, store_rejects = true, "
            f"rejects_table = '{self.sql}_rejects', rejects_scan = '{self.sql}_scans')"
        )

    def head(self, rows: int = 1000) -> dict[str, list[str]]:
        """The first values of each column, without the missing ones."""
        texts = ", ".join(map(self._text, self.columns))
        with self._explained():
            found = self._run(f"SELECT {texts} FROM {self._scan} LIMIT {rows}").fetchall()
        return {c: [row[i] for row in found if row[i]] for i, c in enumerate(self.columns)}

    def load(self, columns: Sequence[str]) -> None:
        """Read these columns as trimmed text, with NULL for an empty cell."""
        texts = ", ".join(f"{self._text(c)} AS {self.ref(c)}" for c in dict.fromkeys(columns))
        if self._is_csv:
            # A stray quote makes one cell of many lines, which still look like rows.
            cells = ", ".join(f"#{number + 1}" for number in range(len(self.columns)))
            texts += rf", regexp_matches(concat({cells}), '\n[^\s,;|]+[,;|\t]\S') AS swallows"
        with self._explained():
            self._run(f"DROP TABLE IF EXISTS {self.sql}_rejects", bind=False)
            self._run(f"CREATE TABLE {self.sql} AS SELECT {texts} FROM {self._scan}")
        (rows,) = self.one("count(*)")
        if self._is_csv:
            self._check_malformed(rows)
        if not rows:
            raise self.error("There are no rows. Give a table that has some.")

    def _check_malformed(self, rows: int) -> None:
        self.malformed, line, cause, undecodable = self._run(
            "SELECT count(DISTINCT line), min(line), arg_min(error_message, line), "
            f"min(line) FILTER (error_type = 'INVALID ENCODING') FROM {self.sql}_rejects",
            bind=False,
        ).fetchall()[0]
        if undecodable is not None:
            raise self.error(
                f"Line {undecodable} isn't {self._parameters['encoding']} text. Save the file as "
                "UTF-8, or give the setting encoding: utf-16 or latin-1."
            )
        if self.malformed > max(1, MAX_UNREADABLE * (rows + self.malformed)):
            raise self.error(
                f"{self.malformed:,} lines don't fit the columns, the first being line {line} "
                f"({cause}). Give every line the same fields, and quote any with a separator."
            )
        (row,) = self.one("min(rowid) FILTER (swallows)")
        if row is not None:
            self.warn(
                f"A quoted cell in row {row + 1} spans lines that look like rows of their own. "
                "If the file's quotes are ordinary characters, give the setting quoted=false."
            )

    def ref(self, column: str) -> str:
        """The column's name in SQL."""
        return f"c{self.columns.index(column)}"

    def one(self, expressions: str, **parameters: Any) -> tuple[Any, ...]:
        """The one row of aggregate expressions over the table."""
        query = f"SELECT {expressions} FROM {self.sql}"
        return self.database.execute(query, parameters).fetchall()[0]

    def array(self, expression: str, **parameters: Any) -> np.ndarray:
        """The expression's value for every row, in file order."""
        query = f"SELECT {expression} AS value FROM {self.sql}"  # DuckDB keeps a scan's order.
        return np.asarray(self.database.execute(query, parameters).fetchnumpy()["value"])

    def coded(self, expression: str) -> tuple[np.ndarray, np.ndarray]:
        """A text expression's sorted distinct values, and each row's index among them.

        A missing value is `""`. Only the distinct values become Python strings.
        """
        text = f"coalesce({expression}, '')"
        self.database.execute(
            "CREATE OR REPLACE TABLE codes AS "
            "SELECT value, (row_number() OVER (ORDER BY value) - 1)::INTEGER AS code "
            f"FROM (SELECT DISTINCT {text} AS value FROM {self.sql})"
        )
        values = self.database.execute("SELECT value FROM codes ORDER BY code").fetchnumpy()
        # A join loses the order, and sorting its result would take far more memory than this.
        joined = self.database.execute(
            f"SELECT t.rowid AS place, code FROM {self.sql} t JOIN codes ON {text} = value"
        ).fetchnumpy()
        codes = np.empty(len(joined["code"]), np.int32)
        codes[joined["place"]] = joined["code"]
        return np.asarray(values["value"], dtype=object), codes

    def ids(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """`coded`, for ids. A database's NULL is missing, and pandas's `17.0` is `17`."""
        cell = self.ref(column)
        cell = rf"CASE WHEN {cell} NOT IN ('NULL', 'null', '\N') THEN {cell} END"
        (whole,) = self.one(rf"bool_and(regexp_full_match({cell}, '\d+(\.0+)?'))")
        return self.coded(f"split_part({cell}, '.', 1)" if whole else cell)

    def warn(self, message: str) -> None:
        """Add a warning that names this source."""
        self._warnings.append(f"{self.name}: {message}")

    def error(self, message: str) -> InputError:
        """An error that names this source."""
        return InputError(f"{self.name}: {message}")

    def _text(self, column: str) -> str:
        """SQL for a column of any type as text, so that every format reads as a CSV would."""
        cell, kind = f"#{self.columns.index(column) + 1}", self._types[column]
        if kind in ("FLOAT", "DOUBLE") or (kind.startswith("DECIMAL") and kind.endswith(")")):
            # One missing value turns a DataFrame's integer ids into floats.
            cell = (
                f"CASE WHEN isnan({cell}) THEN NULL WHEN {cell} = TRY_CAST({cell} AS BIGINT) "
                f"THEN TRY_CAST({cell} AS BIGINT)::VARCHAR ELSE {cell}::VARCHAR END"
            )
        elif kind == "JSON":
            cell = f"{cell} ->> '$'"
        return f"nullif(trim(({cell})::VARCHAR), '')"

    def _run(self, query: str, bind: bool = True) -> duckdb.DuckDBPyConnection:
        return self.database.execute(query, self._parameters if bind else {})

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            cause = str(error).strip().splitlines()[0]
            raise self.error(
                f"This can't be read as a table ({cause}). Give CSV, TSV, Parquet or JSON Lines, "
                "with the matching extension and one kind of line end. Save text as UTF-8, or "
                "give the setting encoding."
            ) from error
