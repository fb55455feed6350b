"""Writes an export and tries it. Run as a module, it does so for a `.keras` file."""

import importlib
import json
import sys
from contextlib import closing
from pathlib import Path

import keras
import numpy as np

from keras_interest.serving.client.client import in_process
from keras_interest.serving.fields import LISTING, RECOMMENDING, RELATING, SCORE
from keras_interest.serving.graph.writing import write_saved_model
from keras_interest.serving.probe import anonymous
from keras_interest.serving.spec import ExportSpec
from keras_interest.serving.warm_up import of_each_shape, warm_up_requests, write_warm_up


def convert(spec: ExportSpec, folder: Path) -> np.ndarray:
    """Write the export, load it again, and send the probe to its signatures.

    Of the forms of `recommend` and of `similar`, the one with the most filters stands for all. A
    graph that an earlier version had has been tried, so then only `serving_default` is.

    Returns:
        The outputs of `serving_default`, from each signature that has them: `(N, outputs, B, ·)`.
    """
    forms = (
        [name for name in group if name in spec.signatures] for group in (RECOMMENDING, RELATING)
    )
    tried = [name for name in spec.signatures if name not in LISTING]
    tried += [name for group in forms for name in group[-1:]]
    if spec.format == "onnx":
        from keras_interest.serving.onnx_graph.writing import write_onnx

        write_onnx(spec, folder)
    elif write_saved_model(spec, folder):
        tried = [SCORE]
    stored = anonymous(spec.probe)
    expected = spec.expected(spec.served, stored)
    shapes = of_each_shape(stored, spec.signatures[SCORE]) if spec.compiled else []
    write_warm_up(folder, warm_up_requests(stored, spec.signatures), expected, shapes)
    requests = warm_up_requests(spec.probe, spec.signatures)
    with closing(in_process(folder, timeout=None)) as loaded:
        replies = {name: loaded.predict(name, requests[name]) for name in tried}
    scoring = (reply for name, reply in replies.items() if name not in LISTING)
    return np.array([[reply[output] for output in expected] for reply in scoring])


def main(folder: str, scores_file: str, job: str) -> None:
    model_files, options, modules = json.loads(job)
    for module in modules:
        importlib.import_module(module)  # Registers the user's own layers.
    models = (keras.saving.load_model(file, compile=False) for file in model_files)
    np.save(scores_file, convert(ExportSpec(*models, **options), Path(folder)))


if __name__ == "__main__":
    main(*sys.argv[1:])
