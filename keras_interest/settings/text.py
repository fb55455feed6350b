"""Formats the values of settings as a user would type them."""

from collections.abc import Mapping
from typing import Any


def spell(value: Any) -> str:
    """Return a value as one would type it after `--set KEY=`."""
    if value is None or isinstance(value, bool):
        return {None: "auto", True: "true", False: "false"}[value]
    if isinstance(value, tuple | list):
        return ",".join(map(str, value)) or "empty"
    return str(value)


def brief(value: Any) -> str:
    """Return a value as `spell` does, but with fractions cut to three significant digits."""
    return f"{value:.3g}" if isinstance(value, float) and abs(value) < 100 else spell(value)


def spell_all(values: Mapping[str, Any]) -> str:
    """Return several settings as `name=value` pairs on one line."""
    return " ".join(f"{name}={brief(value)}" for name, value in values.items())
