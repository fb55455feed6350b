"""Recognises what format 1 wrote in comparison folders and model repositories."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_interest.schema.inputs import Axis

_COMPOSE_SHA256 = "82f9057fc416470e19b30f424fa3410e0aa1c13258aa7f5f82640e65e035507b"


def is_old_lock(file: Path) -> bool:
    """Return whether the file is a folder's lock, which was an empty `.lock`."""
    return file.name == ".lock" and not file.lstat().st_size


def runs_in_report(report: Mapping[str, Any]) -> list[str]:
    """Return the folders of a comparison's runs, of which its report was the only record."""
    return [run["folder"] for row in report.get("models", ()) for run in row.get("runs", ())]


def is_old_compose(text: str) -> bool:
    """Return whether this is format 1's Compose file, which wrongly batches every version."""
    return hashlib.sha256(text.encode()).hexdigest() == _COMPOSE_SHA256


def unnamed_axis(name: str) -> Axis:
    """Return the axis of a list input, in an export whose signatures don't name their axes."""
    return Axis.CANDIDATE if name == "candidates" else Axis.EVENT
