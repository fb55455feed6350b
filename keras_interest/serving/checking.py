"""Has TensorFlow convert a model from any backend, and checks the result against that model."""

import json
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np

from keras_interest.errors import ExportError, InputError
from keras_interest.models import schema_of
from keras_interest.models.parts.inspecting import custom_objects, layers_of, non_finite_weight
from keras_interest.models.transforms.copying import uncompiled
from keras_interest.serving.spec import ExportSpec


def write_and_check(spec: ExportSpec, scratch: Path) -> Path:
    """Write an export into the new folder `scratch`, and return its path."""
    model, quantize = spec.model, spec.quantize
    for weight in filter(None, map(non_finite_weight, spec.models)):
        raise ExportError(
            f"The model's weights aren't all finite, as {weight} shows, so nothing was published."
        )
    expected = np.array(list(spec.expected(model, spec.probe).values()))
    if not np.isfinite(expected).all():
        raise ExportError("The model's scores aren't all finite, so nothing was published.")
    version = scratch / "version"
    if _can_convert_here():
        from keras_interest.serving.convert import convert

        scores = convert(spec, version)
    else:
        scores = _convert_elsewhere(spec, version)

    if schema_of(model).task.link == "sigmoid" and not spec.tower:
        # Small probabilities would all be close to each other.
        # A blend, which comes last, may be near 0 or below it.
        kept = slice(-1 if spec.blend else None)
        scores, expected = (np.log(np.maximum(p, 1e-30)) for p in (scores[:, kept], expected[kept]))
    # Quantised tables, half precision and accelerators' products keep two or three digits.
    share = 5e-2 if quantize or spec.half_precision or _has_accelerator() else 1e-4
    if not np.allclose(scores, expected, rtol=0, atol=share * max(1.0, np.abs(expected).max())):
        remedy = "Check that the model's scores don't depend on padding or chance"
        raise ExportError(
            "The export's scores differ from the model's by up to "
            f"{np.abs(scores - expected).max():.3g}, so nothing was published. "
            f"{remedy}{', or quantise less' if quantize else ''}."
        )
    return version


def _can_convert_here() -> bool:
    """Convert in this process only on a CPU: a visible GPU could bake its own ops into a graph."""
    return keras.config.backend() == "tensorflow" and not _has_accelerator()


def _has_accelerator() -> bool:
    return any(not device.lower().startswith("cpu") for device in keras.distribution.list_devices())


def _convert_elsewhere(spec: ExportSpec, version: Path) -> np.ndarray:
    """Convert in a TensorFlow process that sees no GPU."""
    modules = {type(layer).__module__ for model in spec.models for layer in layers_of(model)}
    modules |= {module for model in spec.models for module in custom_objects(model).values()}
    if "__main__" in modules:
        raise InputError(
            "The model has a layer that is defined in the running script, and export loads the "
            "model in another process. Move the layer to a module, and register it with "
            "`keras.saving.register_keras_serializable`."
        )
    scores_file = version.with_name("scores.npy")
    files = [str(version.with_name(f"model{n}.keras")) for n in range(len(spec.models))]
    for model, file in zip(spec.models, files, strict=True):
        uncompiled(model).save(file)
    arguments = [str(version), str(scores_file), json.dumps([files, spec.options, sorted(modules)])]
    environment = {
        "KERAS_BACKEND": "tensorflow",
        "CUDA_VISIBLE_DEVICES": "-1",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    result = subprocess.run(
        [sys.executable, "-m", "keras_interest.serving.convert", *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode:
        raise ExportError(f"TensorFlow could not convert the model:\n{result.stderr[-2000:]}")
    return np.load(scores_file)
