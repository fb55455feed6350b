"""Finds a model's numbered versions."""

import re
from pathlib import Path

from keras_interest.serving.fields import RECOMMEND, SCORE, SIMILAR

SAVED_MODEL, ONNX = "saved_model.pb", "model.onnx"
# An ONNX file holds one graph, so a version has a file for each signature.
ONNX_FILES = {SCORE: ONNX, RECOMMEND: "recommend.onnx", SIMILAR: "similar.onnx"}


def triton_name(model: str, signature: str) -> str:
    """Return the name under which Triton serves one of a model's signatures."""
    return model if signature == SCORE else f"{model}.{signature}"


def versions_in(folder: Path) -> dict[int, Path]:
    """Return the folders of a model's versions, by number."""
    return {int(c.name): c for c in folder.glob("*") if re.fullmatch("[0-9]+", c.name)}


def version_folder(folder: Path, version: int | None = None) -> Path:
    """Return a version's folder: by default the latest, or `folder` itself if it holds none."""
    versions = versions_in(folder)
    if version is None:
        return versions[max(versions)] if versions else folder
    return versions.get(version, folder / str(version))
