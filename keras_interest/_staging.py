"""Lets a file or a folder appear whole or not at all."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

STAGING_PREFIX = ".staging-"


@contextmanager
def staging_area(parent: Path) -> Iterator[Path]:
    """A hidden folder in `parent`, removed afterwards, whose contents can be renamed into place."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=parent) as folder:
        yield Path(folder)


def write_text(path: Path, text: str) -> None:
    """Replace the file in one step."""
    with staging_area(path.parent) as staging:
        (staging / path.name).write_text(text, encoding="utf-8")
        (staging / path.name).replace(path)


def write_json(path: Path, content: Any) -> None:
    """Replace the file in one step."""
    write_text(path, json.dumps(content, indent=2) + "\n")


def entries(folder: Path) -> set[str]:
    """The names in a folder, but for the litter of a killed command or a file manager."""
    names = {child.name for child in folder.iterdir()} - {".DS_Store"}
    return {name for name in names if not name.startswith(STAGING_PREFIX)}
