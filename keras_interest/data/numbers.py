"""Spells a column's numbers with a decimal point, and without marks between thousands."""

from keras_interest.data.tables import Table

_COMMA = r"[-+]?(\d+|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?"
_THOUSANDS = r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"


def with_points(table: Table, column: str) -> str:
    """SQL for the column. It is changed only if every comma in it belongs to a number."""
    cell = table.ref(column)
    decimal, thousands, example = table.one(
        rf"""bool_and(regexp_full_match({cell}, '(([-+\d.eE]+|{_COMMA})([ |]+|$))+'))
            FILTER (contains({cell}, ',')),
        bool_and(regexp_full_match({cell}, '{_THOUSANDS}')) FILTER (contains({cell}, ',')),
        min({cell}) FILTER (contains({cell}, ','))"""
    )
    if decimal and thousands:
        table.warn(
            f"In column {column!r}, the comma of {example!r} could mark decimals or thousands; it "
            "was taken for thousands. If that is wrong, write the numbers with a decimal point."
        )
    if thousands:
        return f"replace({cell}, ',', '')"
    if decimal:
        return rf"replace(regexp_replace({cell}, '\.(\d{{3}}\b)', '\1', 'g'), ',', '.')"
    return cell
