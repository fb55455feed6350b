"""Only `_private.py` may use a private name of Keras or of a backend."""

import ast
import re

import keras
import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.once

PACKAGE = ROOT / "keras_interest"
PRIVATE_MODULE = re.compile(r"(keras|keras_tuner)\.src|tensorflow\.python|\w+(\.\w+)*\._")
# The standard library documents these.
PUBLIC = {"_asdict", "_exit", "_field_defaults", "_fields", "_make", "_replace"}


def is_private(name):
    return name == "__internal__" or (name.startswith("_") and not name.endswith("__"))


def names_inherited_from_keras():
    """The attributes of Keras's base classes, by how the name of such a class starts."""
    given = keras.Input((1,))
    model = keras.Model(given, keras.layers.Dense(1)(given))
    model.compile(keras.optimizers.Adam(use_ema=True), "mse")
    model.optimizer.build(model.trainable_variables)
    return {
        ("keras.layers", "keras.Layer"): dir(keras.Layer()),
        ("keras.models", "keras.Model"): dir(model),
        "keras.optimizers": dir(model.optimizer),
        "keras.metrics": dir(keras.metrics.AUC()),
        "keras.losses": dir(keras.losses.MeanSquaredError()),
        "keras.callbacks": dir(keras.callbacks.Callback()),
    }


def ancestors(node, classes):
    """A class's bases as the source spells them, and theirs where they are ours."""
    for base in map(ast.unparse, node.bases):
        yield base
        if (
            parent := classes.get(base.rpartition(".")[2], node)
        ) is not node and "keras." not in base:
            yield from ancestors(parent, classes)


def classes_in(tree):
    return (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef))


def names_defined(tree):
    """Methods, module and class attributes, and attributes that are set on `self`."""
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
            case ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                yield name


def names_used(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name) | ast.FunctionDef(name=name):
                yield name
            case ast.Call(
                func=ast.Name(id="getattr" | "hasattr" | "setattr"),
                args=[_, ast.Constant(value=name), *_],
            ):
                yield name


def modules_imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (start + alias.name for alias in node.names)


def private_uses(trees):
    """Each file's private imports, names that we don't define, and names that Keras does."""
    ours = {name for tree in trees.values() for name in names_defined(tree)} | PUBLIC
    inherited = names_inherited_from_keras()
    classes = {node.name: node for tree in trees.values() for node in classes_in(tree)}
    classes["FreezesNewSublayers"] = ast.parse("class _(keras.Layer): pass").body[0]
    for file, tree in trees.items():
        names = set(names_used(tree)) - ours
        for node in classes_in(tree):
            for start, attributes in inherited.items():
                if any(base.startswith(start) for base in ancestors(node, classes)):
                    names |= set(names_used(node)) & set(attributes)
        yield from (f"{file}: {name}" for name in sorted(filter(is_private, names)))
        for module in filter(PRIVATE_MODULE.match, modules_imported(tree)):
            if not module.startswith("keras_interest"):
                yield f"{file}: {module}"


def test_private_names_stay_in_one_module():
    # These two extend KerasTuner, which has no public hooks for that. It is held to one version.
    apart = [PACKAGE / name for name in ("_private.py", "tuning/chief.py", "tuning/oracles.py")]
    files = (file for file in PACKAGE.rglob("*.py") if file not in apart)
    trees = {file.relative_to(PACKAGE): ast.parse(file.read_text()) for file in files}
    uses = list(private_uses(trees))
    assert not uses, "\n".join(uses)


def test_each_kind_of_use_is_noticed():
    source = """
from keras.src import backend
import torch._dynamo
tf.__internal__.x, getattr(x, "_keras_mask"), model._flatten_layers(), row._replace()
class Base(keras.metrics.Mean):
    def __init__(self):
        self._direction = self._own = 1
class Ours(FreezesNewSublayers):
    def _post_build(self): ...
"""
    assert {use.split()[1] for use in private_uses({"file": ast.parse(source)})} == {
        *("keras.src.backend", "torch._dynamo", "__internal__", "_keras_mask"),
        *("_flatten_layers", "_post_build", "_direction"),
    }
