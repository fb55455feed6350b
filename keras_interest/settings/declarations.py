"""Settings are the keyword-only arguments of the library's functions.

Their names, types and defaults are read from the signatures, so they are written down once.
"""

import dataclasses
import difflib
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pydantic

from keras_interest.errors import InputError


@dataclasses.dataclass(frozen=True)
class Setting:
    """One keyword-only argument."""

    name: str
    annotation: Any
    default: Any

    def parse(self, value: Any) -> Any:
        """Check a value. Text may spell a list `a,b`, a mapping `a:x,b:y`, and None `auto`."""
        readings = [value]
        if isinstance(value, str):
            parts = [part.strip() for part in value.split(",") if part.strip()]
            readings += [parts, dict(part.rpartition(":")[::2] for part in parts)]
            if value == "auto" and self.default is None:
                return None
        config = pydantic.ConfigDict(allow_inf_nan=False)
        untyped = self.annotation is inspect.Parameter.empty
        adapter = pydantic.TypeAdapter(Any if untyped else self.annotation, config=config)
        causes = []
        for reading in readings:
            try:
                return adapter.validate_python(reading)
            except pydantic.ValidationError as error:
                causes.append(error.errors()[0])
        # The deepest fault comes from the reading that had the right shape.
        cause = max(causes, key=lambda fault: len(fault["loc"]))["msg"]
        raise InputError(
            f"The setting {self.name} can't be {value!r}. {cause}; "
            f"the default is {spell(self.default)}."
        )


def settings_of(*functions: Callable[..., Any]) -> dict[str, Setting]:
    """The settings of these functions, and of those in their attribute `passes_on`, by name."""
    return {
        name: Setting(name, parameter.annotation, parameter.default)
        for given in functions
        for function in (given, *getattr(given, "passes_on", ()))
        for name, parameter in inspect.signature(function, eval_str=True).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }


def resolve(settings: Mapping[str, Setting], given: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting's value: the given one, checked, or else the default."""
    return {n: s.parse(given[n]) if n in given else s.default for n, s in settings.items()}


def pick(values: Mapping[str, Any], *functions: Callable[..., Any]) -> dict[str, Any]:
    """Those of the values that the functions take."""
    return {name: values[name] for name in settings_of(*functions) if name in values}


def refuse_unknown(given: Iterable[str], known: Iterable[str]) -> None:
    """Raise an error that lists the known settings, if a given one isn't among them."""
    known = sorted(known)
    for name in given:
        if name not in known:
            hint = "".join(f" Did you mean {m}?" for m in difflib.get_close_matches(name, known, 1))
            raise InputError(
                f"There is no setting {name!r}.{hint} The settings are: {', '.join(known)}."
            )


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
