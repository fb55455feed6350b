"""The real TensorFlow Recommenders. It changes `tf.keras`, so each test has its own process."""

import json
import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT, run, run_python

pytestmark = pytest.mark.once

# Runs the example, then measures what it made.
SCRIPT = """
import json, runpy, sys
globals().update(runpy.run_path(sys.argv[1]))
from keras_interest.serving.warm_up import write_warm_up
from pathlib import Path

results = {"top_10": float(top_10), "ranker": report["ndcg@10"]}
results["popularity"] = report["popularity"]["ndcg@10"]

# FactorizedTopK ranks against the whole catalogue, seen items included.
hits, everything = ki.metrics.HitRate(10), indices.numpy()[None]
for inputs, _ in data.test:
    logits = towers({"history": inputs["history"], "candidates": everything})
    hits.update_state((everything == inputs["candidates"][:, :1]).astype("float32"), logits)
results["our_top_10"] = float(hits.result())

logits = towers(query | {"candidates": everything}).numpy()
best = np.argsort(-logits[0])[:10]
results["index"] = [repr(x.numpy().tolist()) for x in (index(query)[1][0], tf.gather(ids, best))]
write_warm_up(Path("saved_models/index/1"), {"serving_default": query}, {"scores": logits[:, best]})

# The adapter passes on `training`, the model's own losses and every weight.
dien = ki.models.DIEN(data.schema, embedding_dim=8)
layer, (inputs, _) = TFRSLayer(dien), data.train[0]
results["losses"] = [(layer(inputs, training=flag), len(layer.losses))[1] for flag in (True, False)]
results["weights"] = [len(x.trainable_weights) for x in (layer, dien)]
layer.trainable = False
results["frozen"] = len(layer.trainable_weights)
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tfrs")
    output = run_python("-c", SCRIPT, ROOT / "examples" / "with_tfrs.py", cwd=folder)
    return folder, json.loads(output.splitlines()[-1])


def test_both_tasks_train_our_models(example):
    _, results = example
    assert results["top_10"] > 3 * 10 / 240
    assert results["ranker"] > 1.5 * results["popularity"]


def test_our_hit_rate_is_factorized_top_k(example):
    _, results = example
    assert results["our_top_10"] == pytest.approx(results["top_10"], abs=1e-6)


def test_the_index_ranks_as_the_model_does_and_the_server_loads_it(example, replay):
    folder, results = example
    assert results["index"][0] == results["index"][1]
    assert run(replay, folder / "saved_models/index/1").stdout.endswith("default matches\n")


def test_the_adapter(example):
    _, results = example
    assert results["losses"] == [1, 0]  # DIEN's auxiliary loss.
    assert results["weights"][0] == results["weights"][1]
    assert results["frozen"] == 0


@pytest.mark.parametrize(
    ("backend", "before", "message"),
    [
        ("tensorflow", "import tensorflow as tf; tf.keras.layers", "TF_USE_LEGACY_KERAS=1"),
        ("jax", "pass", "KERAS_BACKEND=tensorflow"),
    ],
)
def test_the_message_says_what_to_set(backend, before, message):
    environment = os.environ | {"KERAS_BACKEND": backend, "TF_USE_LEGACY_KERAS": "0"}
    command = [sys.executable, "-c", f"{before}; import keras_interest.interop"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert message in result.stderr.splitlines()[-1]
