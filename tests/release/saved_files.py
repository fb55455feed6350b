"""Makes the tiny files that pin a format. An archive is written once, and never changed.

For a new format, run: python -m tests.release.saved_files
"""

import json
import os
import tarfile
import tempfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd

import keras_interest as ki
from keras_interest.runs.run import FORMAT_VERSION
from keras_interest.serving.probe import encoded
from tests.helpers import ROOT, randomise, to_numpy
from tests.layers.test_every_layer import CASES, wrap

FOLDER = ROOT / "tests" / "release"
TINY = {"epochs": 2, "max_history": 6, "embedding_dim": 8, "head_units": "4", "learning_rate": 0.02}
TINY |= {"attention_units": "4", "gru_units": 4, "heads": 2, "pair_units": 4}
TINY |= {"text_dim": 8, "text_heads": 2, "text_tokens": 6, "vocabulary_size": 60}
# Every model, and among them every kind of log and of feature.
RUNS = {
    "pooling": {"like_threshold": 3, "time_decay": True, "refit": True},
    "din": {"label_column": "opened", "context_features": "hour", "category_bias": True},
    "dien": {"target_events": "buy", "auxiliary_score": "mlp", "embedding_l2": 0.01},
    "dsin": {"user_column": "", "session_column": "user_id"},
    "bst": {"user_id": True, "prototype_events": 2},
    "dcgn": {"event_features": "hour", "bidirectional": True},
    "sim": {"recent_branch": "dien"},
    "two-tower": {
        "text_pooling": "attention",
        "teacher_vectors": "vectors.npz",
        "review_column": "review",
    },
    "gru4rec": {"text": True, "text_attention": "window"},
    "narm": {"text": True, "text_attention": "low-rank"},
    "stamp": {"item_vectors": "vectors.npz", "min_count": 3},
    "sasrec": {"label_column": "opened", "history_column": "before", "weight_column": "hour"},
    "caser": {
        "label_column": "opened,kept",
        "candidate_features": "hour",
        "position_column": "rating",
        "negatives_kept": 0.5,
        "ignored_columns": "before",
        "task_head": "esmm",
        "cross_layers": 1,
    },
    "afm": {},
    "nlr": {},
    "hstu": {"user_id": True, "hash_buckets": "item:16,user:4"},
    "twin": {"search_events": 3, "recent_events": 2, "event_features": "hour"},
}
BY_TIME = ("din", "dsin", "bst", "afm", "nlr", "sasrec", "caser")
REQUEST = {
    "history": [["p0001", "p0002", "new", "p0007"], ["", "", "", ""]],
    "candidates": [["p0003", "p0020", "new"]] * 2,
    "history_time": [[1_700_000_000, 1_700_090_000, 1_700_090_060, 1_700_090_200]] * 2,
    "time": [1_700_090_500] * 2,
    "user": ["u0001", "stranger"],
    "likes": ["tea|rice", ""],
    "hour": [9.5, 21.0],
    "history_hour": [[9.5, 10.0, 11.0, 21.0]] * 2,
    "candidate_hour": [[9.5, 10.0, 11.0]] * 2,
    "history_opened": [[1, 0, 0, 1]] * 2,
    "history_liked": [[1, 0, 1, 1]] * 2,
    "history_action": [["view", "buy", "view", "view"]] * 2,
}


def scores(model, request):
    inputs = encoded(ki.models.schema_of(model), request)
    return model.predict_on_batch({name: inputs[name] for name in model.input}).tolist()


def unpack(number, folder):
    with tarfile.open(FOLDER / f"format-{number}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def write_tables():
    events, items = map(pd.read_csv, ki.data.write_shop(".", users=12, items=48))
    random, rows = np.random.default_rng(0), len(events)
    events.assign(
        rating=random.integers(1, 6, rows),
        opened=random.integers(0, 2, rows),
        action=random.choice(["view", "buy"], rows),
        review=random.choice(["good for the price", "broke at once"], rows),
        hour=24 * random.random(rows),
    ).to_csv("events.csv", index=False)
    users = pd.DataFrame({"user_id": events["user_id"].unique()})
    users.assign(likes=random.choice(["tea|rice", "salt"], len(users))).to_csv(
        "users.csv", index=False
    )
    np.savez("vectors.npz", ids=items["item_id"].to_numpy(str), vectors=random.random((48, 3)))


def write_runs():
    wider = pd.read_csv("events.csv").eval("kept = opened * (rating > 2)")
    wider["before"] = wider["item_id"].shift(2) + "|" + wider["item_id"].shift(1)
    wider.to_csv("wider.csv", index=False)
    for name, settings in RUNS.items():
        users = None if "session_column" in settings else "users.csv"
        settings = settings | ({} if name in BY_TIME else {"split": "leave-one-out"})
        tables = {"items": "items.csv", "users": users, "settings": TINY | settings}
        events = "wider.csv" if name in ("sasrec", "caser") else "events.csv"
        ki.training.train(events, name, f"saved/{name}", **tables)
    ki.training.ensemble([ki.training.Run(f"saved/{n}") for n in ("afm", "nlr")], "saved/ensemble")
    later = pd.read_csv("events.csv")[-30:].eval("timestamp = timestamp + 3_000_000")
    ki.training.continue_run(ki.training.Run("saved/din"), later, "saved/continued")


def write_compiled_models():
    """As `model.save` writes them: with an optimizer's state, a loss and metrics."""
    data = ki.data.split(ki.data.read_events("events.csv", "items.csv"), max_history=6)
    metrics = [ki.metrics.NDCG(5), ki.metrics.HitRate(), ki.metrics.Precision(), ki.metrics.MRR()]
    for name, options, compiling in [
        ("din", {}, ("adam", ki.losses.Pairwise(), None, metrics)),
        ("dien", {"sparse_rows": 9}, (ki.optimizers.AveragedAdam(), ki.losses.SampledSoftmax(0.1))),
    ]:
        small = {"embedding_dim": 8, "head_units": (4,), "attention_units": (4,)}
        model = ki.models.MODELS[name](data.schema, **small, **options)
        model.compile(*compiling)
        model.fit(data.train, verbose=0)
        model.save(f"saved/compiled-{name}.keras")


def write_layers():
    """Each public layer alone in a model, beside its inputs and its output."""
    Path("saved/layers").mkdir()
    for name in CASES:
        model, values = wrap(name)
        randomise(model, np.random.default_rng(0))
        model.save(f"saved/layers/{name}.keras")
        np.savez(f"saved/layers/{name}.npz", *values, to_numpy(model(values)))


def main():
    archive = FOLDER / f"format-{FORMAT_VERSION}.tar.xz"
    assert not archive.exists(), "A released format's files stay as they are."
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_tables()
        write_runs()
        write_compiled_models()
        files = sorted(path.relative_to("saved") for path in Path("saved").rglob("*.keras"))
        files = [file for file in files if file.parent.name != "data"]
        found = {
            file.as_posix(): scores(keras.saving.load_model("saved" / file), REQUEST)
            for file in files
        }
        write_layers()
        expected = json.dumps({"request": REQUEST, "scores": found})
        (FOLDER / f"format-{FORMAT_VERSION}.json").write_text(expected + "\n", encoding="utf-8")
        with tarfile.open(archive, "w:xz") as tar:
            # The pictures would be most of the archive, and nothing reads them.
            tar.add(
                "saved", ".", filter=lambda e: None if e.name.endswith((".png", ".lock")) else e
            )


if __name__ == "__main__":
    main()
