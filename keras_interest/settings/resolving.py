"""Turns the flat keys that a user gives into checked, typed sections."""

import dataclasses
import difflib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from keras_interest.errors import InputError
from keras_interest.settings.declarations import Setting
from keras_interest.settings.sections import FinalFit, Fitting, Hardware, Reading, Splitting


@dataclasses.dataclass(frozen=True)
class Settings:
    """All that decides a run, but for its files.

    Attributes:
        model: The builder's name.
        builder: The function from a schema to a model.
        options: The builder's keyword arguments, and `shortlist`.
    """

    model: str
    builder: Callable[..., Any]
    reading: Reading
    splitting: Splitting
    options: Mapping[str, Any]
    fitting: Fitting
    final_fit: FinalFit
    hardware: Hardware

    def flat(self) -> dict[str, Any]:
        """Return each value by its key, as a run's `settings.json` holds them."""
        before, after = (
            (self.reading, self.splitting),
            (self.fitting, self.final_fit, self.hardware),
        )
        parts = [*(s.flat() for s in before), self.options, *(s.flat() for s in after)]
        return {name: value for part in parts for name, value in part.items()}

    def updated(self, values: Mapping[str, Any]) -> "Settings":
        """Return a copy with these values in each section that has their keys."""
        return Settings(
            self.model,
            self.builder,
            self.reading.updated(values),
            self.splitting.updated(values),
            {name: values.get(name, value) for name, value in self.options.items()},
            self.fitting.updated(values),
            self.final_fit.updated(values),
            self.hardware.updated(values),
        )


def resolve(settings: Mapping[str, Setting], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return every setting's value: the given one, checked, or else the default."""
    return {n: s.parse(given[n]) if n in given else s.default for n, s in settings.items()}


def refuse_unknown(given: Iterable[str], known: Iterable[str]) -> None:
    """Raise an error that lists the known settings, if a given one isn't among them."""
    known = sorted(known)
    for name in given:
        if name not in known:
            hint = "".join(f" Did you mean {m}?" for m in difflib.get_close_matches(name, known, 1))
            raise InputError(
                f"There is no setting {name!r}.{hint} The settings are: {', '.join(known)}."
            )
