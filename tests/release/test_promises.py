"""What a release has promised: its names, and that its files open and score the same."""

import functools
import json
import re

import keras
import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.data.partitioning import TEST
from keras_interest.models.parts.inspecting import layers_of
from keras_interest.runs.job import TrainingJob
from keras_interest.runs.migrations.models import upgraded
from keras_interest.runs.run import FORMAT_VERSION
from tests.helpers import ROOT, assert_close, by_backend, run_python, usually
from tests.release import public_api
from tests.release.saved_files import FOLDER, REQUEST, RUNS, scores, unpack, write_tables

TOWERS = ("two-tower", "gru4rec", "narm", "stamp", "hstu")
API = (FOLDER / "api.txt").read_text("utf-8").splitlines()
FORMATS = {
    number: json.loads((FOLDER / f"format-{number}.json").read_bytes())
    for number in range(1, FORMAT_VERSION + 1)
}
FILES = [(number, file) for number, expected in FORMATS.items() for file in expected["scores"]]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def unpacked(number):
        return unpack(number, tmp_path_factory.mktemp("saved"))

    return unpacked


def case(number, file):
    """The backends read a file alike, so JAX and PyTorch take few of the later formats."""
    usual = number == 1 or file.startswith(("din/", "hstu/", "twin/"))
    return pytest.param(number, file, marks=() if usual else pytest.mark.every_case("jax", "torch"))


@pytest.mark.usefixtures("untraced")
@pytest.mark.parametrize(("number", "file"), [case(*file) for file in FILES])
def test_a_saved_file_scores_the_same(saved, number, file):
    path, expected = saved(number) / file, FORMATS[number]
    if path.name == "model.keras":
        run = ki.training.Run(path.parent)
        model = run.model
        assert len(run.data.rows(TEST)) == run.metrics["test"]["samples"]
        assert run.moments is None or len(run.moments.velocities) == len(model.trainable_weights)
        assert run.titles["p0001"].endswith("no. 1")
        TrainingJob(run.folder, overwrite=True).check()
    else:
        model = keras.saving.load_model(path)
        assert model.optimizer.iterations.numpy() > 0
    np.testing.assert_allclose(
        scores(model, expected["request"]), expected["scores"][file], atol=2e-4
    )


@pytest.mark.parametrize("number", by_backend(FORMATS, FORMATS, [1], [1]))
def test_each_saved_layer_gives_the_same(saved, number):
    files = sorted(saved(number).glob("layers/*.keras"))
    assert len(files) > 30
    for file in files:
        with np.load(file.with_suffix(".npz")) as arrays:
            *values, expected = arrays.values()
        assert_close(keras.saving.load_model(file)(values), expected, 2e-4)


@pytest.mark.once
@pytest.mark.parametrize("number", FORMATS)
@pytest.mark.parametrize("name", usually(["pooling", "din"], "pooling"))
def test_a_saved_run_evaluates_recommends_and_exports(saved, number, name, tmp_path):
    run = ki.training.Run(saved(number) / name)
    report = ki.training.evaluate(run.model, run.data)
    assert report["log_loss"] == pytest.approx(run.metrics["test"]["log_loss"], 1e-4)
    assert len(ki.training.recommend(run, user="u0001", k=3)) == 3
    assert ki.serving.read_card(ki.serving.export(run, tmp_path / name))["model"] == name


@pytest.mark.once
@pytest.mark.usefixtures("untraced", "undrawn")
@pytest.mark.parametrize(
    ("number", "name"),
    [
        *((1, n) for n in ("pooling", "din", "two-tower")),
        *((2, n) for n in ("dien", "bst", "din")),
        *(
            pytest.param(number, name, marks=pytest.mark.every_case)
            for number, names in (
                (1, "dien dsin bst sasrec gru4rec"),
                (2, "pooling dsin dcgn sim two-tower gru4rec narm stamp afm nlr hstu twin"),
            )
            for name in names.split()
        ),
    ],
)
def test_a_run_of_an_earlier_format_is_continued(saved, number, name, tmp_path, monkeypatch):
    """With a step too small to matter, which shows that every weight is in its place."""
    monkeypatch.chdir(tmp_path)
    write_tables()
    events = pd.read_csv("events.csv")
    later = events[-20:].assign(timestamp=events["timestamp"][-20:] + 10**6)
    later.iloc[:5, :2] = [["newcomer", f"novelty {n}"] for n in range(5)]
    tables = {"items": "items.csv", "users": None if name == "dsin" else "users.csv"}
    settings = {"learning_rate": 1e-9}
    earlier = ki.training.Run(saved(number) / name)
    run = ki.training.continue_run(
        earlier, pd.concat([events, later]), "next", **tables, settings=settings
    )
    schema = ki.models.schema_of(run.model)
    assert (schema.item_counts.sum(), "novelty 0" in schema.items) == (len(events) + 20, True)
    old, new = (each.model.trainable_weights for each in (earlier, run))
    for before, after in zip(old, new, strict=True):
        assert_close(after[: before.shape[0]] if before.ndim else after, before, 1e-3)
    assert (run.model.retriever is None) == (number == 1 or name in TOWERS)
    cosines = list(map(type, layers_of(run.model))).count(ki.layers.CosineHead)
    assert cosines == (name == "two-tower" if number == 1 else name != "din")
    if earlier.moments:
        pairs = zip(earlier.moments.velocities, old, strict=True)
        assert all(velocity.shape == tuple(weight.shape) for velocity, weight in pairs)


@pytest.mark.once
def test_a_hidden_retriever_becomes_a_named_one(saved, tmp_path):
    model = ki.training.Run(saved(2) / "bst").model
    assert (type(model), model.shortlist) == (ki.models.Recommender, 100)
    ranker, retriever = (
        np.array(scores(part, REQUEST)) for part in (model.ranker, model.retriever)
    )
    mixed = model.mixer.weight * ranker + (1 - model.mixer.weight) * retriever
    assert_close(mixed, FORMATS[2]["scores"]["bst/model.keras"], 2e-4)
    assert ki.training.Run(saved(2) / "ensemble").model.shortlist == 100

    loaded = keras.saving.load_model(saved(2) / "compiled-din.keras")
    assert ki.serving.read_card(ki.serving.export(loaded, tmp_path / "din"))["shortlist"] == 100
    # A training loop that left out `model.losses` left the retriever as it began.
    block = next(layers_of(loaded, ki.layers.TransformerBlock))
    block.second_norm.beta.assign(np.zeros(8))
    assert upgraded(loaded).retriever is None


@pytest.mark.once
def test_the_next_formats_files_will_cover_every_model():
    assert RUNS.keys() == ki.models.MODELS.keys()


@pytest.mark.once
def test_the_public_names_arguments_flags_and_signatures():
    """A line may be added, or gain an optional argument. Any other change breaks programs."""
    assert run_python("-m", "tests.release.public_api", cwd=ROOT).splitlines() == API


@pytest.mark.once
def test_every_public_name_is_in_the_reference():
    shown = {*re.findall(r"::: keras_interest\.(\S+)", public_api.REFERENCE), "interop.tfrs"}
    paths = (
        re.match(r"[\w.]+", line)[0] for line in API if not line.startswith(("keras-", "export"))
    )
    assert [p for p in paths if not any(f"{p}.".startswith(f"{s}.") for s in shown)] == []


@pytest.mark.once
def test_ci_installs_the_lowest_keras_that_is_claimed():
    (lowest,) = re.findall(r"^ +keras>=([\d.]+)", (ROOT / "setup.cfg").read_text(), re.M)
    assert f"keras=={lowest}.0 " in (ROOT / ".ci" / "run").read_text()
