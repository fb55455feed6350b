"""Reads the settings that a section's fields, or a builder's keyword arguments, declare."""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import pydantic

from keras_interest.errors import InputError
from keras_interest.settings.spaces import Function, Range
from keras_interest.settings.text import spell

# A setting's scope says what it affects: the prepared "log", whose cache is keyed by it; the
# "protocol", which compared models must share; or one "model" alone.
Scope = Literal["log", "protocol", "model"]


@dataclasses.dataclass(frozen=True)
class Setting:
    """A setting describes one key of `--set`: its type, its default and its meaning.

    Attributes:
        search: The values that `tune` tries by default, if any.
        names_file: Whether a value is an input file, which is then protected and hashed.
    """

    name: str
    annotation: Any
    default: Any
    description: str = ""
    search: Sequence[Any] | Range | None = None
    scope: Scope = "model"
    names_file: bool = False

    def parse(self, value: Any) -> Any:
        """Return the value, checked. As text, a list is `a,b`, a map `a:x,b:y`, None `auto`."""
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


def setting(default: Any, description: str, **facts: Any) -> Any:
    """Declare a field of a `Section`. `facts` are further attributes of its `Setting`."""
    return dataclasses.field(default=default, metadata={"description": description, **facts})


@dataclasses.dataclass(frozen=True)
class Section:
    """A section groups the settings that one stage of the pipeline takes as its argument.

    Attributes:
        scope: The scope of every field that doesn't declare its own.
    """

    scope: ClassVar[Scope]

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Build the section from flat values, ignoring the keys of other sections."""
        return cls().updated(values)

    def updated(self, values: Mapping[str, Any]) -> Self:
        """Return a copy with these values, ignoring the keys of other sections."""
        return dataclasses.replace(self, **{n: values[n] for n in self.flat() if n in values})

    def flat(self, *scopes: Scope) -> dict[str, Any]:
        """Return the values by key. If scopes are given, return only the values in those."""
        declared = settings_of(type(self)).values()
        return {s.name: getattr(self, s.name) for s in declared if s.scope in (scopes or [s.scope])}

    def files(self) -> list[str]:
        """Return the input files that the section's values name."""
        named = (getattr(self, s.name) for s in settings_of(type(self)).values() if s.names_file)
        return [value for value in named if isinstance(value, str)]


def settings_of(*sources: Callable[..., Any]) -> dict[str, Setting]:
    """Return the settings of sections and builders, including those that a builder `passes_on`."""
    found = (each for source in sources for each in (source, *getattr(source, "passes_on", ())))
    return {setting.name: setting for source in found for setting in _declared_by(source)}


def space_of(*sources: Callable[..., Any]) -> dict[str, Sequence[Any] | Range]:
    """Return the default search space of sections and builders. Later sources take precedence."""
    space: dict[str, Sequence[Any] | Range] = {}
    for source in sources:
        space |= {s.name: s.search for s in _declared_by(source) if s.search is not None}
        space |= getattr(source, "search_space", {})
    return space


def takes(section: type[Section]) -> Callable[[Function], Function]:
    """Decorate a function so that `help` and editors show a section's keys for its `**settings`."""

    def decorate(function: Any) -> Any:
        own, declared = inspect.signature(function), _declared_by(section)
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters = [p for p in own.parameters.values() if p.kind is not p.VAR_KEYWORD]
        parameters += [
            inspect.Parameter(s.name, keyword, default=s.default, annotation=s.annotation)
            for s in declared
        ]
        function.__signature__ = own.replace(parameters=parameters)
        lines = textwrap.indent("\n".join(f"{s.name}: {s.description}" for s in declared), " " * 4)
        function.__doc__ = f"{inspect.getdoc(function)}\n\nSettings:\n{lines}"
        return function

    return decorate


def _declared_by(source: Callable[..., Any]) -> list[Setting]:
    if isinstance(source, type) and issubclass(source, Section):
        usual: dict[str, Any] = {"scope": source.scope}
        fields = dataclasses.fields(source)
        return [Setting(f.name, f.type, f.default, **usual | dict(f.metadata)) for f in fields]
    described = dict(re.findall(r"(?m)^ {4}(\w+): (.*(?:\n {8}.*)*)", inspect.getdoc(source) or ""))
    return [
        Setting(name, p.annotation, p.default, " ".join(described.get(name, "").split()))
        for name, p in inspect.signature(source, eval_str=True).parameters.items()
        if p.kind is p.KEYWORD_ONLY
    ]
