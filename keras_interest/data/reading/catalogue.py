"""Brings a trained model's catalogue up to date from a newer item table."""

import dataclasses
from typing import cast

import numpy as np

from keras_interest.data.reading.files.delimited import Dialect
from keras_interest.data.reading.files.sources import Source
from keras_interest.data.reading.files.tables import connect
from keras_interest.data.reading.roles.assigning import find_column
from keras_interest.data.reading.side_tables import open_side_table, read_side_table
from keras_interest.data.reading.vectors import ITEM_VECTORS, read_vectors
from keras_interest.data.texts import REVIEWS
from keras_interest.errors import InputError
from keras_interest.progress import get_logger
from keras_interest.schema.features import (
    UNKNOWN,
    Categorical,
    MultiValued,
    Vocabulary,
    all_missing,
)
from keras_interest.schema.schema import Schema
from keras_interest.settings.types import File, Kind

_logger = get_logger(__name__)


def updated_catalogue(
    schema: Schema,
    items: Source,
    id_column: str = "item_id",
    encoding: str = "utf-8",
    quoted: bool | None = None,
    item_vectors: File | None = None,
) -> Schema:
    """The schema with the table's values and its new items. What changed is logged.

    Known items keep their indices, and those that the table lacks keep their values. So do the
    features that no item table gave: reviews, targets and, without a file of them, item vectors.
    """
    if not schema.item_features:
        raise InputError(
            "The model has no item features, so it couldn't tell new items apart. Train it with "
            "an item table first."
        )
    warnings: list[str] = []
    with connect() as database:
        known, dialect = set(schema.items.values), Dialect(quoted=quoted, encoding=encoding)
        table = open_side_table(database, items, dialect, known, warnings)
        names = {
            feature.name: find_column(table, feature.name)
            for feature in schema.item_features
            if feature.name in table.columns or feature.name not in (REVIEWS, ITEM_VECTORS)
        }
        kinds = {names[f.name]: cast(Kind, f.kind) for f in schema.item_features if f.name in names}
        found = read_side_table(table, "item", id_column, known, list(kinds), kinds)
        columns = {column.name: column for column in found.columns}
        sources = {name: (table.name, found, columns[column]) for name, column in names.items()}
        if item_vectors:
            if ITEM_VECTORS not in schema.item_table:
                raise InputError("The model wasn't trained with item_vectors. Leave them out.")
            ids = known | set(found.ids)
            vectors = read_vectors(database, item_vectors, ITEM_VECTORS, id_column, ids, warnings)
            sources[ITEM_VECTORS] = str(item_vectors), vectors, vectors.columns[0]

    new = sorted(set(found.ids) - known)
    catalogue = Vocabulary([*schema.items.values, *new])
    _logger.info(
        f"{table.name} has {len(new):,} new items and {len(found.ids) - len(new):,} of the "
        f"model's {len(known):,}. Any others stay as they were."
    )
    if new and ITEM_VECTORS in schema.item_table.keys() - sources.keys():
        warnings.append("The new items have no vectors. Give a file of them, with --item-vectors.")
    values = {}
    for feature in (*schema.item_features, *schema.item_targets):
        values[feature.name] = all_missing(feature, len(catalogue))
        values[feature.name][: len(known)] = schema.item_table[feature.name]
        if feature.name not in sources:
            continue
        file, source, column = sources[feature.name]
        if column.values.shape[1:] != feature.shape and column.kind == "vector":
            raise InputError(
                f"{file}: The vectors in column {feature.name!r} have {column.values.shape[1]} "
                f"numbers, and the model was trained on {feature.shape[0]}."
            )
        rows = source.rows_of(catalogue.values)
        given = values[feature.name][rows >= 0] = column.take(rows[rows >= 0]).encode(feature)
        if isinstance(feature, Categorical | MultiValued) and (given == UNKNOWN).any():
            count = (given == UNKNOWN).reshape(len(given), -1).any(axis=1).sum()
            warnings.append(
                f"{count:,} items have a value of {feature.name!r} that training didn't see, "
                "which counts as unknown."
            )

    # An item without events shares the unknown item's id embedding.
    counts = np.ones(len(known), int) if schema.item_counts is None else schema.item_counts
    for warning in warnings:
        _logger.warning(warning)
    return dataclasses.replace(
        schema, items=catalogue, item_table=values, item_counts=np.pad(counts, (0, len(new)))
    )
