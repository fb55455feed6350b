"""Writes a SavedModel and tries it. Run as a module, it does so for a `.keras` file."""

import importlib
import json
import sys
from contextlib import closing
from pathlib import Path

import keras
import numpy as np

from keras_interest.models import schema_of
from keras_interest.serving.fields import RECOMMEND
from keras_interest.serving.freezing import Quantize, frozen
from keras_interest.serving.graph.writing import write_saved_model
from keras_interest.serving.probe import keras_scores, probe_request
from keras_interest.serving.signature import signatures_of
from keras_interest.serving.transports.in_process import InProcess
from keras_interest.serving.warm_up import warm_up_requests, write_warm_up


def convert(
    model: keras.Model, folder: Path, quantize: Quantize | None, batching: bool
) -> np.ndarray:
    """Write the SavedModel, load it again, and replay its warm-up requests.

    Returns:
        The probe request's scores `(N, B, C)`, from each signature that takes candidates.
    """
    schema, served = schema_of(model), frozen(model, quantize)
    signatures, probe = signatures_of(model, batching), probe_request(model)
    write_saved_model(served, schema, signatures, folder)
    requests = warm_up_requests(probe, signatures)
    write_warm_up(folder, requests, keras_scores(served, schema, probe))
    with closing(InProcess(folder, timeout=None)) as loaded:
        replies = {name: loaded.predict(name, request) for name, request in requests.items()}
    return np.stack([reply["scores"] for name, reply in replies.items() if name != RECOMMEND])


def main(model_file: str, folder: str, scores_file: str, options: str, *modules: str) -> None:
    for module in modules:
        importlib.import_module(module)  # Registers the user's own layers.
    model = keras.saving.load_model(model_file, compile=False)
    np.save(scores_file, convert(model, Path(folder), **json.loads(options)))


if __name__ == "__main__":
    main(*sys.argv[1:])
