"""Our models: trained by stock `compile` and `fit`, and scored by their export, from strings."""

import tempfile
from collections.abc import Callable
from unittest import mock

import harness
import numpy as np
from harness import FIRST_ID, Job
from our_models import AGES, build, build_for_training, inputs_of


def switch_off(path: str | None) -> None:
    """Make this process use the plain form in place of the named fast path, if there is one."""
    if path is None:
        return
    from keras_interest import layers

    export = "serving.graph.export_forms"
    target, plain = {
        "folded Dice": (f"{export}.fold_dice", lambda _: None),
        "stacked attention": (f"{export}.StackedUnit", layers.ActivationUnit),
        "AUGRU loop": (f"{export}.ParallelAUGRU", layers.AUGRU),
        "fused Dice": ("layers.dice.on_tensorflow", lambda _: False),
        "few queries": ("layers.TransformerBlock._are_few", lambda *_: False),
        "filled sessions": ("layers.session_encoder.shapes_may_vary", lambda _: False),
        "sorted ids": ("layers._table.is_tracing_for_xla", lambda: False),
    }[path]
    mock.patch(f"keras_interest.{target}", plain).start()


def predict(job: Job) -> None:
    switch_off(job.without)
    model = build(job)
    batch = {name: values[:32] for name, values in inputs_of(model, job)[0].items()}
    harness.time_calls(lambda _: model.predict_on_batch(batch), harness.STEPS)


def train(job: Job) -> None:
    import keras

    switch_off(job.without)
    model = build_for_training(job)
    harness.time_fit(keras, model, *inputs_of(model, job))


def export(job: Job, folder: str) -> None:
    import keras_interest as ki

    switch_off(job.without)
    kind = "onnx" if job.form == "ONNX" else "saved_model"
    ki.serving.export(build(job), folder, format=kind, xla=job.form == "XLA")


def request_to(job: Job) -> Callable[..., np.ndarray]:
    """A function that scores. As in a server, this process holds the export and nothing of ours."""
    given, now = job.arrays(), 1_700_000_000
    request = {
        "history": (given["history"][:1] - FIRST_ID).astype(str),
        "candidates": (given["candidates"].T - FIRST_ID).astype(str),
        "history_time": now - AGES[None],
        "time": np.array([now]),
    }
    with tempfile.TemporaryDirectory() as folder:
        harness.in_new_process(export, job, f"{folder}/model")
        load = in_onnx_runtime if job.form == "ONNX" else in_tensorflow
        return load(f"{folder}/model/1", request)


def in_tensorflow(version: str, request: dict[str, np.ndarray]) -> Callable[..., np.ndarray]:
    """Load the export into a session, as TF Serving does."""
    import tensorflow as tf

    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        loaded = tf.compat.v1.saved_model.load(session, ["serve"], version)
    signature = loaded.signature_def["serving_default"]
    feeds = {info.name: request[name] for name, info in signature.inputs.items()}
    return lambda *_: session.run(signature.outputs["scores"].name, feeds)


def in_onnx_runtime(version: str, request: dict[str, np.ndarray]) -> Callable[..., np.ndarray]:
    import onnxruntime

    session = onnxruntime.InferenceSession(
        f"{version}/model.onnx", providers=["CPUExecutionProvider"]
    )
    inputs = {given.name: request[given.name] for given in session.get_inputs()}
    return lambda *_: session.run(["scores"], inputs)[0]


def score(job: Job) -> None:
    harness.time_calls(request_to(job), harness.REQUESTS)


if __name__ == "__main__":
    given = harness.given_job()
    {"train": train, "predict": predict, "score": score}[given.work](given)
