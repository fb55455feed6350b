"""Our models: trained by stock `compile` and `fit`, and scored by their export, from strings.

The options are the defaults, which are the benchmark's shape, but for dropout: the peers have none.
"""

import os
import subprocess
import sys

import harness
import numpy as np
from harness import FIRST_ID, HISTORY, SESSIONS, Job

# Five sessions of ten events, a minute apart, with a day between sessions.
_PLACES = np.arange(HISTORY)[::-1]
AGES = 60 * _PLACES + 86_400 * (_PLACES // (HISTORY // SESSIONS))


def build(job: Job):
    import keras_interest as ki

    kind = ki.Categorical("category", ki.Vocabulary(range(harness.CATEGORIES)))
    table = {"category": harness.category(FIRST_ID + np.arange(job.items, dtype=np.int32))}
    schema = ki.Schema(ki.Vocabulary(range(job.items)), [kind], table, has_times=True)
    options = {"block_dropout": 0.0} if job.model in ("dsin", "bst") else {}
    return ki.models.MODELS[job.model](schema, embedding_dropout=0.0, **options)


def train(job: Job) -> list[float]:
    import keras

    import keras_interest as ki

    model, given = build(job), job.arrays()
    given["history_age"] = np.tile(AGES, (len(given["labels"]), 1)).astype(np.float32)
    model.compile("adam", ki.losses.LogLoss(), jit_compile=job.compiled or "auto")
    return harness.time_fit(keras, model, {n: given[n] for n in model.input}, given["labels"])


def export(job: Job, folder: str) -> None:
    import keras_interest as ki

    ki.serving.export(build(job), folder)


def score(job: Job) -> list[float]:
    """As in a server, this process holds the export and nothing of ours."""
    import tempfile

    import tensorflow as tf

    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, __file__, sys.argv[1], f"{folder}/model"], check=True)
        loaded = tf.saved_model.load(os.path.join(folder, "model", "1"))  # noqa: PTH118
    signature, given, now = loaded.signatures["serving_default"], job.arrays(), 1_700_000_000
    request = {
        "history": (given["history"][:1] - FIRST_ID).astype(str),
        "candidates": (given["candidates"].T - FIRST_ID).astype(str),
        "history_time": now - AGES[None],
        "time": np.array([now]),
    }
    tensors = {name: tf.constant(request[name]) for name in signature.structured_input_signature[1]}
    return harness.time_calls(lambda _: signature(**tensors)["scores"].numpy(), harness.REQUESTS)


if sys.argv[2:]:
    import json

    export(Job(**json.loads(sys.argv[1])), sys.argv[2])
else:
    harness.serve(lambda job: {"train": train, "score": score}[job.work](job))
