"""Decides what kind of feature a column of text holds, and reads it as that kind."""

import re

import numpy as np

from keras_interest.data.columns import MAX_VALUES, Column, Kind
from keras_interest.data.limits import MAX_FIELD_VALUES
from keras_interest.data.numbers import with_points
from keras_interest.data.tables import Table

FREE_TEXT = "ignored (free text)"

_CODE_WORDS = {
    *("id", "ids", "code", "category", "cat", "cate", "class", "brand", "type", "genre", "tag"),
    *("zip", "zipcode", "postcode", "shop", "seller", "store", "city", "region", "country"),
}
_TEXT_WORDS = {"title", "description", "summary", "review", "text", "headline", "abstract"}
_MISSING_NUMBERS = "('na', 'n/a', 'nan', 'null', 'none', '\\n', '-', '?')"
# Chinese and Japanese are written without spaces.
_SEVERAL_WORDS = r" |[\p{Han}\p{Hiragana}\p{Katakana}]{4}"
_FEW_VALUES = 32
_SHORT_LIST = 8


def infer_kind(table: Table, column: str, one_row_each: bool) -> Kind | str:
    """The column's kind, or `"ignored (<why>)"`.

    Args:
        table: A loaded table.
        column: The column.
        one_row_each: Whether rows are items or users, where unique values tell a model nothing.
    """
    cell = _cell(table, column)
    words, declared = _words(column), table.declared.get(column)
    number = r"([-+.\deE]+|(?i:nan|-?inf))"
    decimals = rf"{number}([|\s]+{number})+"
    filled, distinct, numbers, markers, whole, zero_led, lists, vectors, spaced, length = table.one(
        f"""count({cell}), count(DISTINCT {cell}),
        count_if(isfinite(TRY_CAST({cell} AS DOUBLE))),
        count_if(lower({cell}) IN {_MISSING_NUMBERS}),
        NOT bool_or(isfinite(TRY_CAST({cell} AS DOUBLE)) AND TRY_CAST({cell} AS DOUBLE) % 1 <> 0),
        bool_or(regexp_matches({cell}, '^0\\d')), count_if(contains({cell}, '|')),
        bool_and(regexp_full_match({cell}, '{decimals}')) AND bool_or(contains({cell}, '.')),
        avg(regexp_matches(split_part({cell}, '|', 1), '{_SEVERAL_WORDS}')::INTEGER),
        avg(length(split_part({cell}, '|', 1)))"""
    )
    if not filled:
        return "ignored (empty)"
    if declared == "token_seq":
        return FREE_TEXT if words & _TEXT_WORDS else "multi-valued"
    if declared in ("float", "float_seq"):
        return "numeric" if declared == "float" else "vector"
    if vectors:
        # Short lists of unequal length, such as shoe sizes, are sets of values.
        narrowest, widest = vector_widths(table, column)
        if narrowest == widest or narrowest >= _SHORT_LIST:
            return "vector"
    if numbers and numbers >= 0.95 * (filled - markers):
        coded = whole and (words & _CODE_WORDS or distinct <= _FEW_VALUES)
        if not (zero_led or coded or declared == "token"):
            return "numeric"
    else:
        varied = distinct > filled / 2
        if length > 60 or (varied and words & _TEXT_WORDS):
            return FREE_TEXT
        if lists >= 0.05 * filled:
            return "multi-valued"
        if varied and spaced > 0.5 and distinct > _FEW_VALUES and not words & _CODE_WORDS:
            return FREE_TEXT
    if one_row_each and distinct > max(0.9 * filled, _FEW_VALUES):
        return "ignored (different in almost every row)"
    return "categorical"


def read_column(table: Table, column: str, kind: Kind) -> Column:
    """The column's values, followed by one row that is missing, for row index −1."""
    cell = _cell(table, column)
    if kind == "multi-valued" and (most := _most_values(table, column, r"\|")) > MAX_VALUES:
        table.warn(
            f"The column {column!r} lists up to {most:,} values in a row. The first {MAX_VALUES} "
            "are used."
        )
    if kind == "categorical":
        _doubt_commas(table, column, cell)
    if kind in ("categorical", "multi-valued", "text"):
        values, codes = table.coded(cell)
        return Column(column, kind, np.append(values, ""), np.append(codes, len(values)))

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
    values = np.concatenate([values, np.full_like(values[:1], np.nan)])
    return Column(column, kind, values, np.arange(len(values), dtype=np.int32))


def _doubt_commas(table: Table, column: str, cell: str) -> None:
    listing = f"contains({cell}, ',')"
    share, example = table.one(f"avg({listing}::INTEGER), min({cell}) FILTER ({listing})")
    if (share or 0) > 0.2:
        table.warn(
            f"In column {column!r}, {example!r:.40} counts as one value. If it is a list, write it "
            "as a|b or [a, b]."
        )


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _vector_parts(table: Table, column: str) -> str:
    return rf"regexp_split_to_array({_cell(table, column)}, '[|\s]+')"


def vector_widths(table: Table, column: str) -> tuple[int, ...]:
    """How many numbers the column's narrowest and widest vectors have."""
    _most_values(table, column, r"[|\s]+")
    parts = _vector_parts(table, column)
    return table.one(f"min(len({parts})), max(len({parts}))")


def _most_values(table: Table, column: str, separator: str) -> int:
    """In any one cell. Raises past the limit."""
    cell = _cell(table, column)
    (most,) = table.one(f"max(len(regexp_split_to_array({cell}, '{separator}')))")
    if (most or 0) > MAX_FIELD_VALUES:
        raise table.error(
            f"A cell in column {column!r} has {most:,} values, and the limit is "
            f"{MAX_FIELD_VALUES:,}. Shorten it, or leave the column out."
        )
    return most or 0


def _read_vectors(table: Table, column: str) -> np.ndarray:
    parts = _vector_parts(table, column)
    narrowest, width = vector_widths(table, column)
    if narrowest != width:
        raise table.error(
            f"The vectors in column {column!r} have from {narrowest} to {width} numbers. Make "
            "them equally long, or give the column another kind with the setting feature_kinds."
        )
    numbers = f"list_transform({parts}, lambda x: coalesce(TRY_CAST(x AS FLOAT), 'NaN'))"
    missing = f"list_resize([]::FLOAT[], {width or 1}, 'NaN'::FLOAT)"
    return np.stack(list(table.array(f"coalesce({numbers}, {missing})")))


def _cell(table: Table, column: str) -> str:
    """SQL for the column, with lists such as `[a, b]` spelled `a|b`, and decimal points."""
    cell = table.ref(column)
    if table.declared.get(column) == "token_seq" and not _words(column) & _TEXT_WORDS:
        return f"replace({cell}, ' ', '|')"
    if table.one(f"""bool_and({cell} LIKE '{{%}}' AND NOT contains({cell}, ':'))""")[0]:
        cell = f"('[' || {cell}[2:-2] || ']')"  # PostgreSQL's arrays.
    elif not table.one(f"bool_and({cell} LIKE '[%]')")[0]:
        codes = {word.removesuffix("s") for word in _words(column)} & _CODE_WORDS
        return cell if codes else with_points(table, column)  # Among ids, 2,11 is a list.
    return f"nullif(array_to_string(TRY_CAST({cell} AS VARCHAR[]), '|'), '')"
