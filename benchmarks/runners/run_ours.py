"""Our models: trained by stock `compile` and `fit`, and scored by their export, from strings."""

import tempfile
from collections.abc import Callable

import harness
import numpy as np
from harness import FIRST_ID, Job
from our_models import AGES, build, build_for_training, inputs_of


def train(job: Job) -> None:
    import keras

    model = build_for_training(job)
    harness.time_fit(keras, model, *inputs_of(model, job))


def export(job: Job, folder: str) -> None:
    import keras_interest as ki

    ki.serving.export(build(job), folder)


def request_to(job: Job) -> Callable[..., np.ndarray]:
    """A function that scores. As in a server, this process holds the export and nothing of ours."""
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as folder:
        harness.in_new_process(export, job, f"{folder}/model")
        loaded = tf.saved_model.load(f"{folder}/model/1")
    signature, given, now = loaded.signatures["serving_default"], job.arrays(), 1_700_000_000
    request = {
        "history": (given["history"][:1] - FIRST_ID).astype(str),
        "candidates": (given["candidates"].T - FIRST_ID).astype(str),
        "history_time": now - AGES[None],
        "time": np.array([now]),
    }
    tensors = {name: tf.constant(request[name]) for name in signature.structured_input_signature[1]}
    # The signature doesn't keep its own variables alive.
    return lambda *_, kept=loaded: signature(**tensors)["scores"].numpy()


def score(job: Job) -> None:
    harness.time_calls(request_to(job), harness.REQUESTS)


if __name__ == "__main__":
    given = harness.given_job()
    {"train": train, "score": score}[given.work](given)
