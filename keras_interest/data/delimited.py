"""Finds the table in a file of delimited text, as people and spreadsheets save it.

DuckDB parses the cells. It gets a copy in UTF-8 with one kind of line end, and is told what its own
detection gets wrong: `::`, and where the table starts, below a title and with or without a header.
"""

import dataclasses
import gzip
import re
import statistics
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from keras_interest.data.limits import MAX_LINE
from keras_interest.data.names import is_usual
from keras_interest.errors import InputError

_SEPARATORS = ("\t", ";", ",", "::", "|")
# Or a date.
_NUMBER = re.compile(r"[-+]?\d[-+\d.,:/ TZeE]*")
_SAMPLED_LINES = 50
_CHUNK = 2**18
TOO_LONG = f"A line is longer than the limit of {MAX_LINE:,} bytes. Shorten or remove it."


@dataclasses.dataclass(frozen=True)
class Dialect:
    """How delimited text is written. What is None is detected."""

    separator: str | None = None
    quoted: bool = True
    encoding: str = "utf-8"
    header: bool | None = None
    column_names: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Shape:
    """What the start and the end of a file show.

    Attributes:
        separator: Between cells.
        columns: The most cells in any of the first rows.
        header: Whether the table starts with one.
        skip: How many rows stand above the table.
        left_out: Lines that could have been rows, by reason.
    """

    separator: str
    columns: int
    header: bool
    skip: int
    left_out: dict[str, list[str]]


def copy_as_plain_text(path: Path, copy: Path, dialect: Dialect) -> Shape:
    """Write the file for DuckDB to read, and say how its table is laid out."""
    chunks = _chunks(path, dialect.encoding)
    text = next(chunks, "").removeprefix("\ufeff")
    if not text.strip():
        raise InputError(f"{path}: The file is empty. Give one that has rows.")
    head = text.removesuffix("\n").split("\n")[:_SAMPLED_LINES]
    separator = dialect.separator or max(_SEPARATORS, key=lambda s: _fit(head, s, dialect.quoted))
    separator = "\t" if separator == r"\t" else separator

    with copy.open("w", encoding="utf-8", newline="") as plain:
        tail = ""
        for following in chunks:
            plain.write(text)
            tail, text = text, following
        whole, end, last = text.rpartition("\n")
        before = (tail + whole).split("\n")[-_SAMPLED_LINES:]
        cut_off = bool(last.strip()) and _breaks_off(last, before, separator, dialect.quoted)
        plain.write(whole + end if cut_off else text)
    rows = _cells(head, separator, dialect.quoted)
    header, skip = _start_of_table(rows, dialect)
    above = [] if _names_ids(rows[skip]) else [row for row in rows[:skip] if _filled(row) > header]
    left_out = {
        "line above the table": [" ".join(row).strip() for row in above],
        "cut-off last line": [last] * cut_off,
    }
    return Shape(separator, max(map(len, rows)), header, skip, left_out)


def _start_of_table(rows: list[list[str]], dialect: Dialect) -> tuple[bool, int]:
    """Whether the table has a header, and the row at which it starts."""
    # A title fills one cell, or at least fewer than the table's rows. pandas's header lacks one.
    first = next((n for n, row in enumerate(rows) if _filled(row) > 1), 0)
    usual = statistics.median_low([_filled(row[1:]) for row in rows[first:] if any(row)] or [0])
    full = next(n for n in range(first, len(rows)) if _filled(rows[n][1:]) >= usual)
    if dialect.header is False:
        return False, first
    for n in range(first, full + 1):
        if _names_ids(rows[n]) and len(rows[n]) >= len(rows[full]) - 1:
            return True, n
    # In a table of text alone, the first row is a header, unless the user has named the columns.
    numbers = [any(map(_NUMBER.fullmatch, row)) for row in rows[full:]]
    header = dialect.header or not (numbers[0] or (dialect.column_names and not any(numbers)))
    return (True, full) if header else (False, first)


def _names_ids(row: list[str]) -> bool:
    """Whether the row is a header by its names. Only later columns may be named by numbers."""
    names = list(filter(None, row))
    return any(map(is_usual, names[:1] if any(map(_NUMBER.fullmatch, names)) else names))


def _chunks(path: Path, encoding: str) -> Iterator[str]:
    """The file's text, in pieces that end where a line does."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as file:
            while chunk := file.read(_CHUNK):
                rest = file.readline(MAX_LINE)
                if len(rest) == MAX_LINE:
                    raise InputError(f"{path}: {TOO_LONG}")
                yield chunk + rest
    except UnicodeError as error:
        raise InputError(
            f"{path}: This isn't {encoding} text. Save every file as UTF-8, or all in one encoding "
            "that the setting encoding names: utf-16, say, or cp1252 from Western Windows."
        ) from error
    except LookupError as error:
        raise InputError(
            f"{path}: There is no encoding {encoding!r}. Give one such as utf-16, cp1252 or gbk."
        ) from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(
            f"{path}: This gzip file is damaged or cut off ({error}). Fetch it again."
        ) from error


def _cells(lines: list[str], separator: str, quoted: bool) -> list[list[str]]:
    """Each row's cells. Of a quoted one only the letters stay, lest a separator show within it."""
    text, edge = "\n".join(lines), rf"[^\s;,:|{re.escape(separator)}]"
    if quoted:
        cell = rf'(?<!{edge})"(?:[^"]|"")*+"(?!{edge})'
        text = re.sub(cell, lambda match: re.sub(r"\W", "", match[0]), text)
    return [[cell.strip() for cell in line.split(separator)] for line in text.split("\n")]


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _fit(lines: list[str], separator: str, quoted: bool) -> tuple[int, int]:
    """How many rows the separator divides into the same number of cells.

    Of two that do equally well, the earlier wins: a row starts with an id, and commas and bars
    stand in later cells.
    """
    widths = Counter(len(row) for row in _cells(lines, separator, quoted) if len(row) > 1)
    return max(widths.values(), default=0), -sum(len(s.partition(separator)[0]) for s in lines)


def _breaks_off(last: str, before: list[str], separator: str, quoted: bool) -> bool:
    """Whether a last line that has no line end stops within a row."""
    (cells,) = _cells([last], separator, quoted)
    if quoted and any('"' in cell for cell in cells):
        # A quote that opens a cell is left over. One that closes it ends a cell of several lines.
        return any(cell.startswith('"') for cell in cells[cells[0] == '"' :])
    rows = [row for row in _cells(before, separator, quoted) if any(row)]
    if rows and len(cells) < statistics.mode(map(len, rows)):
        return True
    # A time or an id that is cut short would still read as one.
    length, *others = {len(row[-1]) for row in rows} or {0}
    alike = len(rows) == _SAMPLED_LINES and not others
    return alike and re.search(r"\d", cells[-1]) is not None and len(cells[-1]) < length
