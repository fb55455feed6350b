"""Carries a model's weights over to one that was built in the same way on a grown schema."""

import keras
import numpy as np
from keras import ops

from keras_interest.errors import InputError
from keras_interest.models.composed.mixer import Mixer
from keras_interest.models.parts.inspecting import item_encoders, layers_of
from keras_interest.models.parts.item_encoder import ItemEncoder
from keras_interest.models.transforms.copying import without_signals
from keras_interest.schema.features import FIRST_ID, UNKNOWN


def carry_over(earlier: keras.Model, model: keras.Model) -> None:
    """Give `model` what `earlier` has learned. A new id starts as the unknown one, as it scored.

    Raises:
        InputError: When the two weren't built in the same way.
    """
    sources, targets = _learned(earlier), _learned(model)
    if len(sources) != len(targets) or not all(map(_fits_into, sources, targets)):
        raise InputError(
            "The builder now makes another model than the one that was trained, so its weights "
            "can't be carried over. Give the builder as it was, or train a new run."
        )
    for old, new in zip(sources, targets, strict=True):
        values = known = ops.convert_to_numpy(old)
        if tuple(new.shape) != known.shape:
            values = np.array(ops.convert_to_numpy(new))
            if new.name == "embeddings":
                values[:] = known[UNKNOWN]
            values[tuple(map(slice, known.shape))] = known
        new.assign(values)


def _fits_into(old: keras.Variable, new: keras.Variable) -> bool:
    """Return whether a weight has only grown, which it may along any axis but a table's width."""
    if old.ndim != new.ndim or (new.name == "embeddings" and old.shape[1:] != new.shape[1:]):
        return False
    return all(before <= now for before, now in zip(old.shape, new.shape, strict=True))


def share_unknown_row(model: keras.Model) -> None:
    """Give each item without events the unknown id's row. Growth leaves some among the others."""
    for encoder in item_encoders(model):
        if encoder.id_rows is not None:  # There, such an item has no row.
            continue
        table = encoder.ids.table.embeddings
        rows = np.array(ops.convert_to_numpy(table))
        counts = np.asarray(encoder.schema.item_counts)[: len(rows) - FIRST_ID]
        rows[FIRST_ID:][counts == 0] = rows[UNKNOWN]
        table.assign(rows)


def _learned(model: keras.Model) -> list[keras.Variable]:
    """Leave out the signals, their mixer, and what the catalogue fills, such as its columns."""
    model = without_signals(model)
    columns = {id(column) for each in layers_of(model, ItemEncoder) for column in each.columns}
    columns |= {id(weight) for mixer in layers_of(model, Mixer) for weight in mixer.network}
    filled = ("counts", "id_rows", "borrowed", "borrowed_rows")
    return [w for w in model.weights if id(w) not in columns and w.name not in filled]
