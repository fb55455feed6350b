"""Runs the code that users copy: docstrings, the README, the manual and the examples."""

import doctest
import importlib
import re
import runpy
import shlex
import shutil
import sys
from unittest import mock

import keras
import numpy as np
import pytest

import keras_interest as ki
from keras_interest.cli.commands import app
from keras_interest.models.builders import known_settings
from keras_interest.settings.text import spell
from tests.helpers import ROOT, usually

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
WITH_OWN_TESTS = {"daily_job", "dcgn_experiment", "language_model_vectors", "with_tfrs"}
WITH_OWN_TESTS.add("live_shop")
EXAMPLES = sorted({file.stem for file in (ROOT / "examples").glob("*.py")} - WITH_OWN_TESTS)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.M)


@pytest.fixture
def workspace(tmp_path, monkeypatch, untraced):
    """An empty folder but for the two files that the pages speak of."""
    monkeypatch.chdir(tmp_path)
    events, items = ki.data.write_shop("generated", users=20, items=120)
    shutil.copy(events, "ratings.csv")
    shutil.copy(items, "movies.csv")
    return tmp_path


@pytest.mark.every_case("jax")
def test_docstring_examples():
    attempted = 0
    for file in sorted((ROOT / "keras_interest").rglob("*.py")):
        if ">>>" in file.read_text("utf-8"):
            module = importlib.import_module(".".join(file.relative_to(ROOT).with_suffix("").parts))
            result = doctest.testmod(module, extraglobs={"np": np, "keras": keras})
            assert result.failed == 0, file.name
            attempted += result.attempted
    assert attempted > len(ki.layers.__all__)


@pytest.mark.once
@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python") and p != TUTORIAL], ids=lambda p: p.name
)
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
@pytest.mark.usefixtures("in_process")
def test_the_tutorial_and_the_readmes_commands(workspace):
    for file in workspace.glob("*.csv"):  # These ids are MovieLens's.
        text = re.sub(r"p0*(\d+)", r"\1", file.read_text())
        file.write_text(text.replace("\n7,", "\n1210,").replace("\n8,", "\n3114,"))
    typed = re.findall(r"^\$ (.*)", "".join(blocks(TUTORIAL, "console")), re.M)
    lines = dict.fromkeys([*typed, *"".join(blocks(ROOT / "README.md", "sh")).splitlines()])
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("keras-interest ")]
    for arguments in commands:
        app(arguments, standalone_mode=False)
    exec(*blocks(TUTORIAL, "python"), {})
    for result in ("saved_models/movies/1", "why.png", "runs/tuned/search.html", "runs/compared"):
        assert (workspace / result).exists()


@pytest.mark.once
@pytest.mark.parametrize("name", usually(EXAMPLES, "custom_model"))
def test_examples(name, workspace, monkeypatch):
    script = ROOT / "examples" / f"{name}.py"
    monkeypatch.setattr(sys, "argv", [str(script)])
    report = runpy.run_path(str(script), run_name="__main__")["report"]
    assert report["ndcg@10"] > 1.5 * report["popularity"]["ndcg@10"]
    assert list(workspace.glob("saved_models/*/1/saved_model.pb"))


@pytest.mark.once
def test_the_language_model_example(workspace, monkeypatch):
    """A double stands in for the language model, which needs a download."""

    class Encoder:
        def __init__(self, name):
            assert name == "sentence-transformers/all-MiniLM-L6-v2"

        def encode(self, texts):
            return np.array([[len(word) for word in text.split()[:3]] for text in texts], "float32")

    monkeypatch.setitem(
        sys.modules, "sentence_transformers", mock.Mock(SentenceTransformer=Encoder)
    )
    main = runpy.run_path(str(ROOT / "examples" / "language_model_vectors.py"))["main"]
    assert main(["ratings.csv", "movies.csv", "--epochs", "1"]).keys() == {"teacher", "feature"}
    teacher, feature = (
        ki.training.Run(f"runs/language/{n}").data.schema for n in ("teacher", "feature")
    )
    assert {"title", "teacher_vectors"} <= teacher.item_table.keys()
    assert feature.item_table.keys() & {"title", "item_vectors"} == {"item_vectors"}


@pytest.mark.once
def test_every_setting_is_documented_with_its_default():
    table = (ROOT / "docs" / "settings.md").read_text("utf-8")
    documented = re.findall(r"^\| `(\w+)` \| (.*?) \|", table, re.M)
    assert {name for name, _ in documented} == known_settings().keys()
    for builder in ki.models.MODELS.values():
        for name, setting in known_settings(builder).items():
            defaults = "".join(default for key, default in documented if key == name)
            assert f"`{spell(setting.default)}`" in defaults, name
    generated = runpy.run_path(str(ROOT / "tools" / "settings_page.py"))["page"]()
    assert table == generated, "Run: python tools/settings_page.py"


@pytest.mark.once
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
