"""Prints what programs may rely on. It imports `interop`, so give it a process of its own."""

import dataclasses
import inspect
import re

import typer

import keras_interest as ki
from keras_interest.cli.commands import app
from keras_interest.serving.spec import ExportSpec
from tests.helpers import ROOT, SMALL, rich_schema

REFERENCE = "".join(page.read_text("utf-8") for page in (ROOT / "docs" / "api").glob("*.md"))
# Of these classes, only the members that the reference names are public.
PARTLY_PUBLIC = dict(re.findall(r"::: keras_interest\.(\S+)\n.*members: \[(.*)\]", REFERENCE))
HIDDEN = re.compile("|".join(re.findall(r'"!(.*)"', (ROOT / "mkdocs.yml").read_text("utf-8"))))


def public_names():
    """Each name as it follows `ki.`, and its value."""
    for name in dir(ki):
        value = getattr(ki, name)
        if inspect.ismodule(value):
            yield from ((f"{name}.{n}", getattr(value, n)) for n in value.__all__)
        else:
            yield name, value


def signature(function):
    given = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in given.parameters.values()]
    return str(inspect.Signature([p for p in parameters if p.name != "self"]))


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("keras_interest")]
    fields = [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    attributes = "".join((base.__doc__ or "").partition("Attributes:")[2] for base in ours)
    described = re.findall(r"^ {8}(\w+):", attributes, re.M)
    names = {*fields, *described, *(name for base in ours for name in vars(base))}
    return sorted(name for name in names if not HIDDEN.match(name))


def library():
    for name, value in public_names():
        if isinstance(value, dict):
            yield f"{name}: {', '.join(value)}"
        elif inspect.isfunction(value):
            yield name + signature(value)
        elif not inspect.isclass(value) or issubclass(value, Exception):
            yield name
        else:
            partly = name in PARTLY_PUBLIC
            yield name if partly else name + signature(value.__init__)
            for member in re.findall(r"\w+", PARTLY_PUBLIC[name]) if partly else members(value):
                found = getattr(value, member, None)
                yield f"{name}.{member}{signature(found) if callable(found) else ''}"


def commands():
    main = typer.main.get_command(app)
    for name, command in {"": main, **main.commands}.items():
        for p in command.params:
            flag = "/".join(p.opts) if p.param_type_name == "option" else p.metavar
            default = " (required)" if p.required else f" = {p.default}"
            yield " ".join(filter(None, ["keras-interest", name, flag])) + default


def signatures():
    model = ki.models.TwoTower(rich_schema(), embedding_dim=8, user_id=True, position="time")
    plans = {
        "export": ExportSpec(ki.models.DIN(rich_schema(), **SMALL, user_id=True, position="time")),
        "export --batching": ExportSpec(
            ki.models.DIN(ki.Schema(ki.Vocabulary("ab"))), batching=True
        ),
        **{f"export --tower {tower}": ExportSpec(model, tower=tower) for tower in ("user", "item")},
    }
    for title, spec in plans.items():
        for name, sides in spec.signatures.items():
            inputs, outputs = (
                ", ".join(f"{key} {f.dtype}{list(f.shape)}" for key, f in sorted(side.items()))
                for side in sides
            )
            yield f"{title}: {name}({inputs}) -> {outputs}"


if __name__ == "__main__":
    print(*sorted(library()), *commands(), *signatures(), sep="\n")
