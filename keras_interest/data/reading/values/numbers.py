"""Normalises a column's numbers: a decimal point, and no units or thousands separators."""

from keras_interest.data.reading.files.tables import Table

_COMMA = r"[-+]?(\d+|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?"
_THOUSANDS = r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"
_SPACED = r"[-+]?[1-9]\d{0,2}([\pZ''’]\d{3})+([.,]\d+)?"  # noqa: RUF001
_WITH_UNIT = r"^(-?)(\p{Sc}\pZ?)?(-?\d(?:[\d.,''’\pZ]*\d)?)(\pZ?[\p{Sc}%]|\pZ\pL{1,4})?$"  # noqa: RUF001
_WIDE = "".join(chr(0xFEE0 + ord(character)) for character in "0123456789.-")


def with_points(table: Table, column: str) -> str:
    """Return SQL for the column's numbers. Commas change only if each belongs to a number."""
    cell = _bare(table, table.ref(column))
    has_comma = f"contains({cell}, ',')"
    decimal, thousands, example, plain = table.one(
        rf"""bool_and(regexp_full_match({cell}, '(([-+\d.eE]+|{_COMMA})([ |]+|$))+'))
            FILTER ({has_comma}),
        bool_and(regexp_full_match({cell}, '{_THOUSANDS}')) FILTER ({has_comma}),
        min({cell}) FILTER ({has_comma}), bool_or(regexp_full_match({cell}, '[-+]?[\d.]+'))"""
    )
    # Where every comma has three digits after it, numbers without one show what it is for.
    if decimal and thousands and not plain:
        raise table.error(
            f"In column {column!r}, the comma of {example!r} could mark decimals or thousands. "
            "Write the numbers with a decimal point, and nothing between thousands."
        )
    if thousands:
        return f"replace({cell}, ',', '')"
    if decimal:
        return rf"replace(regexp_replace({cell}, '\.(\d{{3}}\b)', '\1', 'g'), ',', '.')"
    return cell


def _bare(table: Table, cell: str) -> str:
    """Return SQL for the cells in ASCII digits, without grouping spaces or a shared unit."""
    odd = rf"strlen({cell}) < 40 AND regexp_matches({cell}, '[^-+\d.,]')"
    if not table.one(f"bool_or({odd})")[0]:  # The patterns below are slow to compile.
        return cell
    unit = f"regexp_replace({cell}, '{_WITH_UNIT}', '\\2\\4')"
    wide, spaced, units = table.query(
        f"SELECT bool_or(regexp_matches({cell}, '[{_WIDE}]')), "
        f"bool_or(regexp_matches({cell}, '{_SPACED}')), "
        f"count(DISTINCT {unit}) FILTER (regexp_matches({cell}, '{_WITH_UNIT}') AND {unit} <> '') "
        f"FROM (SELECT DISTINCT {cell} FROM {table.sql} WHERE {odd})"
    )[0]
    if wide:
        cell = f"translate({cell}, '{_WIDE}', '0123456789.-')"
    if units == 1:
        cell = f"regexp_replace({cell}, '{_WITH_UNIT}', '\\1\\3')"
    # In a list of ids between spaces, such as 101 205 307, none is shorter than the others.
    grouped = rf"regexp_full_match({cell}, '{_SPACED}')"
    listing = rf"regexp_matches({cell}, '\d\pZ+[-\d]') AND NOT {grouped}"
    short = rf"{grouped} AND NOT regexp_full_match({cell}, '\d{{3}}( \d{{3}})+')"
    if spaced and table.one(f"bool_or({short}) AND NOT bool_or({listing})")[0]:
        joined = rf"regexp_replace({cell}, '[^-+\d.,]', '', 'g')"
        cell = f"CASE WHEN {grouped} THEN {joined} ELSE {cell} END"
    return cell
