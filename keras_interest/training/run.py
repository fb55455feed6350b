"""The run folder: a trained model, with all that is needed to evaluate and export it."""

import dataclasses
import functools
import json
import os
import shutil
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import keras

from keras_interest._staging import entries, staging_area
from keras_interest.data.splitting import Split
from keras_interest.data.timeline import Timeline
from keras_interest.errors import InputError
from keras_interest.models import schema_of
from keras_interest.models.ranker import uncompiled
from keras_interest.training.learning_curve import draw_learning_curve

FORMAT_VERSION = 1

_CONTENTS = {
    "run.json",
    "settings.json",
    "metrics.json",
    "model.keras",
    "learning_curve.png",
    "data",
}


class Run:
    """A run folder, whose parts are read when first used.

    Attributes:
        folder: Where it is.
        info: The format version, the model's name, the backend and the log's summary.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        if not (self.folder / "run.json").is_file():
            raise InputError(
                f"{self.folder}: This is not a run folder. Give the folder that `train` wrote."
            )
        with self._reading("run.json") as path:
            self.info: dict[str, Any] = json.loads(path.read_bytes())
            newer = self.info["format_version"] > FORMAT_VERSION
        if newer:
            raise InputError(
                f"{self.folder}: The run has format {self.info['format_version']}, and this "
                f"version reads up to {FORMAT_VERSION}. Upgrade keras_interest."
            )

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """Every setting's value."""
        return self._json("settings.json")

    @functools.cached_property
    def metrics(self) -> dict[str, Any]:
        """`validation` and `test`, from `evaluate`; and `history`, from `fit`, if it was fitted."""
        return self._json("metrics.json")

    @functools.cached_property
    def titles(self) -> dict[str, str]:
        """Each item's title, where the item table had any."""
        return self._json("data/titles.json")

    @functools.cached_property
    def model(self) -> keras.Model:
        """The model, on the current backend."""
        with self._reading("model.keras") as path:
            return keras.saving.load_model(path, compile=False)

    @functools.cached_property
    def data(self) -> Split:
        """The split that the model was trained on."""
        schema, settings = schema_of(self.model), self.settings
        given = {f.name: settings[f.name] for f in dataclasses.fields(Split) if f.name in settings}
        with self._reading("data") as path:
            return Split(schema, Timeline.load(path), **given)

    def _json(self, name: str) -> dict[str, Any]:
        with self._reading(name) as path:
            return json.loads(path.read_bytes())

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.folder / name
        except (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
            cause = str(error).strip().partition("\n")[0][:200]
            raise InputError(
                f"{self.folder / name}: This part of the run is missing or damaged ({cause}). "
                "Restore it from a copy, or train again."
            ) from error


def check_destination(folder: Path, overwrite: bool, keep: Collection[str] = ()) -> None:
    """Raise unless a run may be written there, beside the entries in `keep`."""
    if not folder.exists() or (folder.is_dir() and entries(folder) <= set(keep)):
        return
    begun = any((folder / name).exists() for name in keep)
    if not (begun or (folder / "run.json").is_file()):
        raise InputError(f"{folder}: This exists, and is not a run folder. Choose another place.")
    if strays := sorted(entries(folder) - _CONTENTS - set(keep)):
        raise InputError(
            f"{folder}: Writing the run here would delete {', '.join(strays)}. "
            "Choose another folder, or move that out."
        )
    if not overwrite:
        raise InputError(
            f"{folder}: A run is already here. Choose another folder, or pass --overwrite."
        )


def write_run(
    folder: Path,
    overwrite: bool,
    model: keras.Model,
    data: Split,
    info: dict[str, Any],
    settings: dict[str, Any],
    metrics: dict[str, Any],
    titles: dict[str, str],
    keep: Collection[str] = (),
) -> Run:
    """Write a run. It appears whole or not at all, and an earlier one stays until then.

    Of what the folder holds, the entries in `keep` are carried over.
    """
    target = folder.resolve()
    with staging_area(target.parent) as staging:
        new = staging / "new"
        new.mkdir()
        uncompiled(model).save(new / "model.keras")
        data.timeline.save(new / "data")
        if "history" in metrics:
            draw_learning_curve(metrics["history"], model.name, new / "learning_curve.png")
        origin = {
            "format_version": FORMAT_VERSION,
            "backend": keras.config.backend(),
            "versions": {name: version(name) for name in ("keras_interest", "keras")},
        }
        for name, content in {
            "run.json": origin | info,
            "settings.json": settings,
            "metrics.json": metrics,
            "data/titles.json": titles,
        }.items():
            (new / name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")

        check_destination(folder, overwrite, keep)
        for kept in filter(Path.exists, (target / name for name in keep)):
            (shutil.copytree if kept.is_dir() else shutil.copy)(kept, new / kept.name)
        if target.exists():
            target.rename(staging / "old")
        new.rename(target)
    return Run(folder)
