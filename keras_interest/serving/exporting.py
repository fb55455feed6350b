"""Publishes a model as the next version in a TF Serving model repository."""

import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np

from keras_interest._staging import staging_area
from keras_interest.errors import ExportError, InputError
from keras_interest.models.ranker import layers_of, uncompiled
from keras_interest.serving.probe import probe_scores


def export(model: keras.Model, folder: str | os.PathLike[str]) -> Path:
    """Write the model as the next numbered version in `folder`, and return that version's path.

    The model may be on any backend. The SavedModel is loaded again and its scores are compared
    with the model's; only then does the version appear.

    Args:
        model: From a builder, from `Wiring`, or any functional model that has an `ItemEncoder`
            and whose inputs are a dict named as in its schema.
        folder: The model's folder in the repository, such as `saved_models/movies`.

    Raises:
        ExportError: When the check fails. No version is published.
    """
    folder = Path(folder)
    if folder.is_file() or (folder / "saved_model.pb").exists():
        raise InputError(f"{folder}: Give the folder that holds, or will hold, numbered versions.")
    expected = probe_scores(model)
    with staging_area(folder) as staging:
        if _can_convert_here():
            from keras_interest.serving.convert import convert

            scores = convert(model, staging / "version")
        else:
            scores = _convert_elsewhere(model, staging)
        if not np.allclose(scores, expected, rtol=0, atol=_tolerance(model, expected)):
            raise ExportError(
                f"The SavedModel's scores differ from the model's by up to "
                f"{np.abs(scores - expected).max():.3g}, so nothing was published. Check that the "
                "weights are finite, and that the model's scores don't depend on padding or chance."
            )
        return _publish(staging / "version", folder)


def _can_convert_here() -> bool:
    """A visible GPU could bake ops into the graph that only a GPU runs."""
    return keras.config.backend() == "tensorflow" and not _has_accelerator()


def _has_accelerator() -> bool:
    return any(not device.lower().startswith("cpu") for device in keras.distribution.list_devices())


def _tolerance(model: keras.Model, expected: np.ndarray) -> float:
    # Half precision, and accelerators' float32 products, keep about three digits.
    coarse = _has_accelerator() or any("16" in layer.compute_dtype for layer in layers_of(model))
    return (5e-2 if coarse else 1e-4) * max(1.0, float(np.abs(expected).max()))


def _convert_elsewhere(model: keras.Model, staging: Path) -> np.ndarray:
    """Convert in a TensorFlow process that sees no GPU."""
    modules = {type(layer).__module__ for layer in layers_of(model)}
    if "__main__" in modules:
        raise InputError(
            "The model has a layer that is defined in the running script, and export loads the "
            "model in another process. Move the layer to a module, and register it with "
            "`keras.saving.register_keras_serializable`."
        )
    uncompiled(model).save(staging / "model.keras")
    paths = [str(staging / name) for name in ("model.keras", "version", "scores.npy")]
    environment = {
        "KERAS_BACKEND": "tensorflow",
        "CUDA_VISIBLE_DEVICES": "-1",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    result = subprocess.run(
        [sys.executable, "-m", "keras_interest.serving.convert", *paths, *sorted(modules)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode:
        raise ExportError(f"TensorFlow could not convert the model:\n{result.stderr[-2000:]}")
    return np.load(staging / "scores.npy")


def _publish(version: Path, folder: Path) -> Path:
    """Rename the version to the next free number."""
    while True:
        numbers = [int(child.name) for child in folder.iterdir() if child.name.isdecimal()]
        target = folder / str(max(numbers, default=0) + 1)
        try:
            return version.rename(target)
        except OSError:
            if not target.exists():  # Otherwise another export has just taken the number.
                raise
