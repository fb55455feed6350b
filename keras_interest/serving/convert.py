"""Writes a SavedModel and checks it. Run as a module, it does so for a `.keras` file."""

import importlib
import sys
from pathlib import Path

import keras
import numpy as np

from keras_interest.serving.graph import write_saved_model
from keras_interest.serving.probe import probe_request
from keras_interest.serving.saved_ranker import SavedRanker


def convert(model: keras.Model, folder: Path) -> np.ndarray:
    """Write the SavedModel, load it again, and return its scores for the probe request."""
    write_saved_model(model, folder)
    return SavedRanker(folder).score(probe_request(model))


def main(model_file: str, folder: str, scores_file: str, *modules: str) -> None:
    for module in modules:
        importlib.import_module(module)  # Registers the user's own layers.
    np.save(scores_file, convert(keras.saving.load_model(model_file, compile=False), Path(folder)))


if __name__ == "__main__":
    main(*sys.argv[1:])
