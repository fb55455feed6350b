"""Runs the code that users copy: docstrings, the README, the manual and the examples."""

import doctest
import importlib
import pkgutil
import re
import runpy
import shlex
import shutil
import sys

import keras
import numpy as np
import pytest

import keras_interest as ki
from keras_interest.cli.commands import app
from keras_interest.settings import spell
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The experiment has tests of its own.
EXAMPLES = sorted(p for p in (ROOT / "examples").glob("*.py") if p.stem != "dcgn_experiment")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.M)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An empty folder but for the two files that the pages speak of."""
    monkeypatch.chdir(tmp_path)
    events, items = ki.data.write_shop("generated", users=20, items=120)
    shutil.copy(events, "ratings.csv")
    shutil.copy(items, "movies.csv")
    return tmp_path


def test_docstring_examples():
    attempted = 0
    for found in pkgutil.walk_packages(ki.__path__, "keras_interest."):
        if ".serving." not in found.name:
            module = importlib.import_module(found.name)
            result = doctest.testmod(module, extraglobs={"np": np, "keras": keras})
            assert result.failed == 0, found.name
            attempted += result.attempted
    assert attempted > len(ki.layers.__all__)


@pytest.mark.once
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_blocks(page, workspace):
    names = {}
    for code in blocks(page, "python"):
        exec(compile(code, page.name, "exec"), names)
    assert isinstance(names["model"], keras.Model)


@pytest.mark.once
def test_every_layer_has_an_example_in_the_manual():
    code = "".join(blocks(ROOT / "docs" / "layers.md", "python"))
    assert set(re.findall(r"(?<!keras\.)\blayers\.(\w+)", code)) == set(ki.layers.__all__)


@pytest.mark.once
def test_the_readmes_commands(workspace):
    lines = "".join(blocks(ROOT / "README.md", "sh")).splitlines()
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("keras-interest ")]
    for arguments in commands:
        app(
            arguments + (["--epochs", "1"] if arguments[0] == "train" else []),
            standalone_mode=False,
        )
    assert (workspace / "saved_models" / "movies" / "1" / "saved_model.pb").is_file()


@pytest.mark.once
@pytest.mark.parametrize("script", EXAMPLES, ids=lambda p: p.name)
def test_examples(script, workspace, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(script)])
    report = runpy.run_path(str(script), run_name="__main__")["report"]
    assert report["ndcg@10"] > 1.5 * report["popularity"]["ndcg@10"]
    assert list(workspace.glob("saved_models/*/1/saved_model.pb"))


@pytest.mark.once
def test_every_setting_is_documented_with_its_default():
    table = (ROOT / "docs" / "settings.md").read_text("utf-8")
    documented = dict(re.findall(r"^\| `(\w+)` \| (.*?) \|", table, re.M))
    assert documented.keys() == ki.training.known_settings().keys()
    for model in ki.models.MODELS:
        for name, setting in ki.training.known_settings(model).items():
            assert f"`{spell(setting.default)}`" in documented[name], name


@pytest.mark.once
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
