"""The models of a comparison, each perhaps with settings of its own."""

import dataclasses
from typing import Any
from urllib.parse import quote_plus

from keras_interest.errors import InputError
from keras_interest.models.builders import Builder, builder_of, name_of, variable_settings


@dataclasses.dataclass(frozen=True)
class Entry:
    """A row of the table: its `name`, such as `dcgn bidirectional=true`, and what that says."""

    name: str
    builder: Builder
    settings: dict[str, Any]

    @classmethod
    def parse(cls, text: str | Builder) -> "Entry":
        """Read a builder, or a model's name followed by any `KEY=VALUE`, with spaces between."""
        if not isinstance(text, str):
            return cls(name_of(builder_of(text)), text, {})
        model, *pairs = text.split() or [""]
        builder = builder_of(model)
        allowed, settings = variable_settings(builder), {}
        for name, equals, value in (pair.partition("=") for pair in pairs):
            if not equals or name not in allowed:
                raise InputError(
                    f"In {text!r}, {name!r} isn't a setting in which this model may differ from "
                    f"the others. Write KEY=VALUE with one of: {', '.join(sorted(allowed))}."
                )
            settings[name] = allowed[name].parse(value)
        return cls(" ".join([model, *pairs]), builder, settings)

    def place(self, seed: int) -> str:
        """Return its run's folder within the comparison's, safe whatever the name holds."""
        return f"runs/{quote_plus(self.name, safe='=,')}/seed-{seed}"
