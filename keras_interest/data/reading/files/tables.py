"""Loads files or a DataFrame into DuckDB, as columns of text.

Users' names never enter SQL: columns go by position.
"""

import bisect
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import duckdb
import numpy as np

from keras_interest.data import blocks
from keras_interest.data.column_roles import ColumnRoles
from keras_interest.data.log import Dropped
from keras_interest.data.reading.files.scans import Scan
from keras_interest.data.reading.files.sources import Source, name_of, partitioned
from keras_interest.data.reading.names import listed, plain
from keras_interest.errors import InputError, argument
from keras_interest.settings.sections import Reading

# Past this share, unreadable rows mean a misread file rather than a few bad lines.
MAX_UNREADABLE = 0.05

_SAMPLED_ROWS, _SAMPLED_CELLS, _SAMPLED_FILES, _SAMPLED_LENGTH = 1000, 100_000, 4, 500

_table_numbers = itertools.count()


class Table:
    """A source's rows in DuckDB. After `load`, they are in the table `sql`, numbered by `rowid`.

    Attributes:
        reading: The settings that it is read with.
        earlier: How a run's own log was read, if this is a log that continues it.
        name: How messages refer to the source.
        columns: The names of the columns that any of its files has.
        roles: What its columns are used for. Each step of reading adds what it has found.
        warnings: What `warn` was told.
        declared: The types that its header gives, by column.
        has_header: False when those names are made up: `column0`, `column1` and so on.
        dropped: The lines that `load` could not take as rows.
        day_first: For a column of dates that has been read, the order that they showed.
    """

    def __init__(
        self,
        database: duckdb.DuckDBPyConnection,
        source: Source,
        reading: Reading,
        is_log: bool = False,
        earlier: ColumnRoles | None = None,
    ) -> None:
        self.database, self.reading, self.earlier = database, reading, earlier
        self.sql = f"table{next(_table_numbers)}"
        self.name = name_of(source)
        self.dropped = Dropped()
        self.day_first: dict[str, bool] = {}
        self.warnings: list[str] = []
        parts = partitioned(source, earlier.columns if earlier else ())
        self._scans = [Scan(database, part, reading, is_log, values) for part, values in parts]
        self._starts: list[int] = []
        self._answers: dict[tuple[Any, ...], list[tuple[Any, ...]]] = {}
        first = self._scans[0]
        self.columns = list(first.columns)
        self.declared, self.has_header = first.declared, first.has_header
        self._own_names = [self._matched(scan) for scan in self._scans]
        self.roles = ColumnRoles(self.columns)

    def _matched(self, scan: Scan) -> dict[str, str]:
        """Map the table's column names to one file's, which may differ in order or case."""
        if not (scan.has_header and self.has_header) and len(scan.columns) == len(self.columns):
            return dict(zip(self.columns, scan.columns, strict=True))
        exact, alike = set(self.columns), {plain(name): name for name in reversed(self.columns)}
        names = {own: own for own in scan.columns if own in exact}
        for own in (own for own in scan.columns if own not in exact):
            name = alike.get(plain(own), own)
            names[own if name in names else name] = own
        self.columns += [name for name in names if name not in exact]
        return names

    @functools.cached_property
    def sample(self) -> dict[str, list[str]]:
        """Each column's cells in the first rows of a few files, cut short. Missing is `""`."""
        by_columns = {tuple(names): part for part, names in enumerate(self._own_names)}
        spread = np.linspace(0, len(self._scans) - 1, _SAMPLED_FILES, dtype=int)
        limit, rows = min(_SAMPLED_ROWS, _SAMPLED_CELLS // len(self.columns)), []
        for part in sorted({*spread, *by_columns.values()}):
            scan, names = self._scans[part], self._own_names[part]
            cells = (f"left({scan.text(names.get(c))}, {_SAMPLED_LENGTH})" for c in self.columns)
            rows += scan.run(f"SELECT {', '.join(cells)}", f"LIMIT {limit}").fetchall()
        rows = [row for row in rows if any(row)]
        return {c: [row[place] or "" for row in rows] for place, c in enumerate(self.columns)}

    def rename(self, names: Sequence[str]) -> None:
        """Give the columns these names, in order, as a header would."""
        new, sample = dict(zip(self.columns, names, strict=True)), self.sample
        self._own_names = [{new[name]: own for name, own in n.items()} for n in self._own_names]
        self.sample = {new[name]: cells for name, cells in sample.items()}
        self.columns[:], self.has_header = names, True

    def type_of(self, column: str) -> str | None:
        """Return the column's DuckDB type in the first file, or None if that is text."""
        return self._scans[0].type_of(self._own_names[0].get(column))

    def find(self, name: str | None) -> str | None:
        """Return the column of this name, whatever its case and spacing, or else None."""
        alike = (c for c in self.columns if plain(c) and plain(c) == plain(name or ""))
        return name if name in self.columns else next(alike, None)

    def column(self, name: str) -> str:
        """Return the column that `find` gives, and raise if there is none."""
        if column := self.find(name):
            return column
        raise self.error(f"There is no column {name!r}. Choose among {listed(self.columns)}.")

    def named_columns(self, names: Iterable[str]) -> list[str]:
        """Return the `column` of each name that isn't empty, once each."""
        return list(dict.fromkeys(self.column(name) for name in names if name))

    def require(self, columns: Sequence[str]) -> None:
        """Raise unless every file has these columns."""
        for scan, names in zip(self._scans, self._own_names, strict=True):
            for column in (column for column in columns if column not in names):
                other = self._scans[[column in n for n in self._own_names].index(True)]
                raise scan.error(
                    f"It has no column {column!r}, as {other.name} has, but "
                    f"{listed(scan.columns)}. Give only files of one table, as with a glob, and a "
                    f"table of items with {argument('--items')}."
                )

    def load(self, columns: Sequence[str], strict: bool = True) -> None:
        """Read these columns as trimmed text, and skip empty rows.

        An empty cell is NULL, as is a column that a file lacks. `strict` is as for `Scan.text`.
        """
        columns = list(dict.fromkeys(columns))
        fields = ", ".join(f"{self.ref(column)} VARCHAR" for column in columns)
        self.database.execute(f"CREATE TABLE {self.sql} ({fields}, swallowed VARCHAR)")
        for scan, names in zip(self._scans, self._own_names, strict=True):
            self._starts.append(len(self))
            texts = [scan.text(names.get(column), strict) for column in columns]
            scan.load(self.sql, texts, self.dropped)
            self._answers.clear()
        rows, malformed = len(self), self.dropped.get("malformed line", 0)
        if malformed > max(1, MAX_UNREADABLE * (rows + malformed)):
            raise self.error(
                f"{malformed:,} lines don't fit the columns, such as "
                f"{self.dropped.examples['malformed line']}. Give one row for each event, with the "
                "same fields, and quote any with a separator."
            )
        if not rows:
            raise self.error("There are no rows. Give a table that has some.")

    def __len__(self) -> int:
        return self.one("count(*)")[0]

    def files(self, rows: Any) -> Any:
        """Return the number of the file that a row, or each of an array of rows, came from."""
        return np.searchsorted(self._starts, rows, side="right") - 1

    def delete(self, reason: str, condition: str, **parameters: Any) -> None:
        """Drop the rows that meet the condition, and number the others anew."""
        (rows,) = self.one(f"list(rowid ORDER BY rowid) FILTER ({condition})", **parameters)
        if not rows:
            return
        if len(rows) == len(self):
            raise self.error("There are no rows. Give a table that has some.")
        self.dropped.add(reason, len(rows), self.where(rows[0]))
        self._starts = [start - bisect.bisect_left(rows, start) for start in self._starts]
        others = f"FROM {self.sql} WHERE ({condition}) IS NOT true"
        self.database.execute(f"CREATE OR REPLACE TABLE {self.sql} AS {others}", parameters)
        self._answers.clear()

    def where(self, row: int) -> str:
        """Return how messages refer to a row: by its number among the rows of its own file."""
        part = self.files(row)
        file = f" of {self._scans[part].name}" * (len(self._scans) > 1)
        return f"row {row - self._starts[part] + 1:,}{file}"

    def ref(self, column: str) -> str:
        """Return the column's name in SQL."""
        return f"c{self.columns.index(column)}"

    def query(self, sql: str, **parameters: Any) -> list[tuple[Any, ...]]:
        """Return the rows of a small query. Several steps ask the same, so answers are kept."""
        if (key := (sql, *parameters.items())) not in self._answers:
            self._answers[key] = self.database.execute(sql, parameters).fetchall()
        return self._answers[key]

    def one(self, expressions: str, **parameters: Any) -> tuple[Any, ...]:
        """Return the values of aggregate expressions over the table."""
        return self.query(f"SELECT {expressions} FROM {self.sql}", **parameters)[0]

    def cells(self, row: int, columns: Sequence[str]) -> list[str]:
        """Return the text that one row holds in these columns."""
        query = f"SELECT {', '.join(map(self.ref, columns))} FROM {self.sql} WHERE rowid = {row}"
        return [cell or "" for cell in self.query(query)[0]]

    def array(self, expression: str, **parameters: Any) -> np.ndarray:
        """Return a SQL expression's value for every row, in file order."""
        query = f"SELECT {expression} AS value FROM {self.sql}"  # DuckDB keeps a scan's order.
        return blocks.joined(
            np.asarray(part["value"]) for part in self._by_block(query, parameters)
        )

    def _by_block(self, query: str, parameters: Any = None) -> Iterator[dict[str, np.ndarray]]:
        for span in blocks.spans(len(self)):
            within = f"{query} WHERE rowid >= {span.start} AND rowid < {span.stop}"
            yield self.database.execute(within, parameters).fetchnumpy()

    def coded(self, expression: str) -> tuple[np.ndarray, np.ndarray]:
        """Return a text expression's sorted distinct values, and each row's index among them.

        A missing value is `""`. Only the distinct values become Python strings.
        """
        codes = self.codes(expression)
        values = self.database.execute("SELECT value FROM codes ORDER BY code").fetchnumpy()
        return np.asarray(values["value"], dtype=object), codes

    def codes(self, expression: str) -> np.ndarray:
        """Return each row's index among the distinct values, kept in the SQL table `codes`."""
        text = f"coalesce({expression}, '')"
        self.database.execute(
            "CREATE OR REPLACE TABLE codes AS "
            "SELECT value, (row_number() OVER (ORDER BY value) - 1)::INTEGER AS code "
            f"FROM (SELECT DISTINCT {text} AS value FROM {self.sql})"
        )
        # With the expression in its condition, a join may compare every row with every value.
        rows = f"SELECT rowid AS place, {text} AS value FROM {self.sql}"
        self.database.execute(
            "CREATE OR REPLACE TABLE coded AS "
            f"SELECT code FROM ({rows}) JOIN codes USING (value) ORDER BY place"
        )
        codes = blocks.joined(part["code"] for part in self._by_block("SELECT code FROM coded"))
        self.database.execute("DROP TABLE coded")
        return codes

    def warn(self, message: str) -> None:
        """Add a warning that names this source, once."""
        if (warning := f"{self.name}: {message}") not in self.warnings:
            self.warnings.append(warning)

    def error(self, message: str) -> InputError:
        """Return an error whose message starts with this source's name."""
        return InputError(f"{self.name}: {message}")


class Derived(Table):
    """A table made by a query on a loaded one. The query's `origin` names each row's source row."""

    def __init__(self, parent: Table, query: str, columns: Sequence[str]) -> None:
        rows = parent.database.sql(f"SELECT * EXCLUDE (origin) FROM ({query})")
        reading = parent.reading.updated({"column_names": columns})
        super().__init__(parent.database, rows, reading, earlier=parent.earlier)
        self.name, self.dropped, self.warnings = parent.name, parent.dropped, parent.warnings
        self._parent, self._query = parent, query

    def type_of(self, column: str) -> str | None:
        kind = self._parent.type_of(column)
        return kind and kind.removesuffix("[]")

    def where(self, row: int) -> str:
        found = self.query(f"SELECT origin FROM ({self._query}) LIMIT 1 OFFSET {row}")
        return self._parent.where(found[0][0])
