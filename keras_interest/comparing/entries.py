"""The models of a comparison, each perhaps with settings of its own."""

import dataclasses
from typing import Any
from urllib.parse import quote_plus

from keras_interest.errors import InputError
from keras_interest.models import Wiring
from keras_interest.models.builders import builder_of, variable_settings


@dataclasses.dataclass(frozen=True)
class Entry:
    """A row of the table: its `name`, such as `dcgn bidirectional=true`, and what that says."""

    name: str
    model: str
    settings: dict[str, Any]

    @classmethod
    def parse(cls, text: str) -> "Entry":
        """A name in the model table, then any `KEY=VALUE`, with spaces between them."""
        model, *pairs = text.split() or [""]
        allowed, settings = variable_settings(Wiring, builder_of(model)), {}
        for name, equals, value in (pair.partition("=") for pair in pairs):
            if not equals or name not in allowed:
                raise InputError(
                    f"In {text!r}, {name!r} isn't a setting in which this model may differ from "
                    f"the others. Write KEY=VALUE with one of: {', '.join(sorted(allowed))}."
                )
            settings[name] = allowed[name].parse(value)
        return cls(" ".join([model, *pairs]), model, settings)

    def place(self, seed: int) -> str:
        """Its run's folder within the comparison's, safe whatever the name holds."""
        return f"runs/{quote_plus(self.name, safe='=,')}/seed-{seed}"
