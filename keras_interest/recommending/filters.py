"""Business rules that decide which items may be recommended."""

import difflib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from keras_interest.errors import InputError
from keras_interest.progress import get_logger
from keras_interest.schema.features import FIRST_ID, UNKNOWN
from keras_interest.schema.normalisation import flat_list, is_list, text_of
from keras_interest.schema.schema import Schema

_logger = get_logger(__name__)

_SUGGESTED = 5


def allowed_items(
    schema: Schema,
    exclude: Collection[Any] | None,
    among: Collection[Any] | None,
    where: Mapping[str, Any] | None,
) -> np.ndarray:
    """Return the sorted indices of the items that pass the filters of `recommend`."""
    allowed = np.isin(np.arange(FIRST_ID, schema.items.size), schema.delisted, invert=True)
    if exclude is not None:
        allowed &= ~_listed(schema, "exclude", exclude)
    if among is not None:
        allowed &= _listed(schema, "among", among)
    if not isinstance(where, Mapping | None):
        raise InputError(f"where must be a dict of features and values, not {where!r:.80}.")
    for name, given in (where or {}).items():
        if name not in schema.item_filters:
            raise InputError(
                f"Items can't be filtered by {name!r}. The model's categorical and multi-valued "
                f"item features that aren't hashed are: {', '.join(schema.item_filters) or 'none'}."
            )
        values = flat_list(f"{name} in where", given, ordered=False) if is_list(given) else [given]
        vocabulary = schema.item_filters[name].vocabulary
        cells, wanted = schema.item_table[name].reshape(len(allowed), -1), vocabulary.encode(values)
        for place in np.flatnonzero((wanted < FIRST_ID) | ~np.isin(wanted, cells)):
            held = vocabulary.decode(np.unique(cells[cells >= FIRST_ID]))
            shown = difflib.get_close_matches(text_of(values[place]), held, _SUGGESTED, cutoff=0)
            raise InputError(
                f"No item has the {name} {values[place]!r}. where takes values that items must "
                f"have, such as: {', '.join(map(repr, shown)) or 'none'}."
            )
        allowed &= np.isin(cells, wanted).any(axis=1)
    return (FIRST_ID + np.flatnonzero(allowed)).astype(np.int32)


def _listed(schema: Schema, name: str, ids: Collection[Any]) -> np.ndarray:
    indices = schema.items.encode(flat_list(name, ids, ordered=False))
    if unknown := np.count_nonzero(indices == UNKNOWN):
        _logger.info(f"Note: {unknown:,} of the ids in {name} aren't in the model's catalogue.")
    return np.isin(np.arange(FIRST_ID, schema.items.size), indices)
