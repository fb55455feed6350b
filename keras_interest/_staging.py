"""Lets a file, a folder or a set of them appear whole or not at all."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from keras_interest._scratch import claimed_folder, clear_abandoned

_STAGING_PREFIX = ".staging-"
# Holds entries that are complete, while they take the place of a folder's earlier ones.
INCOMING = ".incoming"


@contextmanager
def staging_area(parent: Path) -> Iterator[Path]:
    """Yield a temporary hidden folder in `parent`, whose contents can be renamed into place."""
    parent.mkdir(parents=True, exist_ok=True)
    clear_staging(parent)
    with claimed_folder(parent, _STAGING_PREFIX) as folder:
        yield folder


def clear_staging(parent: Path) -> None:
    """Delete the staging areas that killed commands left in `parent`."""
    clear_abandoned(parent, _STAGING_PREFIX)


def replace_file(draft: Path, path: Path) -> None:
    """Rename the draft over `path`, whose mode and group it takes if that exists."""
    keep_access(draft, path)
    draft.replace(path)


def keep_access(draft: Path, path: Path) -> None:
    """Give the draft the mode and the group of the file that it is to replace, if there is one."""
    with suppress(FileNotFoundError, NotADirectoryError):
        earlier = path.stat()
        mode = earlier.st_mode & 0o777
        if earlier.st_gid != draft.stat().st_gid:
            try:
                os.chown(draft, -1, earlier.st_gid)
            except OSError:
                mode &= ~0o070  # That access was meant for another group.
        with suppress(PermissionError):  # Some file systems have no modes.
            draft.chmod(mode)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a path to write a draft to, which then replaces `path` in one step."""
    with staging_area(path.parent) as staging:
        yield staging / path.name
        replace_file(staging / path.name, path)


def write_text(path: Path, text: str) -> None:
    """Write text to a file, which is replaced in one step."""
    with staged(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    """Write JSON to a file, which is replaced in one step."""
    write_text(path, json.dumps(content, indent=2) + "\n")


def replace_entries(source: Path, folder: Path) -> None:
    """Move all of `source` into `folder`, over any entries of the same names.

    The first rename decides: from then on `current` finds the new entries, and after a kill
    `tidy` completes the move. The folder itself stays, so it may be a mount point, and hold a lock.
    """
    for draft in source.rglob("*"):
        keep_access(draft, folder / draft.relative_to(source))
    source.rename(folder / INCOMING)
    _move_in(folder)


def current(folder: Path, name: str) -> Path:
    """Return the path of a folder's entry, even if `replace_entries` was cut short."""
    incoming = folder / INCOMING / name
    return incoming if incoming.exists() else folder / name


def tidy(folder: Path) -> None:
    """Clear up after a killed command. No other may be at work in the folder."""
    if (folder / INCOMING).is_dir():
        _move_in(folder)
    for parent in {litter.parent for litter in folder.glob(f"**/{_STAGING_PREFIX}*")}:
        clear_staging(parent)


def _move_in(folder: Path) -> None:
    for entry in sorted((folder / INCOMING).iterdir()):
        if entry.is_dir():
            discard(folder / entry.name)
        entry.replace(folder / entry.name)
    (folder / INCOMING).rmdir()


def discard(path: Path) -> None:
    """Delete a file or a folder, if it is there. A kill leaves it whole, or leaves only litter."""
    if os.path.lexists(path):
        with staging_area(path.parent) as staging:
            path.rename(staging / path.name)


def make_private(path: Path) -> None:
    """Make a file, or a folder and all in it, readable by its owner alone."""
    with suppress(PermissionError):  # Some file systems have no modes.
        for each in (path, *path.rglob("*")):
            each.chmod(0o700 if each.is_dir() else 0o600)


def entries(folder: Path) -> set[str]:
    """Return the names in a folder, except hidden ones."""
    return {child.name for child in folder.iterdir() if not child.name.startswith(".")}


@contextmanager
def removed_on_failure(folder: Path) -> Iterator[None]:
    """After an error, remove those of the folder and its parents that are new and empty."""
    new = [place for place in (folder, *folder.parents) if not place.exists()]
    try:
        yield
    except BaseException:
        for place in new:
            with suppress(OSError):
                place.rmdir()
        raise
