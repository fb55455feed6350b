"""Scores many candidates in bounded memory."""

from collections.abc import Mapping

import keras
import numpy as np

from keras_interest.data.splitting import SCORING_BUDGET
from keras_interest.models.transforms.graph import can_share_negatives


def score_items(
    model: keras.Model, inputs: Mapping[str, np.ndarray], items: np.ndarray
) -> np.ndarray:
    """Logits `(B, N)` of the same `items` `(N,)` for each row of the inputs."""
    rows, width = inputs["history"].shape
    # The head costs each candidate about as much memory as eight more events would.
    slates, cost = (1, 8) if can_share_negatives(model) else (rows, width + 8)
    size = min(len(items), max(1, SCORING_BUDGET // (slates * cost)))
    # Chunks of one size, so that the model compiles once.
    chunks = np.pad(items, (0, -len(items) % size)).astype(np.int32).reshape(-1, size)
    taken = {name: inputs[name] for name in model.input if name != "candidates"}
    scores = [
        model.predict_on_batch(taken | {"candidates": np.tile(chunk, (slates, 1))})
        for chunk in chunks
    ]
    return np.concatenate(scores, axis=1, dtype=np.float32)[:, : len(items)]
