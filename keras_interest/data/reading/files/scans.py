"""Builds the SQL that reads one file or DataFrame. Paths and users' text are parameters."""

import glob
import mmap
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from keras_interest.data.log import Dropped
from keras_interest.data.reading.files.delimited import TOO_LONG, check_width, copy_as_plain_text
from keras_interest.data.reading.files.sources import is_gzipped, name_of, scannable, unpacked
from keras_interest.data.reading.names import listed, plain
from keras_interest.errors import InputError
from keras_interest.settings.sections import Reading

# RecBole's atomic files give each column's type after its name.
_DECLARED = re.compile(r"(.+):(token|token_seq|float|float_seq)")
_UNREADABLE = (".xls", ".xlsx", ".ods", ".zip", ".7z", ".bz2", ".xz", ".zst", ".pkl", ".feather")
# Where a type no longer holds every whole number, and the digits that it does hold.
_EXACT_BELOW = {"FLOAT": (2**24, "%.6e"), "DOUBLE": (2**53, "%.16e")}
# What DuckDB does with a line of delimited text that doesn't fit.
_SKIP = "ignore_errors = true"
_REJECT = "store_rejects = true, rejects_table = 'rejects', rejects_scan = 'scans'"
_STRAY_QUOTE = (
    "A quote opens a cell in line {}, and swallows the lines after it. Close it, or give the "
    "setting quoted=false if quotes are ordinary characters."
)


class Scan:
    """A reader of one file or DataFrame. A `Table` has one for each of its files.

    Attributes:
        name: How messages refer to it.
        columns: The names of its columns, then those that its folders give.
        declared: The types that its header gives, by column.
        has_header: False when the names are made up: `column0`, `column1` and so on.
    """

    def __init__(
        self,
        database: duckdb.DuckDBPyConnection,
        source: Any,
        reading: Reading,
        is_log: bool,
        partition: Mapping[str, str],
    ) -> None:
        self.name, self._format, self.has_header = name_of(source), "typed", True
        self._database, self._reading, self._is_log = database, reading, is_log
        self._parameters: dict[str, Any] = {}
        with self._explained():
            if isinstance(source, Path):
                self._sql = self._file(source)
            else:
                self._sql = f"frame{id(source)}"
                database.register(self._sql, scannable(source))
        if self._format == "text":
            names = self._header()
            kinds = ["VARCHAR"] * len(names)
        else:
            described = self.run("DESCRIBE SELECT *").fetchall()
            names, kinds = ([row[place] for row in described] for place in (0, 1))
        check_width(self.name, len(names))
        self._types = dict(zip(self._named(names), kinds, strict=True))
        own = set(map(plain, self._types))
        self._partition = {key: v for key, v in partition.items() if plain(key) not in own}
        self.columns = [*self._types, *self._partition]

    def _named(self, names: list[str]) -> list[str]:
        typed = [match for name in names if (match := _DECLARED.fullmatch(name))]
        self.declared = {match[1]: match[2] for match in typed}
        if given := list(self._reading.column_names):
            if len(given) != len(names) or len(set(given)) < len(given):
                raise self.error(
                    f"There are {len(names)} columns, and the setting column_names has "
                    f"{len(set(given))} different names. Give one for each column, in order."
                )
            self.has_header = True
        return given or (list(self.declared) if len(self.declared) == len(names) else names)

    def run(self, before: str, after: str = "", faults: str = _SKIP) -> duckdb.DuckDBPyConnection:
        """Run a statement, given as the SQL on either side of its `FROM`."""
        source = self._sql.format(faults=faults)
        with self._explained():
            return self._database.execute(f"{before} FROM {source} {after}", self._parameters)

    def load(self, table: str, texts: Sequence[str], dropped: Dropped) -> None:
        """Add these SQL `texts` of each filled row to a table, and count lines that are no rows."""
        cells = ", ".join(f"#{n + 1}" for n in range(len(self._types)))
        insert = f"INSERT INTO {table} SELECT {', '.join(texts)}, {self._swallowed(cells)}"
        if self._format == "typed":
            self.run(insert)
        elif self._format == "json":  # DuckDB gives a line that it can't parse as an empty record.
            ((rows,),) = self.run(insert, f"WHERE concat({cells}) <> ''").fetchall()
            ((lines,),) = self.run("SELECT count(*)").fetchall()
            dropped.add("malformed line", lines - rows, f"one in {self.name} that isn't JSON")
        else:
            self._database.execute("DROP TABLE IF EXISTS rejects; DROP TABLE IF EXISTS scans")
            self.run(insert, rf"WHERE regexp_matches(concat({cells}), '\S')", _REJECT)
            dropped.add("malformed line", *self._rejects())
            self._refuse_swallowed(table)
            for line in self._shape.above:
                dropped.add("line above the table", 1, f"{line!r:.80} in {self.name}")

    def _rejects(self) -> tuple[int, str]:
        """Count the lines that `load` has rejected, and describe the first."""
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
            raise self.error(_STRAY_QUOTE.format(unclosed))
        return count, f"line {line} of {self.name}, {(text or '').strip()!r:.80} ({cause})"

    def _swallowed(self, cells: str) -> str:
        """Return SQL for the start of a cell that two stray quotes made of several rows, or NULL.

        Such a cell holds about a row's separators for each of its line ends. Prose has fewer, and
        puts a space after them.
        """
        if self._format != "text" or self._reading.quoted is not None or len(self._types) < 2:
            return "NULL"
        row, width = f"concat({cells})", len(self._types) - 1

        def count(part: str) -> str:
            return f"((strlen({row}) - strlen(replace({row}, {part}, ''))) / strlen({part}))"

        loose = "0" if self._shape.spaced else count("$separator || ' '")
        share = f"({count('$separator')} - {loose}) / {count('chr(10)')} / {width}"
        return (
            f"CASE WHEN contains({row}, chr(10)) THEN CASE WHEN {share} BETWEEN 0.6 AND 1.1 THEN "
            f"list_filter([{cells}], lambda c: contains(c, chr(10)) AND c NOT LIKE '%\"%')[1][:200]"
            " END END"
        )

    def _refuse_swallowed(self, table: str) -> None:
        """Raise if `_swallowed` has found a cell, and name its line."""
        query = f"SELECT swallowed FROM {table} WHERE swallowed <> '' LIMIT 1"
        for (cell,) in self._database.execute(query).fetchall():
            with self._copy.open("rb") as file:
                text = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            with text:
                line = 1 + text[: max(text.find(f'"{cell}'.encode()), 0)].count(b"\n")
            raise self.error(
                f"{_STRAY_QUOTE.format(line)} If the cell does have several lines, give "
                "quoted=true."
            )

    def text(self, column: str | None, strict: bool = False) -> str:
        """Return SQL for a column of any type as text, so that every format reads as a CSV would.

        Bytes that aren't UTF-8 are an error if `strict`, and otherwise missing.
        """
        if column is None:
            return "NULL::VARCHAR"
        if column in self._partition:
            return f"nullif({literal(self._partition[column])}, '')"
        cell, kind = f"#{list(self._types).index(column) + 1}", self._types[column]
        if "BLOB" in kind:
            decode = "decode({})" if strict else "try(decode({}))"
            cell = _decoded(cell, duckdb.sqltype(kind), decode)
        if kind in _EXACT_BELOW or (kind.startswith("DECIMAL") and kind.endswith(")")):
            # One missing value turns a DataFrame's integer ids into floats.
            limit, form = _EXACT_BELOW.get(kind, (None, ""))
            rounded = f"WHEN abs({cell}) > {limit} THEN printf('{form}', {cell})" * bool(limit)
            cell = (
                f"CASE WHEN isnan({cell}) THEN NULL {rounded} WHEN {cell} = trunc({cell}) "
                f"THEN {cell}::HUGEINT::VARCHAR ELSE {cell}::VARCHAR END"
            )
        elif kind.startswith("STRUCT") and kind.endswith("[]"):
            cell = f"to_json({cell})"
        elif kind == "JSON":
            cell = f"{cell} ->> '$'"
        elif self._parameters.get("quote"):  # DuckDB sees a quote after one space at most.
            unquoted = rf"""regexp_replace({cell}, '^ +"(.*)" *$', '\1')"""
            cell = f"CASE WHEN starts_with({cell}, '  ') THEN {unquoted} ELSE {cell} END"
        return f"nullif(trim(({cell})::VARCHAR), '')"

    def type_of(self, column: str | None) -> str | None:
        """Return the column's DuckDB type, or None if it was read from text."""
        return self._types.get(column or "") if self._format == "typed" else None

    def error(self, message: str) -> InputError:
        """Return an error whose message starts with this file's name."""
        return InputError(f"{self.name}: {message}")

    def _file(self, path: Path) -> str:
        self._parameters = {"path": glob.escape(str(path.resolve()))}
        with unpacked(path) as content:
            if content.read(4) == b"PAR1":
                if is_gzipped(path):
                    with self._new_copy().open("wb") as copy:
                        content.seek(0)
                        shutil.copyfileobj(content, copy)
                return "read_parquet($path, hive_partitioning = false)"
        suffix = Path(re.sub(r"\.gz(ip)?$", "", path.name.lower())).suffix
        if suffix in _UNREADABLE:
            raise self.error(f"{suffix} files can't be read. Save or unpack the table as CSV.")
        if suffix in (".parquet", ".pq"):
            raise self.error("This isn't Parquet, or it is damaged. Fetch or export it again.")
        if suffix not in (".json", ".jsonl", ".ndjson"):
            return self._delimited(path)
        self._format = "json"
        self._parameters["packing"] = "gzip" if is_gzipped(path) else "uncompressed"
        # At depth 1, values stay as written: DuckDB would rewrite dates and UUIDs.
        options = "sample_size = -1, maximum_depth = 1, ignore_errors = true"
        # Without these, records that have many optional keys would become one column.
        options += ", field_appearance_threshold = 0, map_inference_threshold = -1"
        return f"read_json($path, {options}, compression = $packing, hive_partitioning = false)"

    def _new_copy(self) -> Path:
        """Return a temporary path, which DuckDB will read in place of the user's file."""
        ((spill,),) = self._database.execute("SELECT current_setting('temp_directory')").fetchall()
        self._copy = Path(tempfile.mkdtemp(dir=spill), "table")
        self._parameters["path"] = glob.escape(str(self._copy))
        return self._copy

    def _delimited(self, path: Path) -> str:
        shape = copy_as_plain_text(path, self._new_copy(), self._reading, self._is_log)
        self._shape, self._format, self.has_header = shape, "text", shape.header
        self._parameters |= {
            "separator": shape.separator,
            "quote": "" if self._reading.quoted is False else '"',
            "skip": shape.skip,
            "header": shape.header,
            "columns": {f"column{place}": "VARCHAR" for place in range(shape.columns)},
        }
        return (
            "read_csv($path, auto_detect = false, columns = $columns, delim = $separator, "
            "quote = $quote, escape = $quote, skip = $skip, header = $header, comment = '', "
            "hive_partitioning = false, {faults})"
        )

    def _header(self) -> list[str]:
        """Return a distinct name for each column of delimited text."""
        cells: tuple[str | None, ...] = (None,) * self._shape.columns
        if self._shape.header:
            self._parameters["header"] = False
            cells = self.run("SELECT *", "LIMIT 1").fetchone() or cells
            self._parameters["header"] = True
        names: dict[str, None] = {}
        for place, cell in enumerate(cells):
            name = (cell or "").strip() or f"column{place}"
            names[f"{name}_{place}" if name in names else name] = None
        return list(names)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except duckdb.OutOfMemoryException:
            raise
        except duckdb.Error as error:
            if "Maximum line size" in str(error):
                raise self.error(TOO_LONG) from error
            if "Failure in decode" in str(error):
                binary = listed([name for name, kind in self._types.items() if "BLOB" in kind])
                raise self.error(
                    f"Some bytes in {binary} aren't UTF-8. Convert them to text, such as hex."
                ) from error
            cause = str(error).strip().splitlines()[0][:300]
            raise self.error(
                f"This can't be read as a table ({cause}). Give CSV, TSV, Parquet or JSON Lines, "
                "with the matching extension. If quotes are ordinary characters, give the setting "
                "quoted=false."
            ) from error


def _decoded(cell: str, kind: Any, decode: str) -> str:
    """Return SQL that decodes a cell's bytes as text, within lists and records too."""
    if kind.id == "list":
        return f"list_transform({cell}, lambda x: {_decoded('x', kind.children[0][1], decode)})"
    if kind.id == "struct":
        fields = (('"' + name.replace('"', '""') + '"', of) for name, of in kind.children)
        parts = (f"{name}: {_decoded(f'({cell}).{name}', of, decode)}" for name, of in fields)
        return f"{{{', '.join(parts)}}}"
    return decode.format(cell) if kind.id == "blob" else cell


def literal(text: str) -> str:
    """Return safe SQL for a user's text, where it can't be bound as a parameter."""
    return f"decode(unhex('{text.encode().hex()}'))"
