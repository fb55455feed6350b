"""Business rules that decide which items may be recommended."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from keras_interest.errors import InputError
from keras_interest.progress import get_logger
from keras_interest.schema.features import FIRST_ID, UNKNOWN
from keras_interest.schema.schema import Schema
from keras_interest.schema.spelling import is_list

_logger = get_logger(__name__)


def allowed_items(
    schema: Schema,
    exclude: Collection[Any] | None,
    among: Collection[Any] | None,
    where: Mapping[str, Any] | None,
) -> np.ndarray:
    """The indices of the items that pass every filter, in order. `recommend` explains those."""
    allowed = np.ones(len(schema.items), bool)
    if exclude is not None:
        allowed &= ~_listed(schema, "exclude", exclude)
    if among is not None:
        allowed &= _listed(schema, "among", among)
    for name, given in (where or {}).items():
        if name not in schema.item_filters:
            raise InputError(
                f"Items can't be filtered by {name!r}. The model's categorical and multi-valued "
                f"item features that aren't hashed are: {', '.join(schema.item_filters) or 'none'}."
            )
        values = list(given) if is_list(given) else [given]
        wanted = schema.item_filters[name].vocabulary.encode(values)
        for value in (
            value for value, index in zip(values, wanted, strict=True) if index < FIRST_ID
        ):
            _logger.info(f"Note: no item has the {name} {value!r}.")
        cells = schema.item_table[name].reshape(len(allowed), -1)
        allowed &= np.isin(cells, wanted[wanted >= FIRST_ID]).any(axis=1)
    return (FIRST_ID + np.flatnonzero(allowed)).astype(np.int32)


def _listed(schema: Schema, name: str, ids: Collection[Any]) -> np.ndarray:
    if isinstance(ids, str):
        raise InputError(f"{name} is a list of ids, not the one string {ids!r}.")
    indices = schema.items.encode(list(ids))
    if unknown := np.count_nonzero(indices == UNKNOWN):
        _logger.info(f"Note: {unknown:,} of the ids in {name} aren't in the model's catalogue.")
    return np.isin(np.arange(FIRST_ID, schema.items.size), indices)
