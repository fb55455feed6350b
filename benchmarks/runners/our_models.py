"""Our models at the benchmark's shape: the defaults, but with no dropout."""

import harness
import numpy as np
from harness import FIRST_ID, HISTORY, SESSIONS, Job

# Five sessions of ten events, a minute apart, with a day between sessions.
_STEPS_BACK = np.arange(HISTORY)[::-1]
AGES = 60 * _STEPS_BACK + 86_400 * (_STEPS_BACK // (HISTORY // SESSIONS))


def build(job: Job, **options):
    import keras_interest as ki

    kind = ki.Categorical("category", ki.Vocabulary(range(harness.CATEGORIES)))
    table = {"category": harness.category(FIRST_ID + np.arange(job.items, dtype=np.int32))}
    schema = ki.Schema(ki.Vocabulary(range(job.items)), [kind], table, has_times=True)
    options |= {"block_dropout": 0.0} if job.model in ("dsin", "bst") else {}
    options |= {"attention_activation": job.activation} if job.model == "din" else {}
    model = ki.models.MODELS[job.model](schema, embedding_dropout=0.0, **options)
    if job.form == "With retriever":
        model = ki.models.Recommender(model)
        model.mixer.ranker_weight.assign(0.5)
    return model


def build_for_training(job: Job):
    import keras

    import keras_interest as ki

    if job.form == "bfloat16":
        keras.config.set_dtype_policy("mixed_bfloat16")
    model = build(job)
    model.compile("adam", ki.losses.LogLoss(), jit_compile=job.form == "XLA" or "auto")
    return model


def inputs_of(model, job: Job) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The inputs and labels of all batches, or of the one request."""
    given = job.arrays()
    if job.work == "score":
        given |= {"history": given["history"][:1], "candidates": given["candidates"].T}
    given["history_age"] = np.tile(AGES, (len(given["history"]), 1)).astype(np.float32)
    return {name: given[name] for name in model.input}, given["labels"]
