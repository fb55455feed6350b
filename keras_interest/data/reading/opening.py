"""Opens a log, or one of its tables, as the settings say."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from keras_interest.data.reading.files.delimited import Dialect
from keras_interest.data.reading.files.sources import Source
from keras_interest.data.reading.files.tables import Table
from keras_interest.data.reading.roles.assigning import named_roles
from keras_interest.data.reading.unnesting import unnested
from keras_interest.settings.sections import Reading


def open_log(
    database: Any, source: Source, reading: Reading, earlier: Mapping[str, str], warnings: list[str]
) -> tuple[Table, dict[str, str | None]]:
    """The log as a table with a row for each event, and the columns that its roles were given."""
    table = Table(database, source, dialect_of(reading, earlier), warnings)
    of_rows = [*reading.event_features, *reading.candidate_features]
    return unnested(
        table, named_roles(reading, table.columns), of_rows, reading.ignored_columns, earlier
    )


def dialect_of(reading: Reading, columns: Collection[str] | None = None) -> Dialect:
    """That of an item or a user table; or with the `columns` that are expected, a log's."""
    dialect = Dialect(reading.separator, reading.quoted, reading.encoding)
    if columns is None:
        return dialect
    return dataclasses.replace(
        dialect,
        header=reading.header,
        column_names=reading.column_names,
        expected=columns,
        is_log=True,
    )
