"""Gives each cold-start item an id embedding, from the trained items that are described alike."""

import keras
import numpy as np
from keras import ops
from scipy import sparse

from keras_interest.models.composed.ensemble import signals_in
from keras_interest.models.parts.inspecting import item_encoders
from keras_interest.models.parts.item_encoder import ItemEncoder
from keras_interest.models.transforms.copying import with_layers
from keras_interest.schema.features import FIRST_ID, UNKNOWN
from keras_interest.signals import SimilarItems

# A neighbour whose cosine is lower by this much counts e times less.
_TEMPERATURE = 0.1


def with_borrowed_embeddings(model: keras.Model) -> keras.Model:
    """Return the model, in which each item without an embedding has the mean of its neighbours'.

        e_a = Σ_b softmax_b(cos(a, b) / 0.1) · e_b

    `b` runs over the trained items that the model's `SimilarItems` signals list for `a`. An item
    without any keeps the unknown item's embedding.
    """
    signals = [s for own in signals_in(model)[:1] for s in own if isinstance(s, SimilarItems)]
    encoders = item_encoders(model) if signals else []
    shares = {id(encoder): _shares(encoder, signals) for encoder in encoders}
    if not any(each.nnz for each in shares.values()):
        return model

    def replace(layer: keras.Operation) -> keras.Operation:
        if id(layer) not in shares:
            return layer
        borrowers = np.flatnonzero(np.diff(shares[id(layer)].indptr))
        table = ops.convert_to_numpy(layer.ids.table.embeddings)
        offsets = shares[id(layer)][borrowers] @ table - table[_rows(layer)[borrowers]]
        return layer.changed(layer.schema, (borrowers, offsets))

    return with_layers(model, replace)


def _rows(encoder: ItemEncoder) -> np.ndarray:
    """Return each item's row in the id table."""
    rows, given = np.arange(encoder.size), encoder.schema.item_rows
    if given is not None:
        rows[FIRST_ID:] = given
    return np.where(rows < encoder.ids.table.embeddings.shape[0], rows, UNKNOWN)


def _shares(encoder: ItemEncoder, signals: list[SimilarItems]) -> sparse.csr_array:
    """Return each item's weights on the rows of the id table. A trained item has none."""
    schema, rows = encoder.schema, _rows(encoder)
    if schema.item_rows is None and schema.item_counts is not None:
        rows[FIRST_ID:][np.asarray(schema.item_counts) == 0] = UNKNOWN
    cold = FIRST_ID + np.flatnonzero(rows[FIRST_ID:] == UNKNOWN)
    lenders = rows[np.hstack([ops.convert_to_numpy(s.items)[cold] for s in signals])]
    cosines = np.hstack([ops.convert_to_numpy(s.values)[cold, :, 0] for s in signals])
    weights = np.exp(cosines / _TEMPERATURE) * (lenders >= FIRST_ID)
    places = np.nonzero(weights)
    shares = weights[places] / weights.sum(axis=1)[places[0]]
    shape = len(rows), encoder.ids.table.embeddings.shape[0]
    return sparse.csr_array((shares, (cold[places[0]], lenders[places])), shape)
