"""Brings a trained model's catalogue up to date from a newer item table, without training."""

from collections.abc import Iterator

from keras_interest.data.log import SideTable
from keras_interest.data.reading.files.sources import Source, name_of
from keras_interest.data.reading.later_logs import read_newer_vectors
from keras_interest.data.reading.side_tables import read_newer_table
from keras_interest.data.reading.vectors import ITEM_VECTORS
from keras_interest.data.rule_columns import named_for_rules, rule_kinds
from keras_interest.data.schema_growing import with_items
from keras_interest.data.texts import REVIEWS
from keras_interest.errors import InputError, argument
from keras_interest.progress import get_logger
from keras_interest.schema.features import UNKNOWN, Vocabulary
from keras_interest.schema.normalisation import SEPARATOR
from keras_interest.schema.schema import Schema
from keras_interest.settings.sections import Reading

_logger = get_logger(__name__)


def updated_catalogue(
    schema: Schema, items: Source, id_column: str = "item_id", reading: Reading | None = None
) -> Schema:
    """Return the schema with a newer table's values and new items, and log what changed.

    Known items keep their indices, and those that the table lacks keep their values. So do the
    features that no item table gave: reviews, targets and, without a file of them, item vectors.
    """
    if not schema.item_features:
        raise InputError(
            "The model has no item features, so it couldn't tell new items apart. Train it with "
            "an item table first."
        )
    reading = reading or Reading()
    known, kinds = set(schema.items.values), {f.name: f.kind for f in schema.item_features}
    optional = (REVIEWS, ITEM_VECTORS)
    # A model without its run knows the setting `rule_columns` only by its schema.
    reading = reading.updated({"rule_columns": [*reading.rule_columns, *named_for_rules(schema)]})
    table = read_newer_table(
        items, "item", id_column, known, kinds, reading, optional, (), rule_kinds(schema)
    )
    vectors = read_newer_vectors(schema, id_column, {*known, *table.ids}, reading)
    warnings = [warning for each in (table, *vectors.values()) for warning in each.warnings]

    new = sorted(set(table.ids) - known)
    _logger.info(
        f"{name_of(items)} has {len(new):,} new items and {len(table.ids) - len(new):,} of the "
        f"model's {len(known):,}. Any others stay as they were."
    )
    given = {*vectors, *(column.name for column in table.columns)}
    if new and ITEM_VECTORS in kinds.keys() - given:
        warnings.append(
            f"The new items have no vectors. Give them with {argument('--item-vectors')}."
        )
    schema = with_items(schema, Vocabulary([*schema.items.values, *new]), table, *vectors.values())
    for warning in (*warnings, *_lost_values(schema, table)):
        _logger.warning(warning)
    return schema


def _lost_values(schema: Schema, table: SideTable) -> Iterator[str]:
    """Yield a warning for each feature that has values which the model can't take."""
    for feature in schema.item_categories.values():
        unknown = (schema.item_table[feature.name] == UNKNOWN).reshape(len(schema.items), -1)
        if count := unknown.any(axis=1).sum():
            yield (
                f"{count:,} items have a value of {feature.name!r} that training didn't see, "
                "which counts as unknown."
            )
    for column in (column for column in table.columns if column.kind == "multi-valued"):
        (most,) = schema.item_categories[column.name].shape
        if any(cell.count(SEPARATOR) >= most for cell in column.values):
            yield f"Only the first {most} of an item's values of {column.name!r} count."
