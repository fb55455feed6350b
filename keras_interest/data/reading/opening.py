"""Opens a log, or one of its tables, as the settings say."""

import dataclasses
from collections.abc import Mapping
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
    ids = [reading.user_column or reading.session_column, reading.item_column]
    dialect = dataclasses.replace(
        dialect_of(reading),
        header=reading.header,
        column_names=reading.column_names,
        expected=earlier,
        named=() if reading.column_names else list(filter(None, ids)),
        is_log=True,
    )
    table = Table(database, source, dialect, warnings)
    of_rows = [*reading.event_features, *reading.candidate_features]
    return unnested(
        table, named_roles(reading, table.columns), of_rows, reading.ignored_columns, earlier
    )


def dialect_of(reading: Reading) -> Dialect:
    """How the settings say that any table is written: a log, or one of items or users."""
    return Dialect(reading.separator, reading.quoted, reading.encoding)
