"""Retrieves a few hundred items with one model, and ranks them with another."""

from collections.abc import Mapping

import keras
import numpy as np

from keras_interest.data.splitting import Split
from keras_interest.errors import InputError
from keras_interest.models.transforms.scores import main_logits
from keras_interest.models.transforms.towers import require_towers
from keras_interest.schema.requests import candidate_inputs
from keras_interest.training.inference.scoring import score_items
from keras_interest.training.pairing import PairedRun
from keras_interest.training.runs.run import Run

SHORTLIST, MAX_SHORTLIST = 300, 20_000


def check_shortlist(size: int) -> None:
    """Raise unless a shortlist can have this many items."""
    if not 1 <= size <= MAX_SHORTLIST:
        raise InputError(f"A shortlist has 1 to {MAX_SHORTLIST:,} items, not {size}.")


class Shortlist:
    """What an export with this retriever does, for the events of a split."""

    def __init__(self, retriever: Run, data: Split, size: int) -> None:
        check_shortlist(size)
        require_towers(retriever.model)
        self.size, self._schema = size, data.schema
        self._retriever = PairedRun(retriever, data)

    def scores(
        self,
        ranker: keras.Model,
        inputs: Mapping[str, np.ndarray],
        rows: np.ndarray,
        pool: np.ndarray,
        allowed: np.ndarray,
    ) -> np.ndarray:
        """`(B, N)`: the ranker's logits for the best `allowed` of `pool`, and −∞ for the others."""
        retriever = self._retriever
        rough = score_items(
            retriever.model, retriever.schema, retriever.inputs(rows), retriever.indices[pool]
        )
        best = np.argsort(np.where(allowed, -rough, np.inf), kind="stable")[:, : self.size]
        given = {**inputs, **candidate_inputs(self._schema, pool[best])}
        scores = np.full_like(rough, -np.inf)
        logits = ranker.predict_on_batch({name: given[name] for name in ranker.input})
        np.put_along_axis(scores, best, main_logits(logits), axis=1)
        return scores
