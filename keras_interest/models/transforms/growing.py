"""Carries a model's weights over to one that was built in the same way on a grown schema."""

import keras
import numpy as np
from keras import ops

from keras_interest.layers._table import Table
from keras_interest.models.parts.calibration import calibration_of
from keras_interest.models.parts.item_encoder import ItemEncoder
from keras_interest.models.transforms.graph import layers_of
from keras_interest.schema.features import FIRST_ID, UNKNOWN


def carry_over(earlier: keras.Model, model: keras.Model) -> None:
    """Give `model` what `earlier` has learned. A new id starts as the unknown one, as it scored."""
    tables = {id(t.embeddings) for t in model._flatten_layers() if isinstance(t, Table)}
    targets, calibration = _learned(model), calibration_of(model)
    if calibration and not calibration_of(earlier):  # Format 1 has none.
        targets = [w for w in targets if not any(w is own for own in calibration.weights)]
    for old, new in zip(_learned(earlier), targets, strict=True):
        values = ops.convert_to_numpy(old)
        if id(new) in tables:
            values = np.vstack([values, np.tile(values[UNKNOWN], (new.shape[0] - len(values), 1))])
        new.assign(values)


def share_unknown_row(model: keras.Model) -> None:
    """Give each item without events the unknown id's row. Growth leaves some among the others."""
    for encoder in (layer for layer in layers_of(model) if type(layer) is ItemEncoder):
        if encoder.id_rows is not None:  # There, such an item has no row.
            continue
        table = encoder.ids.table.embeddings
        rows = np.array(ops.convert_to_numpy(table))
        counts = np.asarray(encoder.schema.item_counts)[: len(rows) - FIRST_ID]
        rows[FIRST_ID:][counts == 0] = rows[UNKNOWN]
        table.assign(rows)


def _learned(model: keras.Model) -> list[keras.Variable]:
    """The weights, less those that a schema fills: the tables' columns, counts, and items' rows."""
    encoders = (layer for layer in layers_of(model) if isinstance(layer, ItemEncoder))
    columns = {id(column) for encoder in encoders for column in encoder.columns}
    return [
        w for w in model.weights if id(w) not in columns and w.name not in ("counts", "id_rows")
    ]
