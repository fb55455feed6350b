"""Publishes versions in a server's repository: a folder of numbered versions for each model."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import filelock

from keras_interest._scratch import scratch_folder
from keras_interest._staging import removed_on_failure, replace_file, staging_area, write_text
from keras_interest.errors import InputError
from keras_interest.runs.ownership import LOCK
from keras_interest.serving import triton_files
from keras_interest.serving.added_items import ADDED_ITEMS
from keras_interest.serving.card import read_card, restore_card
from keras_interest.serving.server_files import MODELS, changes_for, without_model
from keras_interest.serving.versions import ONNX, SAVED_MODEL, versions_in


def absolute(folder: str | os.PathLike[str]) -> Path:
    """Return the absolute path without following links, so a linked model keeps its repository."""
    return Path(os.path.abspath(folder))  # noqa: PTH100


def is_repository(folder: Path) -> bool:
    """Return whether `folder.parent` is a model repository, and should get the server's files."""
    root = folder.parent
    others = (c for c in root.glob("*") if c != folder and not c.name.startswith("."))
    is_named = root.name in ("saved_models", "onnx_models")
    return is_named or (root / MODELS).is_file() or not any(others)


def check_destination(folder: Path, onnx: bool = False, xla: bool = False) -> None:
    """Raise unless a version could be published in this model's folder, and then be served."""
    is_version = folder.name.isdecimal() or any((folder / n).exists() for n in (SAVED_MODEL, ONNX))
    if is_version or folder.is_file() or (folder / MODELS).exists():
        raise InputError(
            f"{folder}: Give the folder that holds, or will hold, one model's numbered versions, "
            "such as saved_models/movies. Export chooses the number."
        )
    other_format = SAVED_MODEL if onnx else ONNX
    for other in (v for v in versions_in(folder).values() if (v / other_format).exists()):
        raise InputError(
            f"{other} is of another format, and a server would fail on one of the two. Give ONNX "
            "files a repository of their own, as in onnx_models/movies."
        )
    with staging_area(next(place for place in (folder, *folder.parents) if place.exists())):
        pass  # Learn now, not after the conversion, whether it can be written.
    if is_repository(folder) and not onnx:
        changes_for(folder, xla)


def publish(version: Path, folder: Path, server_files: bool, xla: bool = False) -> Path:
    """Move the version into `folder` under the next free number, and return its new path.

    The version appears whole or not at all. With `server_files`, the server's files are updated
    too.
    """
    with removed_on_failure(folder), staging_area(folder) as staging:
        try:
            staged = Path(shutil.move(version, staging))
        except shutil.Error as error:  # It lists each file's source, target and fault.
            raise OSError(None, error.args[0][0][2].partition(":")[0], str(folder)) from error
        if (staged / ONNX).is_file():
            compose = is_repository(folder)
            with filelock.FileLock(folder / LOCK):
                triton_files.install(published := _number(staged, folder), compose)
            return published
        if not server_files:
            return _number(staged, folder)
        root = folder.parent
        with filelock.FileLock(root / LOCK), ExitStack() as stack:
            drafts = {}
            for name, text in changes_for(folder, xla).items():
                path = (root / name).resolve()  # A link may lead to another disk.
                drafts[path] = stack.enter_context(staging_area(path.parent)) / name
                drafts[path].write_text(text, encoding="utf-8")
            published = _number(staged, folder)
            try:
                for path, draft in drafts.items():
                    replace_file(draft, path)
            except BaseException:
                published.rename(staged)
                raise
            return published


def roll_back(folder: str | os.PathLike[str], to: int | None = None) -> Path:
    """Publish a copy of an earlier version as the next one, and return the copy's path.

    A server then swaps to it as it does to any new version, and no file of its own needs editing.

    Args:
        folder: The model's folder, such as `saved_models/shop`.
        to: The version to go back to. By default the one before the latest; or, if the latest is
            such a copy, the one before its original.
    """
    given, folder = Path(folder), absolute(folder)
    versions = versions_in(folder)
    if to is None and versions:
        live = read_card(folder).get("restores") or max(versions)
        to = max((number for number in versions if number < live), default=None)
    if to is None or to not in versions:
        raise InputError(
            f"{given}: There is no {'earlier version' if to is None else f'version {to}'} to go "
            f"back to. Its versions are: {', '.join(map(str, sorted(versions))) or 'none'}."
        )
    card = read_card(versions[to])
    onnx, xla = card.get("format") == "onnx", bool(card.get("xla"))
    check_destination(folder, onnx, xla)
    with scratch_folder() as scratch:
        restore_card(copy := Path(shutil.copytree(versions[to], scratch / "version")), to)
        if (added := versions[max(versions)] / ADDED_ITEMS).is_file():
            shutil.copy(added, copy)  # The next export finds them in the latest version.
        return given / publish(copy, folder, is_repository(folder) and not onnx, xla).name


def retire(folder: str | os.PathLike[str]) -> None:
    """Take a model off its repository's `models.config`. No version is deleted.

    Delete the folder only once the server has unloaded the model: while it lists one that is
    missing, it rolls out no other, and doesn't start again.

    Args:
        folder: The model's folder, such as `saved_models/movies`. It may be gone already.
    """
    folder = absolute(folder)
    config = folder.parent / MODELS
    if not config.is_file():
        raise InputError(f"{config} is missing. Give a model's folder, as in saved_models/movies.")
    with filelock.FileLock(folder.parent / LOCK):
        write_text(config.resolve(), without_model(folder))


def _number(version: Path, folder: Path) -> Path:
    while True:
        target = folder / str(max(versions_in(folder), default=0) + 1)
        try:
            return version.rename(target)
        except OSError:
            if not target.exists():  # Otherwise another export has just taken the number.
                raise
