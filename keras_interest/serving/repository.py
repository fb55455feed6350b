"""A TF Serving model repository: a folder for each model, with numbered versions in it."""

import re
import shutil
from importlib.resources import files
from pathlib import Path

import filelock
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelConfigList, ModelServerConfig

from keras_interest._staging import removed_on_failure, staging_area
from keras_interest.errors import InputError

_MODELS = "models.config"
_TEMPLATES = files(__package__) / "templates"


def version_folder(folder: Path, version: int | None = None) -> Path:
    """That version of a model; by default the latest, or the folder itself if it has none."""
    versions = _versions(folder)
    if version is None:
        return versions[max(versions)] if versions else folder
    return versions.get(version, folder / str(version))


def is_repository(folder: Path) -> bool:
    """Whether the server's files belong in `folder.parent`. In a project's root they wouldn't."""
    root = folder.parent
    others = (c for c in root.glob("*") if c != folder and not c.name.startswith("."))
    return root.name == "saved_models" or (root / _MODELS).is_file() or not any(others)


def check_destination(folder: Path) -> None:
    """Raise unless a version could be published there."""
    is_version = _is_number(folder) or (folder / "saved_model.pb").exists()
    if is_version or folder.is_file() or (folder / _MODELS).exists():
        raise InputError(
            f"{folder}: Give the folder that holds, or will hold, one model's numbered versions, "
            "such as saved_models/movies. Export chooses the number."
        )
    with staging_area(next(place for place in (folder, *folder.parents) if place.exists())):
        pass  # Learn now, not after the conversion, whether it can be written.
    if is_repository(folder):
        _server_files(folder)


def publish(version: Path, folder: Path, server_files: bool) -> Path:
    """Move the version to the next free number, and list the model in any server files.

    It appears whole or not at all.
    """
    with removed_on_failure(folder), staging_area(folder) as staging:
        try:
            staged = Path(shutil.move(version, staging))
        except shutil.Error as error:  # It lists each file's source, target and fault.
            raise OSError(None, error.args[0][0][2].partition(":")[0], str(folder)) from error
        if not server_files:
            return _number(staged, folder)
        root = folder.parent
        with filelock.FileLock(root / ".lock"), staging_area(root) as drafts:
            texts = _server_files(folder)
            for name, text in texts.items():
                (drafts / name).write_text(text, encoding="utf-8")
            published = _number(staged, folder)
            try:
                for name in texts:
                    (drafts / name).replace((root / name).resolve())
            except BaseException:
                published.rename(staged)
                raise
            return published


def _versions(folder: Path) -> dict[int, Path]:
    return {int(c.name): c for c in folder.glob("*") if _is_number(c)}


def _is_number(path: Path) -> bool:
    return re.fullmatch("[0-9]+", path.name) is not None


def _number(version: Path, folder: Path) -> Path:
    while True:
        target = folder / str(max(_versions(folder), default=0) + 1)
        try:
            return version.rename(target)
        except OSError:
            if not target.exists():  # Otherwise another export has just taken the number.
                raise


def _server_files(folder: Path) -> dict[str, str]:
    """The text of each file that is absent or must change. The model's entry comes last."""
    root = folder.parent
    texts = {
        name: (_TEMPLATES / name).read_text("utf-8")
        for name in ("compose.yaml", "batching.config", _MODELS)
        if not (root / name).exists()
    }
    try:
        text = texts.get(_MODELS) or (root / _MODELS).read_text("utf-8-sig")
        listed = text_format.Parse(text, ModelServerConfig()).model_config_list.config
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise InputError(
            f"{root / _MODELS}: The server couldn't read this ({error}). Correct or delete it."
        ) from error
    if not any(folder.name in (entry.name, Path(entry.base_path).name) for entry in listed):
        texts[_MODELS] = _with_entry(text, folder.name)
    return texts


def _with_entry(text: str, name: str) -> str:
    """Add to the text, and don't print it anew, so that the user's comments stay."""
    entry = {"name": name, "base_path": f"/models/{name}", "model_platform": "tensorflow"}
    lines = text_format.MessageToString(ModelConfigList(config=[entry]), indent=2).rstrip()
    if opening := re.search(r"^[^#\n]*?model_config_list\s*:?\s*[{<]", text, re.MULTILINE):
        return f"{text[: opening.end()]}\n{lines}{text[opening.end() :]}"
    return f"{text}\nmodel_config_list {{\n{lines}\n}}\n"
