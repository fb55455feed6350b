"""What the settings of an earlier format mean today."""

from collections.abc import Mapping
from typing import Any


def built_with(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run's settings, with the way its model was built where it had no such setting."""
    earlier = {"shortlist": 0, "temperature": 0.0, "signals": "none", "horizon": 0}
    return {**earlier, "normalize_first": False, "open_gates": False, **settings}


def read_with(settings: Mapping[str, Any], format_version: int) -> dict[str, Any]:
    """Return a run's settings, with today's defaults where format 1's have come to mean more."""
    if format_version > 1:
        return dict(settings)
    duplicates, quoted = settings["drop_duplicates"], settings["quoted"]
    return {**settings, "drop_duplicates": duplicates or None, "quoted": quoted and None}
