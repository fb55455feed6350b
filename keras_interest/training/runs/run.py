"""The run folder: a trained model, with all that is needed to evaluate and export it."""

import functools
import hashlib
import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import keras

from keras_interest._staging import current, make_private, staging_area, write_json
from keras_interest.data.splitting import Split
from keras_interest.data.timeline import Timeline
from keras_interest.errors import InputError
from keras_interest.models import schema_of
from keras_interest.models.transforms.graph import uncompiled
from keras_interest.settings.sections import Splitting
from keras_interest.training.runs.learning_curve import draw_learning_curve
from keras_interest.training.runs.ownership import (
    SEARCH,
    UNFINISHED,
    discard_own,
    own_files,
    replace_own,
)

FORMAT_VERSION = 2

_INFO, _CURVE = "run.json", "learning_curve.png"


class Run:
    """A run folder, whose parts are read when first used.

    Attributes:
        folder: Where it is.
        info: The format version, the model's name, the backend and the log's summary.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        if not current(self.folder, _INFO).is_file():
            begun = any((self.folder / name).is_dir() for name in (UNFINISHED, SEARCH))
            raise InputError(
                f"{self.folder}: Training here hasn't finished. Wait, or run it again to resume."
                if begun
                else f"{self.folder}: This is not a run folder. Give the one that `train` wrote."
            )
        self.info: dict[str, Any] = {}
        with self._reading(_INFO) as path:
            self.info = json.loads(path.read_bytes())
            if self.info["format_version"] <= FORMAT_VERSION:
                self._digests = dict(self.info["sha256"])
                return
        raise InputError(
            f"{self.folder}: The run has format {self.info['format_version']}, and this version "
            f"reads up to {FORMAT_VERSION}. Upgrade keras_interest."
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
            return keras.saving.load_model(path, compile=False, safe_mode=True)

    @functools.cached_property
    def data(self) -> Split:
        """The split that the model was trained on."""
        schema, splitting = schema_of(self.model), Splitting.of(self.settings)
        with self._reading("data") as path:
            return Split(schema, Timeline.load(path), splitting)

    def _json(self, name: str) -> dict[str, Any]:
        with self._reading(name) as path:
            return json.loads(path.read_bytes())

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        """Checks the part first, where the run has its digests."""
        try:
            for file, digest in self._digests.items() if self.info else ():
                if name in (file, file.partition("/")[0]) and _digest(self._path(file)) != digest:
                    raise ValueError(f"{file} has changed since it was written")
            yield self._path(name)
        except (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
            self._refuse_if_replaced()
            cause = str(error).strip().partition("\n")[0][:200]
            raise InputError(
                f"{self.folder / name}: This part of the run is missing or damaged ({cause}). "
                "Restore it from a copy, or train again."
            ) from error
        self._refuse_if_replaced()

    def _path(self, name: str) -> Path:
        entry, _, within = name.partition("/")
        return current(self.folder, entry) / within

    def _refuse_if_replaced(self) -> None:
        """Parts of two runs must not mix."""
        replaced = False
        with suppress(OSError, ValueError):
            replaced = self.info not in ({}, json.loads(self._path(_INFO).read_bytes()))
        if replaced:
            raise InputError(f"{self.folder}: Another run has just replaced this one. Try again.")


def holds_finished_run(folder: Path) -> bool:
    """Whether there is a run, other than one that was written after Ctrl-C."""
    with suppress(InputError):
        return not Run(folder).info.get("interrupted")
    return current(folder, _INFO).is_file()


def write_run(
    folder: Path,
    model: keras.Model,
    data: Split,
    info: dict[str, Any],
    settings: dict[str, Any],
    metrics: dict[str, Any],
    titles: dict[str, str],
) -> Run:
    """Write a run. It appears whole or not at all, and an earlier one stays until then."""
    with staging_area(folder) as staging:
        new = staging / "new"
        new.mkdir()
        save_model(model, new / "model.keras")
        data.timeline.save(new / "data")
        binary = sorted([new / "model.keras", *new.glob("data/*.npy")])
        origin = {
            "format_version": FORMAT_VERSION,
            "backend": keras.config.backend(),
            "versions": {name: version(name) for name in ("keras_interest", "keras")},
            "sha256": {file.relative_to(new).as_posix(): _digest(file) for file in binary},
        }
        if "history" in metrics:
            draw_learning_curve(metrics["history"], model.name, new / _CURVE)
        write_json(new / _INFO, origin | info)
        write_json(new / "settings.json", settings)
        write_json(new / "metrics.json", metrics)
        write_json(new / "data" / "titles.json", titles)
        for name in (_INFO, "data"):
            make_private(new / name)
        if "history" not in metrics and Path(_CURVE) in own_files(folder):
            discard_own(folder, _CURVE)
        replace_own(new, folder)
    return Run(folder)


def save_model(model: keras.Model, path: Path) -> None:
    """Write a `.keras` file, without the optimizer. It holds user ids, so it is private."""
    uncompiled(model).save(path)
    make_private(path)


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
