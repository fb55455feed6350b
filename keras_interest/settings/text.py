"""Settings as a user would type them."""

from collections.abc import Mapping
from typing import Any


def spell(value: Any) -> str:
    """A value as one would type it after `--set KEY=`."""
    if value is None or isinstance(value, bool):
        return {None: "auto", True: "true", False: "false"}[value]
    if isinstance(value, tuple | list):
        return ",".join(map(str, value)) or "empty"
    return str(value)


def brief(value: Any) -> str:
    """As `spell`, with a fraction cut to three significant digits."""
    return f"{value:.3g}" if isinstance(value, float) and abs(value) < 100 else spell(value)


def spell_all(values: Mapping[str, Any]) -> str:
    """Several settings on one line, briefly."""
    return " ".join(f"{name}={brief(value)}" for name, value in values.items())
