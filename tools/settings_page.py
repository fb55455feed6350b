"""Writes docs/settings.md from the settings' declarations. Usage: python tools/settings_page.py"""

import re
import typing
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from keras_interest.models import MODELS, Wiring, text_encoder
from keras_interest.settings.declarations import Setting, settings_of, space_of
from keras_interest.settings.sections import FinalFit, Fitting, Hardware, Reading, Splitting
from keras_interest.settings.spaces import Range
from keras_interest.settings.text import spell

PAGE = Path(__file__).parent.parent / "docs" / "settings.md"
INTRODUCTION = """\
<!-- Written by tools/settings_page.py. Edit the declarations, and run that. -->

# Settings

Give a setting as `--set KEY=VALUE`, or in a JSON object with `--config FILE`. The flags `--epochs`,
`--seed` and `--refit` outrank `--set`, which outranks the file. Write a list as `200,80`, and a
mapping as `year:categorical,stars:numeric`. `auto` leaves the choice to the library. An unknown key
is an error; another model's key gets a note.

In Python, each is a keyword argument of the function in the heading. "Tuned" gives the values that
`tune` tries by default. It also tries `head_units` and `head_dropout` in models that end in an MLP,
and `shared_negatives` in place of `negatives` in those that end in a dot product.
"""


def page() -> str:
    text = settings_of(text_encoder)
    sections = {
        "Reading: `ki.data.read_events`": rows(Reading),
        "Splitting: `ki.data.split`": rows(Splitting),
        "Fitting: `ki.training.fit`": rows(Fitting),
        "The final fit and continued runs: `settings` of `ki.training.train`": rows(FinalFit),
        "Hardware: `ki.training.hardware`": rows(Hardware),
        "Every model: `ki.models.Wiring`": rows(Wiring, but=text),
        "Text, in every model: `ki.models.text_encoder`": rows(text_encoder),
        "Particular models: their builders": model_rows(),
    }
    header = "| Key | Default | Meaning |\n|---|---|---|\n"
    tables = (f"\n## {title}\n\n{header}{''.join(lines)}" for title, lines in sections.items())
    return INTRODUCTION + "".join(tables)


def rows(source, but=()) -> Iterator[str]:
    for name, setting in settings_of(source).items():
        if name not in but:
            values = space_of(source).get(name)
            meaning = described(setting) + (f" Tuned: {spelled(values)}." if values else "")
            yield f"| `{name}` | `{spell(setting.default)}` | {meaning} |\n"


def model_rows() -> Iterator[str]:
    """A row for each key. Its words are the first model's, but where they explain `auto`."""
    found = defaultdict(dict)
    for model, builder in MODELS.items():
        for name, setting in settings_of(builder).items():
            found[name][model] = setting
    for name, settings in found.items():
        defaults = by_model({m: f"`{spell(s.default)}`" for m, s in settings.items()})
        first = next(iter(settings.values()))
        meaning = described(first)
        if first.default is None and len(settings) > 1:
            meaning, *_ = meaning.partition(" By default")
            usual = {m: s.description.partition("By default ")[2][:-1] for m, s in settings.items()}
            meaning += f" By default {by_model(usual)}."
        spaces = {m: space_of(MODELS[m]).get(name) for m in settings}
        if tuned := {model: spelled(values) for model, values in spaces.items() if values}:
            values = by_model(tuned) if len(settings) > 1 else "".join(tuned.values())
            meaning += f" Tuned: {values}."
        yield f"| `{name}` | {defaults} | {meaning} |\n"


def by_model(texts: dict[str, str]) -> str:
    models = defaultdict(list)
    for model, text in texts.items():
        models[text].append(model)
    return "; ".join(f"{text} in {', '.join(names)}" for text, names in models.items())


def described(setting: Setting) -> str:
    """Its description, and any choices that that doesn't name."""
    assert setting.description, f"{setting.name} has no line in its docstring's Args."
    text = re.sub(r'`"([\w-]+)"`', r"`\1`", setting.description)
    choices = list(choices_of(setting.annotation))
    if any(f"`{choice}`" not in text for choice in choices if choice != setting.default):
        text += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    return text


def choices_of(annotation) -> Iterator[str]:
    if typing.get_origin(annotation) is typing.Literal:
        yield from typing.get_args(annotation)
    elif typing.get_origin(annotation) is typing.Union:
        for each in typing.get_args(annotation):
            yield from choices_of(each)


def spelled(values) -> str:
    """As `--search` takes them."""
    if isinstance(values, Range):
        return f"`{values.low}..{values.high}`"
    return f"`{'/'.join(map(spell, values))}`"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
