"""What several test files share."""

import base64
import dataclasses
import os
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import keras
import numpy as np
import pytest

import keras_interest as ki
from keras_interest._isolation import Failed
from keras_interest.models.parts.inspecting import layers_of
from keras_interest.serving.probe import encoded

ROOT = Path(__file__).parent.parent
COMMAND = Path(sys.executable).with_name("keras-interest")
SMALL = {"embedding_dim": 8, "head_units": (12, 6)}
# The models that stand for all, under the mark `few`: one without loops, and one with.
FEW = ("din", "dien")
SMALL_TEXT = {"text_dim": 8, "text_tokens": 6}
# One that has the server's version of TensorFlow, if there is one.
SERVER_PYTHON = os.environ.get("KERAS_INTEREST_SERVER_PYTHON", sys.executable)


def usually(cases, *usual):
    """The cases as parameters, of which all but the usual ones need `--every-case`."""
    assert all(case in cases for case in usual)
    rare = pytest.mark.every_case
    return [pytest.param(case, marks=() if case in usual else rare) for case in cases]


def by_backend(cases, tensorflow=(), jax=(), torch=()):
    """The cases as parameters. Without `--every-case`, a backend runs those that it is given."""
    usual = {"tensorflow": tensorflow, "jax": jax, "torch": torch}
    assert all(case in cases for each in usual.values() for case in each)
    rare = pytest.mark.every_case
    return [
        pytest.param(case, marks=[rare(name) for name in usual if case not in usual[name]])
        for case in cases
    ]


def skip_tracing(patch):
    if keras.config.backend() == "tensorflow":
        patch.setattr(keras.Model, "run_eagerly", property(lambda _: True, lambda *_: None))


def keep_trials_in_process(patch):
    def call(function, *arguments):
        try:
            return function(*arguments)
        except ki.InputError as error:
            raise Failed(str(error)) from error

    for module in ("tuning.trials", "comparing.running"):
        patch.setattr(f"keras_interest.{module}.isolated", call)


def to_numpy(x):
    return keras.ops.convert_to_numpy(keras.ops.cast(x, "float32")).astype(np.float64)


def assert_close(actual, expected, tolerance=2e-5):
    actual, expected = to_numpy(actual), to_numpy(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, equal_nan=False)


def randomise(layer, rng, scale=0.5):
    """Give every trainable weight a random value, so that zeros hide no mistake."""
    for weight in layer.trainable_weights:
        weight.assign(rng.normal(0, scale, weight.shape).astype("float32"))


def attends(model):
    kinds = ki.layers.ActivationUnit | ki.layers.TransformerBlock | ki.layers.HSTUBlock
    return any(layers_of(getattr(model, "ranker", model), kinds))


def run_python(*arguments, backend=None, cwd=None):
    environment = os.environ | {"KERAS_BACKEND": backend or keras.config.backend()}
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=environment,
        cwd=cwd,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


def run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True)


def limited(resource, most):
    """What to put before a command, so that it runs under one of `resource`'s limits."""
    code = f"resource.setrlimit(resource.{resource}, ({most}, {most}))"
    start = "os.execv(sys.argv[1], sys.argv[1:])"
    return sys.executable, "-c", f"import os, resource, sys; {code}; {start}"


def assert_fit_to_serve(replay, *versions):
    """The server's loader replays each one's warm-up requests, and a GPU could run them."""
    for tool in ([replay], [SERVER_PYTHON, ROOT / "tools" / "check_gpu_fitness.py"]):
        result = run(*tool, *versions)
        assert result.returncode == 0, result.stdout + result.stderr[-2000:]


def with_other_scores(version, folder):
    """A copy of the version, whose warm-up requests expect scores that its weights don't give."""
    from keras_interest.serving.warm_up import read_warm_up, write_warm_up

    stored, copy = read_warm_up(version), shutil.copytree(version, folder)
    expected = {name: 1.01 * x + 0.01 for name, x in stored["serving_default"][1].items()}
    write_warm_up(copy, {name: request for name, (request, _) in stored.items()}, expected)
    return copy


def rich_schema(**changes):
    """Twenty items, with every kind of feature in every place."""
    rng = np.random.default_rng(1)
    letters = ki.Vocabulary("abcd")

    def features(prefix):
        return [
            ki.Categorical(f"{prefix}Kind", letters),
            ki.MultiValued(f"{prefix}_tags", letters, 3),
            ki.Numeric(f"{prefix}_size", 100_000.0, 20_000.0),
            ki.Vector(f"{prefix}_vector", 3),
        ]

    fields = {
        "items": ki.Vocabulary([f"i{n}" for n in range(19)] + ["新品"]),
        "item_features": features("item"),
        "item_table": {f.name: f.encode(raw_values(f, (20,), rng)) for f in features("item")},
        "users": ki.Vocabulary(["u0", "u1", "u2"]),
        "item_counts": np.arange(20, 0, -1),
        "user_counts": np.array([100, 60, 50]),
        "user_features": features("user"),
        "context_features": features("context"),
        "event_features": features("event"),
        "max_history": 6,
        "has_times": True,
    }
    return ki.Schema(**fields | changes)


def rotating_schema(turn, **changes):
    """`rich_schema` for turn 0. Later ones have few features in each place, so they trace faster.

    Any four in a row have every kind of feature in every place between them.
    """
    full = rich_schema(**changes)
    if not turn:
        return full
    places = ("item_features", "user_features", "context_features", "event_features")
    kept = {key: [getattr(full, key)[(turn + n) % 4]] for n, key in enumerate(places)}
    # SIM needs a category.
    kept["item_features"] = [full.item_features[n] for n in sorted({0, turn % 4})]
    table = {f.name: full.item_table[f.name] for f in kept["item_features"]}
    return rich_schema(**kept, item_table=table, **changes)


def ctr_schema(**changes):
    """Twenty items, with three labels, histories of every impression, and candidate features."""
    base, names = rotating_schema(1), ("click", "buy", "like")
    tasks = [ki.Task(name, name, 1 + n / 2, "sigmoid") for n, name in enumerate(names)]
    return dataclasses.replace(
        base,
        **{
            "tasks": [dataclasses.replace(tasks[0], negatives_kept=0.25), *tasks[1:]],
            "candidate_features": [ki.Numeric("price", 5.0), base.context_features[0]],
            "history_labels": [ki.Numeric(name, 0.25, 0.5) for name in names],
            "positions": (1, 2, 3),
        }
        | changes,
    )


def impressions(requests=300, slate=4, users=25, items=30, seed=0):
    """A log of slates, in which a discount draws clicks and half of those end in a purchase."""
    import pandas as pd

    rng, rows = np.random.default_rng(seed), requests * slate
    request, discount = np.arange(rows) // slate, rng.choice([0, 0.15, 0.3], rows)
    clicked = rng.random(rows) < 0.15 + discount
    return pd.DataFrame(
        {
            "user_id": rng.integers(users, size=requests)[request],
            "item_id": np.ravel([rng.permutation(items)[:slate] for _ in range(requests)]),
            "time": 1_700_000_000 + 600 * request,
            "impression_id": request,
            "slot": 1 + np.arange(rows) % slate,
            "device": rng.choice(["phone", "tv"], requests)[request],
            "discount": discount,
            "click": clicked.astype(int),
            "buy": (clicked & (rng.random(rows) < 0.5)).astype(int),
        }
    )


def text_schema():
    """`rich_schema`, with text for items and users, and a target. The first item has no text."""
    rng, base = np.random.default_rng(2), rich_schema()
    title = ki.Text("title", ki.Vocabulary("abcdefg"), 5)
    texts = [title, dataclasses.replace(title, name="description", max_tokens=8)]

    def tokens(rows, width):
        lengths = np.r_[0, rng.integers(1, width + 1, rows - 1)]
        return rng.integers(1, 9, (rows, width), "int32") * (np.arange(width) < lengths[:, None])

    table = {f.name: tokens(20, f.max_tokens) for f in texts}
    return rich_schema(
        item_features=[*base.item_features, *texts],
        item_targets=[ki.Vector("picture", 3)],
        item_table=base.item_table
        | table
        | {"picture": rng.normal(size=(20, 3)).astype("float32")},
        user_texts=[title],
        user_table={"title": tokens(3, 5)},
    )


def raw_values(feature, shape, rng):
    if isinstance(feature, ki.Categorical):
        return rng.choice(["a", "b", "c", "d", "", "new"], shape).astype(object)
    if isinstance(feature, ki.MultiValued):
        return rng.choice(["a", "b|c", "d | a|new", "", "a|b|c|d"], shape).astype(object)
    mean = getattr(feature, "mean", 0)
    return rng.normal(mean, feature.scale, shape + feature.shape).astype("float32")


def raw_request(schema, lengths, rng, width=6, candidates=4):
    """A request with a right-padded history of each length."""
    rows = len(lengths)
    history = rng.choice(schema.items.values, (rows, width)).astype(object)
    history[np.arange(width) >= np.array(lengths)[:, None]] = ""
    times = 1_700_000_000 + rng.choice([5, 60, 600, 50_000], (rows, width)).cumsum(1)
    request = {
        "history": history,
        "candidates": rng.choice(schema.items.values, (rows, candidates)).astype(object),
        "history_time": times,
        "time": times.max(axis=1, initial=0) + 30,
        "user": rng.choice(["u0", "u1", "u2"], rows).astype(object),
    }
    for name, feature in schema.feature_inputs.items():
        shape = (rows, width) if name in schema.event_inputs else (rows,)
        shape = (rows, candidates) if name in schema.candidate_inputs else shape
        request[name] = raw_values(feature, shape, rng)
    return request


def model_inputs(model, request):
    inputs = encoded(ki.models.schema_of(model), request)
    return {name: inputs[name] for name in model.input}


class Page(HTMLParser):
    """A report's `text`, `tags` and `pictures`. It must need no other file, and run no script."""

    def __init__(self, path):
        super().__init__()
        self.text, self.tags, self.pictures = "", set(), []
        self.feed(path.read_text("utf-8"))
        assert not self.tags & {"script", "link", "iframe"}

    def handle_data(self, data):
        self.text += data

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            kind, _, content = dict(attributes)["src"].partition(",")
            assert kind == "data:image/svg+xml;base64"
            self.pictures.append(ElementTree.fromstring(base64.b64decode(content)))
