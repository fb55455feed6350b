"""Finds the table in a file of delimited text, as people and spreadsheets save it.

DuckDB parses the cells, and sets aside lines that don't fit. It gets a copy in UTF-8 with one kind
of line end. Its own detection is off: that misreads `::`, titles and tables of text alone, and
takes quadratic time on ragged lines.
"""

import csv
import dataclasses
import itertools
import json
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from keras_interest.data.reading.files.sources import unpacked
from keras_interest.data.reading.names import is_usual
from keras_interest.errors import InputError
from keras_interest.settings.sections import Reading

# The bytes in a line of delimited text. DuckDB's own limit on a JSON record is 16 MB.
_MAX_LINE = 2_000_000
_MAX_COLUMNS = 5_000
_SEPARATORS = ("\t", ";", ",", "::", "|")
# Matches a number or a date, which a header would not have.
_NUMBER = re.compile(r"[-+]?\d[-+\d.,:/ TZeE]*")
_SAMPLED_LINES = 50
_CHUNK = 2**18
TOO_LONG = f"A line is longer than the limit of {_MAX_LINE:,} bytes. Shorten or remove it."


@dataclasses.dataclass(frozen=True)
class Shape:
    """The layout of a file's table, as its first lines show it.

    Attributes:
        separator: What stands between cells.
        spaced: Whether a space follows each separator.
        columns: The number of cells in a row.
        header: Whether the table starts with a header.
        skip: How many rows stand above the table.
        above: The skipped lines that could have been rows of data.
    """

    separator: str
    spaced: bool
    columns: int
    header: bool
    skip: int
    above: list[str]


def copy_as_plain_text(path: Path, copy: Path, reading: Reading, is_log: bool) -> Shape:
    """Write the file for DuckDB to read, and find its layout. A log's lines may list items."""
    chunks, quoted = _chunks(path, reading.encoding), reading.quoted is not False
    first = next(chunks, "").removeprefix("\ufeff")
    if not first.strip():
        raise InputError(f"{path}: The file is empty. Give one that has rows.")
    separator = reading.separator or _separator(_head(first), quoted)
    separator = "\t" if separator == r"\t" else separator
    aligned = separator == " " and not reading.separator
    head = _head(_single_spaced(first) if aligned else first)
    if is_log and not reading.header and _lists_items(head, separator, reading):
        return _copy_with_lists(itertools.chain([first], chunks), copy, separator)
    shape = _shape(path, head, separator, reading)

    with copy.open("w", encoding="utf-8", newline="") as plain:
        for text in itertools.chain([first], chunks):
            text = _single_spaced(text) if aligned else text
            # DuckDB would keep a copy of a line for each cell that it has too many.
            if text.count(separator) >= text.count("\n") * shape.columns + _MAX_COLUMNS:
                bare = (line for line in text.split("\n") if '"' not in line)
                check_width(path, 1 + max((line.count(separator) for line in bare), default=0))
            plain.write(text)
    return shape


def _lists_items(lines: list[str], separator: str, reading: Reading) -> bool:
    """Return whether each line is a user and then their items, as in `1 12 7 31`."""
    rows = [list(filter(None, row)) for row in _cells(lines, separator, False) if any(row)]
    widths = Counter(map(len, rows))
    if not rows or any(re.search('[ "]', cell) for row in rows for cell in row):
        return False
    if reading.column_names or _names_ids(rows[0]):
        return list(reading.column_names[1:]) == ["items"] and max(widths) > 2
    numbers = [re.fullmatch(r"\D{0,20}(\d{1,18})", row[0]) for row in rows]
    users = [int(number[1]) if number else -1 for number in numbers]
    ragged = len(widths) > 2 and max(widths.values()) <= len(rows) / 2
    return ragged and users[0] >= 0 and all(a < b for a, b in itertools.pairwise(users))


def _copy_with_lists(chunks: Iterable[str], copy: Path, separator: str) -> Shape:
    """Copy such lines as two columns: the user, and a JSON list of the items."""
    with copy.open("w", encoding="utf-8", newline="") as plain:
        writer = csv.writer(plain, lineterminator="\n")
        for line in (line for text in chunks for line in text.split("\n")):
            if cells := [cell.strip() for cell in line.split(separator) if cell.strip()]:
                writer.writerow([cells[0], json.dumps(cells[1:], ensure_ascii=False)])
    return Shape(",", False, 2, False, 0, [])


def check_width(name: object, columns: int) -> None:
    """Raise if a table has more columns than the limit."""
    if columns > _MAX_COLUMNS:
        raise InputError(
            f"{name}: There are {columns:,} columns, and the limit is {_MAX_COLUMNS:,}. Leave some "
            "out."
        )


def _head(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n", _SAMPLED_LINES)[:_SAMPLED_LINES]


def _single_spaced(text: str) -> str:
    return re.sub("(?m)^ | $", "", re.sub("  +", " ", text))


def _separator(lines: list[str], quoted: bool) -> str:
    """Return the separator that divides most rows into equally many cells, or else a space.

    Of two that do equally well, the one that comes earlier in the rows wins: a row starts with an
    id, and commas and bars stand in later cells.
    """

    def fit(separator: str) -> tuple[int, int]:
        widths = Counter(len(row) for row in _cells(lines, separator, quoted) if len(row) > 1)
        before = sum(len(line.partition(separator)[0]) for line in lines)
        return max(widths.values(), default=0), -before

    best = max(_SEPARATORS, key=fit)
    spaced = sum(len(row) == 1 and " " in row[0] for row in _cells(lines, best, quoted))
    return " " if spaced > 10 * fit(best)[0] else best


def _shape(path: Path, lines: list[str], separator: str, reading: Reading) -> Shape:
    rows = _cells(lines, separator, reading.quoted is not False)
    check_width(path, max(map(len, rows)))
    header, skip = _start_of_table(rows, reading)
    widths = Counter(len(row) for row in rows[skip:] if any(row))
    (columns, alike), *_ = widths.most_common(1) or [(1, 0)]
    if len(widths) > 2 and alike <= widths.total() / 2:
        raise InputError(
            f"{path}: Its lines have from {min(widths):,} to {max(widths):,} cells, as where a "
            "line lists all of a user's items. If each line starts with its user, give "
            "column_names=user,items. Otherwise give one row for each event. If a cell may hold "
            f"{separator!r}, quote it, or name another separator with that setting."
        )
    if header:
        columns = max(
            min(columns, len(rows[skip])), *(n + 1 for n, c in enumerate(rows[skip]) if c), 1
        )
    above = [] if _names_ids(rows[skip]) else [row for row in rows[:skip] if _filled(row) > header]
    text = "\n".join(lines)
    spaced = text.count(f"{separator} ") > 0.9 * text.count(separator)
    return Shape(separator, spaced, columns, header, skip, [" ".join(r).strip() for r in above])


def _start_of_table(rows: list[list[str]], reading: Reading) -> tuple[bool, int]:
    """Return whether the table has a header, and the row at which the table starts."""
    # A title fills one cell, or at least fewer than the table's rows. pandas's header lacks one.
    first = next((n for n, row in enumerate(rows) if _filled(row) > 1), 0)
    usual = statistics.median_low([_filled(row[1:]) for row in rows[first:] if any(row)] or [0])
    full = next(n for n in range(first, len(rows)) if _filled(rows[n][1:]) >= usual)
    if reading.header is False:
        return False, first
    ids = set(filter(None, [reading.user_column or reading.session_column, reading.item_column]))
    for n in range(first, full + 1):
        named = ids and not reading.column_names and ids <= set(rows[n])
        if (named or _names_ids(rows[n])) and len(rows[n]) >= len(rows[full]) - 1:
            return True, n
    # In a table of text alone, the first row is a header, unless the user has named the columns.
    numbers = [any(map(_NUMBER.fullmatch, row)) for row in rows[full:]]
    header = reading.header or not (numbers[0] or (reading.column_names and not any(numbers)))
    return (True, full) if header else (False, first)


def _names_ids(row: list[str]) -> bool:
    """Return whether the row has a usual name for a column of ids, and so is a header."""
    names = list(filter(None, row))
    return any(map(is_usual, names[:1] if any(map(_NUMBER.fullmatch, names)) else names))


def _chunks(path: Path, encoding: str) -> Iterator[str]:
    """Yield the file's text, in pieces that end where a line does."""
    try:
        with unpacked(path, encoding) as file:
            while chunk := file.read(_CHUNK):
                rest = file.readline(_MAX_LINE)
                if len(rest) == _MAX_LINE:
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


def _cells(lines: list[str], separator: str, quoted: bool) -> list[list[str]]:
    """Split lines into cells. Quoted cells keep only their letters, to hide their separators."""
    text, edge = "\n".join(lines), rf"[^\s;,:|{re.escape(separator)}]"
    if quoted:
        cell = rf'(?<!{edge})"(?:[^"]|"")*+(?:"(?!{edge})|\Z)'
        text = re.sub(cell, lambda match: re.sub(r"\W", "", match[0]), text)
    return [[cell.strip() for cell in line.split(separator)] for line in text.split("\n")]


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))
