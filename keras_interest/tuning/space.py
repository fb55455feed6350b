"""Turns the values to try into KerasTuner's hyperparameters, and those back into settings."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import keras_tuner

from keras_interest.errors import InputError
from keras_interest.settings.declarations import Setting
from keras_interest.settings.spaces import Range
from keras_interest.settings.text import spell


class SearchSpace:
    """A search space holds the settings that vary, each as a hyperparameter of the same name.

    Args:
        settings: The settings that may vary.
        space: A list of values or a `Range` for each setting to search, or text as in `--search`.
        start: The values to try first. A value outside the space is replaced by the nearest end of
            its range, or by the first value of its list.

    Attributes:
        values: The space, checked. A setting with one value is there, but isn't searched.
    """

    def __init__(
        self, settings: Mapping[str, Setting], space: Mapping[str, Any], start: Mapping[str, Any]
    ) -> None:
        self.settings = settings
        for name in space.keys() - settings.keys():
            raise InputError(
                f"The setting {name!r} can't be searched for this model. These can: "
                f"{', '.join(sorted(settings))}."
            )
        self.values = {name: _checked(settings[name], given) for name, given in space.items()}
        self._start = start

    @property
    def searched(self) -> dict[str, list[Any] | Range]:
        """The entries of `values` that offer more than one value."""
        return {n: v for n, v in self.values.items() if isinstance(v, Range) or len(v) > 1}

    def declare(self, hp: keras_tuner.HyperParameters) -> None:
        """Add the hyperparameters. One that `hp` has already stays as it is."""
        for name, values in self.searched.items():
            start = self._start[name]
            if isinstance(values, Range):
                kind = hp.Int if type(values.low) is type(values.high) is int else hp.Float
                start = values.low if start is None else min(max(start, values.low), values.high)
                sampling = "log" if values.log else "linear"
                kind(name, values.low, values.high, sampling=sampling, default=start)
                continue
            start = start if start in values else values[0]
            if {type(value) for value in values} in ({int}, {float}):
                hp.Choice(name, sorted(values), default=start)
            else:  # KerasTuner's choices are numbers or text, and all of one type.
                hp.Choice(name, [spell(value) for value in values], default=spell(start))

    def read(self, hp: keras_tuner.HyperParameters) -> dict[str, Any]:
        """Return a trial's settings: its hyperparameters, and the settings with one value."""
        single = {name: v[0] for name, v in self.values.items() if isinstance(v, list)}
        known = (name for name in self.settings if name in hp.values)
        return single | {name: self._value(name, hp.values[name]) for name in known}

    def _value(self, name: str, given: Any) -> Any:
        listed = self.values.get(name)
        by_text = {spell(value): value for value in listed} if isinstance(listed, list) else {}
        return by_text[given] if given in by_text else self.settings[name].parse(given)


def _checked(setting: Setting, given: Any) -> list[Any] | Range:
    if isinstance(given, str):
        given = _from_text(setting, given)
    if not isinstance(given, Range):
        listed = given if isinstance(given, Sequence) else [given]
        if not listed:
            raise InputError(f"Give the setting {setting.name} at least one value to try.")
        return list({spell(value): value for value in map(setting.parse, listed)}.values())
    low, high = setting.parse(given.low), setting.parse(given.high)
    if type(low) not in (int, float) or not low < high or (given.log and low <= 0):
        raise InputError(
            f"The setting {setting.name} can't range from {spell(low)} to {spell(high)}. A range "
            "runs from a number to a greater one, and starts above 0 on a logarithmic scale."
        )
    return Range(low, high, given.log)


def _from_text(setting: Setting, text: str) -> list[str] | Range:
    """Parse a range `low..high`, or a list: `a,b`, or `a/b` for values that hold commas."""
    if ends := re.fullmatch(r"(.+?)\.\.(.+)", text):
        low, high = (setting.parse(end.strip()) for end in ends.groups())
        return Range(low, high, log=isinstance(low, int | float) and 0 < 10 * low <= high)
    separator = "/" if "/" in text or isinstance(setting.default, tuple) else ","
    return [part.strip() for part in text.split(separator) if part.strip()]
