"""Carries the items that `export --items` added from one version of a model to the next.

A version lists them in a file of its own, with their features' values. Categories are stored as
text there, since the next version's model may number them differently.
"""

import dataclasses
import hashlib
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_interest.data.column_roles import ColumnRoles
from keras_interest.data.columns import Column
from keras_interest.data.log import SideTable
from keras_interest.data.rule_columns import rule_kinds
from keras_interest.data.schema_growing import with_items
from keras_interest.data.texts import REVIEWS
from keras_interest.errors import InputError, argument
from keras_interest.models import schema_of
from keras_interest.models.transforms.catalogue import with_catalogue
from keras_interest.progress import get_logger
from keras_interest.schema.features import FIRST_ID, UNKNOWN, Feature, Vocabulary, feature_to_dict
from keras_interest.schema.normalisation import SEPARATOR
from keras_interest.schema.schema import Schema
from keras_interest.serving.versions import version_folder

_logger = get_logger(__name__)

ADDED_ITEMS = "added_items.npz"
# A version also stores this many ordinary ids, so that a later export can recognise its catalogue.
_SAMPLE = 1000


class AddedItems(NamedTuple):
    """The items that were added to a version, with the values of their features.

    Attributes:
        version: That version's folder.
        ids: The items.
        features: A pair for each feature's `_key`: its vocabulary, or None if it has none, and an
            array with a row of encoded values for each item.
    """

    version: Path
    ids: list[str]
    features: dict[str, tuple[list[str] | None, np.ndarray]]


def read_added_items(folder: Path, schema: Schema) -> AddedItems | None:
    """Return the latest version's added items, unless `schema` is of another catalogue."""
    version = version_folder(folder)
    if not (version / ADDED_ITEMS).is_file():
        return None
    try:
        with np.load(version / ADDED_ITEMS, allow_pickle=False) as file:
            text, *arrays = file.values()
        ids, sample, size, values = json.loads(text.tobytes())
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{version / ADDED_ITEMS}: This list of added items is damaged. Restore it, or "
            f"{_leave_out()}."
        ) from error
    # Either catalogue may have grown far beyond the other.
    shared = size * np.mean([item in schema.items for item in sample])
    if shared < min(size, len(schema.items)) / 2:
        _logger.warning(
            f"This model has another catalogue than {version}, so the {len(ids):,} items that "
            "were added to that version are left out."
        )
        return None
    pairs = zip(values.items(), arrays, strict=True)
    return AddedItems(version, ids, {key: (own, cells) for (key, own), cells in pairs})


def with_added_items(model: keras.Model, added: AddedItems) -> keras.Model:
    """Return the model with the added items that it lacks, which it scores by their features.

    Raises:
        InputError: When the model needs a feature that the version didn't store.
    """
    schema = schema_of(model)
    rows = np.flatnonzero(schema.items.encode(added.ids) == UNKNOWN)
    if not len(rows):
        return model
    ids, features = [added.ids[row] for row in rows], _stored_features(schema)
    if not features or any(_key(feature) not in added.features for feature in features):
        raise InputError(
            f"{added.version} has {len(ids):,} added items that this model lacks, such as "
            f"{ids[0]!r}, and it describes items by other features than this model does. Give "
            f"their table with {argument('--items')}, or {_leave_out()}."
        )
    schema = with_items(
        schema, Vocabulary([*schema.items.values, *ids]), _for_rules(added, rows, schema)
    )
    table = dict(schema.item_table)
    for feature in features:
        values, cells = added.features[_key(feature)]
        cells = cells[rows]
        if values is not None:
            indices = schema.item_filters[feature.name].vocabulary.encode(values)
            cells = np.r_[:FIRST_ID, indices][cells]
        # A list's length may differ between the two models.
        within = tuple(map(slice, np.minimum(cells.shape[1:], feature.shape)))
        table[feature.name][-len(ids) :, *within] = cells[:, *within]
    _logger.info(f"Kept {len(ids):,} items that were added to {added.version}.")
    return with_catalogue(model, dataclasses.replace(schema, item_table=table))


def write_added_items(version: Path, models: Sequence[keras.Model], ids: list[str]) -> None:
    """Store these items in the version, with the feature values that its models have for them."""
    if not ids:
        return
    values: dict[str, Any] = {}
    arrays = {}
    for schema in map(schema_of, models):
        rows = schema.items.encode(ids) - FIRST_ID
        for feature in _stored_features(schema):
            key, listed = _key(feature), schema.item_filters.get(feature.name)
            values[key] = listed and listed.vocabulary.values
            arrays[key] = schema.item_table[feature.name][rows]
        for name, (feature, cells) in schema.rule_columns.items():
            key, vocabulary = f"{name} {feature.kind} rules", getattr(feature, "vocabulary", None)
            values[key], arrays[key] = (
                None if vocabulary is None else vocabulary.values,
                cells[rows],
            )
    catalogue = schema_of(models[0]).items.values
    others = sorted(set(catalogue) - set(ids)) or catalogue
    sample = others[:: -(-len(others) // _SAMPLE)]
    text = np.frombuffer(json.dumps([ids, sample, len(others), values]).encode(), np.uint8)
    np.savez_compressed(version / ADDED_ITEMS, text, *arrays.values(), allow_pickle=False)


def _for_rules(added: AddedItems, rows: np.ndarray, schema: Schema) -> SideTable:
    """Return the stored values that rules read: their own, or else those of the categories."""
    columns, kinds = [], rule_kinds(schema)
    for key, (values, cells) in sorted(
        added.features.items(), key=lambda x: x[0].endswith(" rules")
    ):
        name, kind, use = key.rsplit(" ", 2)
        if kinds.get(name) != kind or (values is None and use != "rules"):
            continue
        if values is not None:
            texts = np.array(["", "", *values], object)[cells.reshape(len(cells), -1)]
            cells = np.array([SEPARATOR.join(filter(None, each)) for each in texts], object)
        columns.append(Column(name, kinds[name], cells, rows))
    return SideTable(np.array(added.ids, object)[rows], [], ColumnRoles(), [], for_rules=columns)


def _leave_out() -> str:
    return f"leave them out with {argument('--no-keep-items', 'keep_items=False')}"


def _stored_features(schema: Schema) -> list[Feature]:
    """Return the item features to store. Reviews are left out, since they are users' own words."""
    return [feature for feature in schema.item_features if feature.name != REVIEWS]


def _key(feature: Feature) -> str:
    """Return a key that two features share only if one can read the other's stored values."""
    fields = feature_to_dict(feature)
    tokens = fields.get("vocabulary")
    # Hashes and subwords can't be turned back into values, so they must be made in the same way.
    fixed = tokens if feature.kind == "text" or isinstance(tokens, int) else fields.get("width")
    return f"{feature.name} {feature.kind} {hashlib.sha256(json.dumps(fixed).encode()).hexdigest()}"
