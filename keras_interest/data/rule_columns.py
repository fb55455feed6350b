"""Keeps the item table's own values for business rules, apart from the model's features.

A feature won't do: it takes a missing number for the mean, and a new value for the unknown one.
"""

import math
from typing import Any

from keras_interest.data.columns import Column
from keras_interest.data.log import SideTable
from keras_interest.schema.features import Feature, Numeric
from keras_interest.schema.schema import Schema


def rule_kinds(schema: Schema) -> dict[str, Any]:
    """Return the kind of each column that the schema's rules can name."""
    return {name: feature.kind for name, (feature, _) in schema.rule_columns.items()}


def named_for_rules(schema: Schema) -> list[str]:
    """Return the columns that rules have only from the setting `rule_columns`."""
    usable = {feature.name for feature in schema.item_features} - _hashed(schema)
    return [name for name in schema.rule_columns if name not in usable]


def columns_for_rules(schema: Schema, table: SideTable) -> list[Column]:
    """Return the table's columns that rules can name: the chosen ones, and the usable features."""
    hashed = _hashed(schema)
    usable = (c for c in table.columns if c.kind not in ("text", "vector") and c.name not in hashed)
    return list({column.name: column for column in (*usable, *table.for_rules)}.values())


def rule_feature(column: Column, earlier: Feature | None) -> Feature:
    """Return a feature that knows all of the column's values, after those of the `earlier` one."""
    if column.kind == "numeric":
        return Numeric(column.name, math.nan)
    return column.fit() if earlier is None else column.grown(earlier, widen=True)


def _hashed(schema: Schema) -> set[str]:
    return schema.item_categories.keys() - schema.item_filters.keys()
