"""DeepCTR's DIN, DIEN, DSIN and BST, without weight decay.

Its attention MLP is (64, 16) in DSIN and BST, whatever is asked for. Its DSIN has two Bi-LSTM
layers. Its DIEN runs only in graph mode, on TensorFlow 2.12 or older.
"""

import harness
import numpy as np
import requests  # noqa: F401 (DeepCTR's, imported before `offline` stops all threads)
import tensorflow as tf
from harness import ATTENTION, DIM, FIRST_ID, HEAD, HEADS, HISTORY, SESSIONS, Job

with harness.offline():
    from deepctr import models
    from deepctr.feature_column import SparseFeat, VarLenSparseFeat

FIELDS = ["item", "category"]


def build(job: Job) -> tuple[tf.keras.Model, dict[str, np.ndarray]]:
    given, sizes = job.arrays(), {"item": job.items, "category": harness.CATEGORIES}
    rows, columns, inputs = len(given["labels"]), [], {}

    def add(prefix: str, items: np.ndarray) -> None:
        for field, ids in zip(FIELDS, (items, harness.category(items)), strict=True):
            name = prefix + field
            column = SparseFeat(name, FIRST_ID + sizes[field], DIM // 2, embedding_name=field)
            length = "seq_length" if job.model in ("dien", "bst") else None
            many = VarLenSparseFeat(column, items.shape[1], length_name=length)
            columns.append(many if prefix else column)
            inputs[name] = ids

    add("", given["candidates"])
    options = {"dnn_hidden_units": HEAD, "l2_reg_embedding": 0}
    if job.model == "dsin":
        for number, session in enumerate(np.split(given["history"], SESSIONS, axis=1)):
            add(f"sess_{number}_", session)
        inputs["sess_length"] = np.full((rows, 1), SESSIONS, np.float32)
        return models.DSIN(columns, FIELDS, SESSIONS, True, DIM // HEADS, **options), inputs
    add("hist_", given["history"])
    if job.model == "din":
        options |= {"att_hidden_size": ATTENTION, "att_activation": job.activation}
        return models.DIN(columns, FIELDS, **options), inputs
    inputs["seq_length"] = np.full((rows, 1), HISTORY, np.int32)
    if job.model == "bst":
        return models.BST(columns, FIELDS, att_head_num=HEADS, **options), inputs
    if job.work == "train":
        add("neg_hist_", given["negatives"])
    auxiliary = job.work == "train"
    model = models.DIEN(columns, FIELDS, "AUGRU", auxiliary, att_hidden_units=ATTENTION, **options)
    return model, inputs


def measure(job: Job) -> None:
    if job.model == "dien":
        if job.compiled:
            raise ValueError("DIEN can't be compiled.")
        tf.compat.v1.disable_eager_execution()
    model, inputs = build(job)
    if job.work == "train":
        compiled = {"jit_compile": True} if job.compiled else {}
        model.compile(tf.keras.optimizers.legacy.Adam(), "binary_crossentropy", **compiled)
        harness.time_fit(tf.keras, model, inputs, job.arrays()["labels"])
    if job.model == "dien":
        harness.time_calls(lambda _: model.predict_on_batch(inputs), harness.REQUESTS)
    score = tf.function(lambda x: model(x, training=False), jit_compile=job.compiled)
    tensors = {name: tf.constant(values) for name, values in inputs.items()}
    harness.time_calls(lambda _: score(tensors).numpy(), harness.REQUESTS)


measure(harness.given_job())
