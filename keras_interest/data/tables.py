"""Loads files or a DataFrame into DuckDB, as columns of text.

Users' names never enter SQL: columns go by position.
"""

import bisect
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import numpy as np

from keras_interest.data.delimited import Dialect
from keras_interest.data.limits import MAX_UNREADABLE
from keras_interest.data.log import Dropped
from keras_interest.data.names import listed, plain
from keras_interest.data.scans import Scan
from keras_interest.data.sources import Source, files_of, is_on_disk, name_of
from keras_interest.errors import InputError

# How databases, languages, trackers and spreadsheets write that there is no value.
NO_ID: tuple[str, ...] = ("NULL", "null", "\\N", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "None")
NO_ID += ("#NV", "(null)", "(not set)", "undefined")

_table_numbers = itertools.count()


@contextmanager
def connect() -> Iterator[duckdb.DuckDBPyConnection]:
    """A database that spills to a temporary folder, and never downloads an extension."""
    with tempfile.TemporaryDirectory(prefix="keras-interest-") as spill:
        config: dict[str, Any] = {"temp_directory": spill, "autoinstall_known_extensions": False}
        with duckdb.connect(config=config) as database:
            database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            try:
                yield database
            except duckdb.OutOfMemoryException as error:
                raise MemoryError(str(error).splitlines()[0]) from error
            except duckdb.IOException as error:
                raise OSError(str(error).splitlines()[0]) from error
            except RuntimeError as error:
                if str(error) == "Query interrupted":  # So DuckDB reports Ctrl-C.
                    raise KeyboardInterrupt from None
                raise


class Table:
    """One source. After `load`, its rows are in the SQL table `sql`, numbered by `rowid`.

    Attributes:
        name: How messages refer to the source.
        columns: The names of its columns.
        declared: The types that its header gives, by column.
        has_header: False when those names are made up: `column0`, `column1` and so on.
        dropped: The lines that `load` could not take as rows.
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
        self.name = name_of(source)
        self.dropped = Dropped()
        self._warnings = warnings
        parts = files_of(source) if is_on_disk(source) else [source]
        self._scans = [Scan(database, part, dialect) for part in parts]
        self._starts: list[int] = []
        first = self._scans[0]
        self.columns = list(first.types)
        self.declared, self.has_header = first.declared, first.has_header

    def head(self, column: str, rows: int = 1000) -> list[str | None]:
        """The column's first values."""
        scan = self._scans[0]
        return [v for (v,) in scan.run(f"SELECT {scan.text(column)}", f"LIMIT {rows}").fetchall()]

    def load(self, columns: Sequence[str]) -> None:
        """Read these columns as trimmed text, with NULL for an empty cell. Skip empty rows."""
        columns = list(dict.fromkeys(columns))
        fields = ", ".join(f"{self.ref(column)} VARCHAR" for column in columns)
        self.database.execute(f"CREATE TABLE {self.sql} ({fields}, swallows BOOLEAN)")
        for scan in self._scans:
            self._starts.append(self.one("count(*)")[0])
            self._load(scan, [self._counterpart(column, scan) for column in columns])
        rows, swallowing = self.one("count(*), min(rowid) FILTER (swallows)")
        malformed = self.dropped.counts.get("malformed line", 0)
        if malformed > max(1, MAX_UNREADABLE * (rows + malformed)):
            raise self.error(
                f"{malformed:,} lines don't fit the columns, such as "
                f"{self.dropped.examples['malformed line']}. Give every line the same fields, and "
                "quote any with a separator."
            )
        if not rows:
            raise self.error("There are no rows. Give a table that has some.")
        if swallowing is not None:
            self.warn(
                f"A quoted cell in {self.where(swallowing)} spans lines that look like rows. If "
                "the file's quotes are ordinary characters, give the setting quoted=false."
            )

    def _load(self, scan: Scan, columns: list[str]) -> None:
        cells = [f"#{number + 1}" for number in range(len(scan.types))]
        row, swallows = f"concat({', '.join(cells)})", "false"
        if scan.format == "text":
            # A stray quote makes one cell of many lines, which still look like rows.
            swallows = rf"regexp_matches({row}, '\n[^\s,;|]+[,;|\t]\S')"
        texts = list(map(scan.text, columns))
        filled = {"text": rf"regexp_matches({row}, '\S')", "json": f"{row} <> ''", "typed": "true"}
        insert = f"INSERT INTO {self.sql} SELECT {', '.join(texts)}, {swallows}"
        ((rows,),) = scan.run(insert, f"WHERE {filled[scan.format]}").fetchall()
        if scan.format == "text":
            self.dropped.add("malformed line", *scan.rejects())
        elif scan.format == "json":  # DuckDB gives a line that it can't parse as an empty record.
            ((lines,),) = scan.run("SELECT count(*)").fetchall()
            self.dropped.add("malformed line", lines - rows, f"one in {scan.name} that isn't JSON")
        for reason, left_out in scan.left_out.items():
            for line in left_out:
                self.dropped.add(reason, 1, f"{line!r:.80} in {scan.name}")

    def _counterpart(self, column: str, scan: Scan) -> str:
        """What one of several files calls the column. Their order of columns may differ."""
        names = list(scan.types)
        if not (scan.has_header and self.has_header) and len(names) == len(self.columns):
            return names[self.columns.index(column)]
        for name in [column] if column in names else names:
            if plain(name) == plain(column):
                return name
        raise scan.error(
            f"It has no column {column!r}, as {self._scans[0].name} has, but {listed(names)}. Give "
            "only files of one table, as with a glob, and a table of items with --items."
        )

    def delete(self, reason: str, condition: str, **parameters: Any) -> None:
        """Drop the rows that meet the condition, and number the others anew."""
        (rows,) = self.one(f"list(rowid ORDER BY rowid) FILTER ({condition})", **parameters)
        if not rows:
            return
        if len(rows) == self.one("count(*)")[0]:
            raise self.error("There are no rows. Give a table that has some.")
        self.dropped.add(reason, len(rows), self.where(rows[0]))
        self._starts = [start - bisect.bisect_left(rows, start) for start in self._starts]
        others = f"FROM {self.sql} WHERE ({condition}) IS NOT true"
        self.database.execute(f"CREATE OR REPLACE TABLE {self.sql} AS {others}", parameters)

    def where(self, row: int) -> str:
        """How messages refer to a row: by its number among the rows of its own file."""
        part = bisect.bisect_right(self._starts, row) - 1
        file = f" of {self._scans[part].name}" * (len(self._scans) > 1)
        return f"row {row - self._starts[part] + 1:,}{file}"

    def ref(self, column: str) -> str:
        """The column's name in SQL."""
        return f"c{self.columns.index(column)}"

    def one(self, expressions: str, **parameters: Any) -> tuple[Any, ...]:
        """The one row of aggregate expressions over the table."""
        query = f"SELECT {expressions} FROM {self.sql}"
        return self.database.execute(query, parameters).fetchall()[0]

    def cells(self, row: int, columns: Sequence[str]) -> list[str]:
        """What one row holds in these columns."""
        query = f"SELECT {', '.join(map(self.ref, columns))} FROM {self.sql} WHERE rowid = {row}"
        return [cell or "" for cell in self.database.execute(query).fetchall()[0]]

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
        # A join loses the order, and sorting its result would take far more memory than this. With
        # the expression in its condition, DuckDB may compare every row with every value.
        rows = f"SELECT rowid AS place, {text} AS value FROM {self.sql}"
        joined = self.database.execute(
            f"SELECT place, code FROM ({rows}) JOIN codes USING (value)"
        ).fetchnumpy()
        codes = np.empty(len(joined["code"]), np.int32)
        codes[joined["place"]] = joined["code"]
        return np.asarray(values["value"], dtype=object), codes

    def ids(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """`coded`, for ids. A database's NULL is missing, and pandas's `17.0` is `17`."""
        cell = self.ref(column)
        cell = f"""CASE WHEN NOT list_contains(['{"', '".join(NO_ID)}'], {cell}) THEN {cell} END"""
        whole, rounded = self.one(
            rf"bool_and(regexp_full_match({cell}, '\d+([.,]0+)?')), "
            rf"min({cell}) FILTER (regexp_full_match({cell}, '\d([.,]\d+)?[eE]\+\d\d'))"
        )
        if rounded:
            self.warn(
                f"Ids in column {column!r} are rounded, such as {rounded!r}, so different ones may "
                "have become one. Export the table again, with that column as text."
            )
        return self.coded(rf"regexp_extract({cell}, '^\d+')" if whole else cell)

    def note_on_files(self) -> str:
        """For a message about the columns, where several files could have given them."""
        first, *others = self._scans
        return (
            f" They are those of {first.name}; give one table's files, and --items apart."
            * bool(others)
        )

    def warn(self, message: str) -> None:
        """Add a warning that names this source, once."""
        if (warning := f"{self.name}: {message}") not in self._warnings:
            self._warnings.append(warning)

    def error(self, message: str) -> InputError:
        """An error that names this source."""
        return InputError(f"{self.name}: {message}")
