"""The run folder: a trained model, with all that is needed to evaluate and export it."""

import dataclasses
import functools
import hashlib
import json
import os
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_interest._staging import current, make_private, staging_area, write_json
from keras_interest.data.cache import load_schema, save_schema
from keras_interest.data.column_roles import ColumnRoles
from keras_interest.data.reading.vectors import VECTOR_FILES
from keras_interest.data.splitting import Split
from keras_interest.data.timeline import Timeline
from keras_interest.errors import InputError, argument
from keras_interest.models import schema_of
from keras_interest.models.parts.inspecting import custom_objects, non_finite_weight
from keras_interest.models.transforms.copying import uncompiled
from keras_interest.optimizers.moments import Moments
from keras_interest.runs.methods import RunMethods
from keras_interest.runs.migrations.column_roles import with_column_roles
from keras_interest.runs.migrations.models import reordered, upgraded_run_model
from keras_interest.runs.migrations.settings import built_with, read_with
from keras_interest.runs.ownership import (
    RELIABILITY,
    SEARCH,
    UNFINISHED,
    discard_own,
    own_files,
    replace_own,
)
from keras_interest.runs.pictures import draw_learning_curve, draw_reliability
from keras_interest.runs.summary import summary_html
from keras_interest.schema.schema import Schema
from keras_interest.settings.declarations import settings_of
from keras_interest.settings.resolving import refuse_unknown, resolve
from keras_interest.settings.sections import Reading, Splitting

FORMAT_VERSION = 3

_INFO, _CURVE = "run.json", "learning_curve.png"
_MEASURED, _MOMENTS = "data/measured.keras", "data/optimizer.npz"
# A refreshed run keeps the model as it was trained, and the schema that its events have grown.
_TRAINED, _GROWN = "data/trained.keras", "data/schema.npz"


class Run(RunMethods):
    """A run folder, whose parts are read when first used. A notebook shows its summary.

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
            self.info = _read_info(path)
            if self.info["format_version"] <= FORMAT_VERSION:
                self._digests = dict(self.info["sha256"])
                return
        raise InputError(
            f"{self.folder}: The run has format {self.info['format_version']}, and this version "
            f"reads up to {FORMAT_VERSION}. Upgrade keras_interest."
        )

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    def _repr_html_(self) -> str:
        pictures = [path for path in map(self._path, (_CURVE, RELIABILITY)) if path.is_file()]
        return summary_html(self.folder, self.info, self.metrics["test"], pictures)

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """The settings that the run was trained with, by name, including the defaults."""
        return self._json("settings.json")

    @functools.cached_property
    def metrics(self) -> dict[str, Any]:
        """`validation` and `test`, from `evaluate`; `history`, from `fit`; and `catch_up`.

        A continued run has only `test` and `catch_up`, and an ensemble only the first two.
        """
        return self._json("metrics.json")

    @functools.cached_property
    def column_roles(self) -> dict[str, ColumnRoles]:
        """How the columns of the `"log"`, the `"item"` table and the `"user"` table were read."""
        records = self.info["log"]["column_roles"]
        return {table: ColumnRoles(**fields) for table, fields in records.items()}

    @functools.cached_property
    def titles(self) -> dict[str, str]:
        """Each item's title, where the item table had any."""
        return self._json("data/titles.json")

    @functools.cached_property
    def model(self) -> keras.Model:
        """The `Recommender` to ship, on the current backend; or an ensemble of such."""
        return self._load("model.keras") if self.refreshed else self.trained_model

    @property
    def refreshed(self) -> bool:
        """Whether `model` has counted events, or lists items, that came after its training."""
        return _TRAINED in self._digests

    @functools.cached_property
    def trained_model(self) -> keras.Model:
        """`model`, as it was before any refresh."""
        return upgraded_run_model(self._saved_model)

    @property
    def trained_digest(self) -> str:
        """The SHA-256 of the file of `trained_model`, which all refreshes of one run share."""
        return self._digests[self._trained_file]

    @property
    def _trained_file(self) -> str:
        return _TRAINED if self.refreshed else "model.keras"

    @functools.cached_property
    def _saved_model(self) -> keras.Model:
        return self._load(self._trained_file)

    @property
    def caught_up(self) -> bool:
        """Whether `model` has learned the events that `metrics` are measured on."""
        return _MEASURED in self._digests

    @functools.cached_property
    def measured_model(self) -> keras.Model:
        """The model that `metrics` were measured with: `model`, as it was before any final fit."""
        return upgraded_run_model(self._load(_MEASURED)) if self.caught_up else self.trained_model

    @functools.cached_property
    def data(self) -> Split:
        """The split that `measured_model` was trained and measured on."""
        return (
            self._known_to(self.measured_model) if self.caught_up or self.refreshed else self.kept
        )

    @functools.cached_property
    def latest_data(self) -> Split:
        """The same events, in the schema of `model`."""
        return self._known_to(self.model) if self.refreshed else self.kept

    @functools.cached_property
    def kept(self) -> Split:
        """The same events, in a schema that knows all their values. Later logs are joined to it."""
        splitting = Splitting.of(built_with(self.settings))
        with self._reading("data", ".npy") as path:
            timeline = Timeline.load(path)
        # An earlier format has only the titles.
        if self.info["format_version"] < 3:
            timeline = dataclasses.replace(timeline, texts=self.titles)
        if not self.refreshed:
            return Split(schema_of(self.model), timeline, splitting)
        with self._reading(_GROWN) as path:
            return Split(load_schema(path), timeline, splitting)

    def _known_to(self, model: keras.Model) -> Split:
        schema, kept = schema_of(model), self.kept
        timeline = kept.timeline.known_to(schema, kept.schema)
        return Split(schema, timeline, kept.settings, self._stand_in)

    @functools.cached_property
    def moments(self) -> Moments | None:
        """The state of the optimizer that trained the model, where the run has it."""
        if _MOMENTS not in self._digests:
            return None
        with self._reading(_MOMENTS) as path, np.load(path, allow_pickle=False) as arrays:
            steps, *velocities = arrays.values()
        moments = Moments(int(steps), velocities)
        saved, model = self._saved_model, self.trained_model
        return moments if model is saved else reordered(moments, saved, model)

    def later_reading(self, given: Mapping[str, Any]) -> Reading:
        """Return how to read more files like the log: the given settings, or else the run's."""
        earlier = read_with(self.settings, self.info["format_version"]) | dict.fromkeys(
            VECTOR_FILES
        )
        if earlier["day_first"] is None:  # One day's dates may fit either order.
            earlier["day_first"] = self.info["log"].get("day_first")
        refuse_unknown(given, settings_of(Reading))
        reading = Reading(**resolve(settings_of(Reading), earlier | dict(given)))
        # A column that is left out would keep its old values.
        columns = dict.fromkeys([*self.settings.get("rule_columns", ()), *reading.rule_columns])
        return reading.updated({"rule_columns": list(columns)})

    def copy_trained_parts(self, folder: Path) -> None:
        """Copy the files that a refresh leaves as they are into a new run's folder."""
        kept = {name: name for name in (_MEASURED, _MOMENTS) if name in self._digests}
        for name, copy in (kept | {self._trained_file: _TRAINED}).items():
            with self._reading(name) as path:
                content = path.open("rb")
            with content, (folder / copy).open("wb") as file:
                shutil.copyfileobj(content, file)
        for picture in (p for p in (_CURVE, RELIABILITY) if self._path(p).is_file()):
            shutil.copyfile(self._path(picture), folder / picture)

    def _stand_in(self, model: keras.Model) -> keras.Model | None:
        """Return `measured_model`, if the given one has the saved weights of the run's `model`."""
        saved = upgraded_run_model(self._load("model.keras"))
        ours, theirs = saved.get_weights(), upgraded_run_model(model).get_weights()
        same = len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))
        return self.measured_model if same else None

    def _load(self, name: str) -> keras.Model:
        for kind, module in self.info.get("custom_objects", {}).items():
            remedy = (
                f"Start with: {argument(f'keras-interest --import {module}', f'import {module}')}"
            )
            if module == "__main__":
                remedy = (
                    f"Define it again, or move it to a module for {argument('--import', 'import')}."
                )
            if keras.saving.get_registered_object(kind) is None:
                raise InputError(
                    f"{self.folder}: Its model needs your {kind}, and a run never chooses code to "
                    f"import. {remedy}"
                )
        with self._reading(name) as path:
            return keras.saving.load_model(path, compile=False, safe_mode=True)

    def _json(self, name: str) -> dict[str, Any]:
        with self._reading(name) as path:
            return json.loads(path.read_bytes())

    @contextmanager
    def _reading(self, name: str, suffix: str = "") -> Iterator[Path]:
        """Yield a part's path, once it, or a folder's files of that suffix, match their digests."""
        try:
            for file, digest in self._digests.items() if self.info else ():
                is_part = name in (file, file.partition("/")[0]) and file.endswith(suffix)
                if is_part and _digest(self._path(file)) != digest:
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
        """Raise if another run has taken this folder, since parts of two runs must not mix."""
        replaced = False
        with suppress(OSError, ValueError):
            replaced = self.info not in ({}, _read_info(self._path(_INFO)))
        if replaced:
            raise InputError(f"{self.folder}: Another run has just replaced this one. Try again.")


def holds_finished_run(folder: Path) -> bool:
    """Return whether there is a run, other than one that was written after Ctrl-C."""
    with suppress(InputError):
        return not Run(folder).info.get("interrupted")
    return current(folder, _INFO).is_file()


class Learned(NamedTuple):
    """What a run holds of its training.

    Attributes:
        model: The model to ship.
        timeline: The events, in that model's schema.
        moments: Its optimizer's moments.
        measured: The model as it was before its final fit, if it had one.
        refreshed: The run that a refresh began from, whose trained parts are copied.
        grown: The schema of a refreshed run's timeline, which is ahead of its model's.
    """

    model: keras.Model
    timeline: Timeline
    moments: Moments | None = None
    measured: keras.Model | None = None
    refreshed: Run | None = None
    grown: Schema | None = None


def write_run(
    folder: Path,
    learned: Learned,
    info: dict[str, Any],
    settings: dict[str, Any],
    metrics: dict[str, Any],
    titles: dict[str, str],
) -> Run:
    """Write a run. It appears whole or not at all, and an earlier one stays until then."""
    with staging_area(folder) as staging:
        new = staging / "new"
        new.mkdir()
        save_model(learned.model, new / "model.keras")
        learned.timeline.save(new / "data")
        if learned.measured is not None:
            save_model(learned.measured, new / _MEASURED)
        if moments := learned.moments:
            np.savez(new / _MOMENTS, moments.steps, *moments.velocities, allow_pickle=False)
        if learned.refreshed and learned.grown:
            learned.refreshed.copy_trained_parts(new)
            save_schema(learned.grown, new / _GROWN)
        elif "labels" in metrics["test"]:
            draw_reliability(metrics["test"]["labels"], new / RELIABILITY)
        binary = sorted(f for f in new.rglob("*.*") if f.suffix != ".json" and f.name != _CURVE)
        origin = {
            "format_version": FORMAT_VERSION,
            "backend": keras.config.backend(),
            "versions": {name: version(name) for name in ("keras_interest", "keras")},
            "custom_objects": custom_objects(learned.model),
            "sha256": {file.relative_to(new).as_posix(): _digest(file) for file in binary},
        }
        if "history" in metrics and not learned.refreshed:
            draw_learning_curve(metrics["history"], learned.model.name, new / _CURVE)
        write_json(new / _INFO, origin | info)
        write_json(new / "settings.json", settings)
        write_json(new / "metrics.json", metrics)
        write_json(new / "data" / "titles.json", titles)
        for name in (_INFO, "data"):
            make_private(new / name)
        for picture in (_CURVE, RELIABILITY):
            if not (new / picture).exists() and Path(picture) in own_files(folder):
                discard_own(folder, picture)
        replace_own(new, folder)
    return Run(folder)


def save_model(model: keras.Model, path: Path) -> None:
    """Write a `.keras` file, without the optimizer. It holds user ids, so it is private.

    Raises:
        InputError: When a weight isn't finite. Nothing is written then.
    """
    if weight := non_finite_weight(model):
        raise InputError(
            f"The model's weight {weight} isn't finite, so the model wasn't saved. Train again "
            "with a lower learning_rate, and from runs whose own weights are finite."
        )
    uncompiled(model).save(path)
    make_private(path)


def _read_info(path: Path) -> dict[str, Any]:
    info = json.loads(path.read_bytes())
    return with_column_roles(info) if info["format_version"] <= FORMAT_VERSION else info


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
