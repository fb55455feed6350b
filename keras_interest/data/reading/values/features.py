"""Decides what kind of feature a column of text holds, and reads it as that kind."""

import numpy as np

from keras_interest.data import blocks
from keras_interest.data.columns import MAX_VALUES, Column
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.names import names_a_code, words
from keras_interest.data.reading.values.lists import list_separator
from keras_interest.data.reading.values.numbers import with_points
from keras_interest.data.reading.values.patterns import looks_like_times
from keras_interest.schema.normalisation import SEPARATOR, normalised, normalised_list
from keras_interest.settings.types import Kind

_CODE_WORDS = {
    *("category", "cat", "cate", "class", "brand", "type", "genre", "tag", "group", "department"),
    *("zip", "zipcode", "postcode", "shop", "seller", "store", "city", "region", "country"),
    *("dept", "author", "artist", "publisher", "onehot"),
}
# These may follow a code word, as in `category_l2`.
_LEVEL_WORDS = {"l", "level", "lvl", "name", "feat", "list", "path"}
_MEASURE_WORDS = {"count", "n", "num", "per", "total", "price", "cost", "amount", "income"}
_TEXT_WORDS = {"title", "description", "summary", "review", "text", "headline", "abstract"}
_MISSING_NUMBERS = "('na', 'n/a', 'nan', 'null', 'none', '\\n', '-', '?')"
# Chinese and Japanese are written without spaces.
_SEVERAL_WORDS = r" |[\p{Han}\p{Hiragana}\p{Katakana}]{4}"
# The values in one cell that holds a list or a vector.
_MAX_FIELD_VALUES = 20_000
_FEW_VALUES = 32
_SHORT_LIST = 8
_LAST_YEAR = 2100


def infer_kind(table: Table, column: str) -> Kind | None:
    """Return the kind of feature that a loaded column holds, or None if it is empty."""
    cell, declared = _cell(table, column), table.declared.get(column)
    number = r"([-+.\deE]+|(?i:nan|-?inf))"
    decimals = rf"{number}([|\s]+{number})+"
    filled, distinct, numbers, markers, whole, zero_led, vectors = table.one(
        f"""count({cell}), count(DISTINCT {cell}),
        count_if(isfinite(TRY_CAST({cell} AS DOUBLE))),
        count_if(lower({cell}) IN {_MISSING_NUMBERS}),
        NOT bool_or(isfinite(TRY_CAST({cell} AS DOUBLE)) AND TRY_CAST({cell} AS DOUBLE) % 1 <> 0),
        bool_or(regexp_matches({cell}, '^0\\d')),
        bool_and(regexp_full_match({cell}, '{decimals}')) AND bool_or(contains({cell}, '.'))"""
    )
    if not filled:
        return None
    if declared == "token_seq":
        return "text" if _is_prose(column) else "multi-valued"
    if declared in ("float", "float_seq"):
        return "numeric" if declared == "float" else "vector"
    if vectors:
        # Short lists of unequal length, such as shoe sizes, are sets of values.
        narrowest, widest = _vector_widths(table, column)
        if narrowest == widest or narrowest >= _SHORT_LIST:
            return "vector"
    if numbers and numbers >= 0.95 * (filled - markers):
        few = distinct <= _FEW_VALUES
        coded = whole and (_is_code(column) or few or _evenly_wide(table, column))
        return "categorical" if zero_led or coded or declared == "token" else "numeric"
    return _kind_of_words(table, column, filled, distinct)


def _kind_of_words(table: Table, column: str, filled: int, distinct: int) -> Kind:
    """Return the kind of a column that isn't numbers, given its counts of cells and of values."""
    cell, varied = _cell(table, column), distinct > filled / 2
    if varied and _is_prose(column):
        return "text"
    first = f"split_part({cell}, '|', 1)"
    lists, spaced, length = table.one(
        f"count_if(contains({cell}, '|')), "
        f"avg(regexp_matches({first}, '{_SEVERAL_WORDS}')::INTEGER), avg(length({first}))"
    )
    if _separator(table, column) != SEPARATOR and (length <= 60 or spaced <= 0.5):
        return "multi-valued"
    if length > 60:
        return "text"
    if lists >= 0.05 * filled:
        return "multi-valued"
    if varied and spaced > 0.5 and distinct > _FEW_VALUES and not _is_code(column):
        return "text"
    return "categorical"


def _is_prose(column: str) -> bool:
    return bool(_TEXT_WORDS.intersection(words(column)))


def _is_code(column: str) -> bool:
    """Return whether the name ends like a category's: `shop` does, and `shop_visits` doesn't."""
    *_, last = ["", *(word for word in words(column) if word not in _LEVEL_WORDS)]
    coded = names_a_code(column) or _CODE_WORDS & {last, last.removesuffix("s")}
    return bool(coded) and not _MEASURE_WORDS.intersection(words(column)[:-1])


def _evenly_wide(table: Table, column: str) -> bool:
    """Return whether whole numbers look like codes: long, of one length, and shared by rows.

    Counts and prices vary in length. Years and times don't, and are told by their size.
    """
    if _MEASURE_WORDS.intersection(words(column)):
        return False
    number = f"TRY_CAST({table.ref(column)} AS DOUBLE)"
    least, most, shared = table.one(
        f"min({number}) FILTER ({number} > 0), max({number}), "
        f"count({number}) >= 2 * count(DISTINCT {number})"
    )
    if not least or not 1000 <= least <= most < 1e30 or len(f"{least:.0f}") < len(f"{most:.0f}"):
        return False
    timely = most <= _LAST_YEAR or looks_like_times(table.sample[column])
    return not timely and (shared or least >= 1e8)


def _separator(table: Table, column: str) -> str:
    """Return what separates the values within the column's cells. The default is the bar."""
    if table.declared.get(column) == "token_seq":
        return " "
    cell = table.ref(column)
    some = (
        f"SELECT DISTINCT {cell} FROM {table.sql} WHERE strlen({cell}) < 500 ORDER BY hash({cell})"
    )
    cells = [text for (text,) in table.query(f"{some} LIMIT 1000")]
    return (not looks_like_times(cells) and list_separator(cells)) or SEPARATOR


def read_column(table: Table, column: str, kind: Kind) -> Column:
    """Read a column as a feature of this kind. An extra last row is missing, for row index −1."""
    if kind in ("categorical", "multi-valued", "text"):
        return _read_words(table, column, kind)
    cell = _cell(table, column)
    if kind == "numeric":
        values = table.array(f"coalesce(TRY_CAST({cell} AS FLOAT), 'NaN')")
    else:
        values = _read_vectors(table, column)
    if not np.isfinite(values).any() and table.one(f"count({cell})")[0]:
        raise table.error(f"The column {column!r} holds no numbers, so it can't be {kind}.")
    if kind == "numeric":
        unread = f"TRY_CAST({cell} AS FLOAT) IS NULL AND lower({cell}) NOT IN {_MISSING_NUMBERS}"
        count, example = table.one(f"count_if({unread}), min({cell}) FILTER ({unread})")
        if count:
            table.warn(
                f"{count:,} values of {column!r}, such as {example!r:.40}, aren't numbers, so they "
                "count as missing."
            )
    values = blocks.appended(values, np.full_like(values[:1], np.nan))
    return Column(column, kind, values, blocks.numbers(len(values)))


def _read_words(table: Table, column: str, kind: Kind) -> Column:
    """Read a column of text. Categories and lists are normalised, as a request's values are."""
    values, codes = table.coded(table.ref(column))
    separator = _separator(table, column) if kind == "multi-valued" else SEPARATOR
    if kind == "multi-valued":
        lists = [normalised_list(value, separator).split(SEPARATOR) for value in values]
        most = _checked(table, column, max(map(len, lists)))
        if most > MAX_VALUES:
            table.warn(
                f"The column {column!r} lists up to {most:,} values in a row. The first "
                f"{MAX_VALUES} are used."
            )
        cleaned = [SEPARATOR.join(map(normalised, each[:MAX_VALUES])) for each in lists]
    if kind == "categorical":
        cleaned = list(map(normalised, values))
    if kind != "text":
        values, indices = np.unique(np.array(cleaned, object), return_inverse=True)
        codes = blocks.take(indices.astype(np.int32), codes)
    codes = blocks.appended(codes, np.array([len(values)], codes.dtype))
    return Column(column, kind, np.append(values, ""), codes, separator)


def _vector_parts(table: Table, column: str) -> str:
    return rf"regexp_split_to_array({_cell(table, column)}, '[|\s]+')"


def _vector_widths(table: Table, column: str) -> tuple[int, ...]:
    """Return how many numbers the column's narrowest and widest vectors have."""
    parts = _vector_parts(table, column)
    narrowest, widest = table.one(f"min(len({parts})), max(len({parts}))")
    _checked(table, column, widest or 0)
    return narrowest, widest


def _checked(table: Table, column: str, most: int) -> int:
    """Return `most`, the number of values in the longest cell, or raise if it is over the limit."""
    if most > _MAX_FIELD_VALUES:
        raise table.error(
            f"A cell in column {column!r} has {most:,} values, and the limit is "
            f"{_MAX_FIELD_VALUES:,}. Shorten it, or leave the column out."
        )
    return most


def _read_vectors(table: Table, column: str) -> np.ndarray:
    parts = _vector_parts(table, column)
    narrowest, width = _vector_widths(table, column)
    if narrowest != width:
        raise table.error(
            f"The vectors in column {column!r} have from {narrowest} to {width} numbers. Make "
            "them equally long, or give the column another kind with the setting feature_kinds."
        )
    numbers = f"list_transform({parts}, lambda x: coalesce(TRY_CAST(x AS FLOAT), 'NaN'))"
    missing = f"list_resize([]::FLOAT[], {width or 1}, 'NaN'::FLOAT)"
    return np.stack(list(table.array(f"coalesce({numbers}, {missing})")))


def _cell(table: Table, column: str) -> str:
    """Return SQL for the column, with lists such as `[a, b]` as `a|b`, and with decimal points."""
    cell = table.ref(column)
    if table.one(f"""bool_and({cell} LIKE '{{%}}' AND NOT contains({cell}, ':'))""")[0]:
        cell = f"('[' || {cell}[2:-2] || ']')"  # PostgreSQL's arrays.
    elif not table.one(f"bool_and({cell} LIKE '[%]')")[0]:
        # Among ids, 2,11 is a list.
        return cell if _is_code(column) else with_points(table, column)
    return f"nullif(array_to_string(TRY_CAST({cell} AS VARCHAR[]), '|'), '')"
