"""Runs an exported model in this process."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from keras_interest.errors import InputError


class SavedRanker:
    """An exported version, loaded through a session as TF Serving loads it.

    Attributes:
        inputs: The names that a request must have.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if not (Path(folder) / "saved_model.pb").is_file():
            raise InputError(
                f"{folder}: There is no SavedModel here. Give a numbered folder that export wrote."
            )
        self._session = tf.compat.v1.Session(graph=tf.Graph())
        # This loader is the one that behaves as the server's, so its deprecation notice is no use.
        with self._session.graph.as_default(), _quiet():
            meta_graph = tf.compat.v1.saved_model.load(self._session, ["serve"], os.fspath(folder))
        self._signature = meta_graph.signature_def["serving_default"]
        self.inputs = sorted(self._signature.inputs)

    def score(self, request: Mapping[str, ArrayLike]) -> np.ndarray:
        """Scores `(B, C)` for a request of raw values, named and shaped as in the signature."""
        if sorted(request) != self.inputs:
            raise InputError(
                f"This model takes {self.inputs}, but the request has {sorted(request)}."
            )
        feeds = {self._signature.inputs[name].name: value for name, value in request.items()}
        return self._session.run(self._signature.outputs["scores"].name, feeds)


@contextmanager
def _quiet() -> Iterator[None]:
    logger = tf.get_logger()
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
