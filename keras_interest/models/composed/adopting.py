"""Checks a user's own Keras model, and gives it the form that a `Recommender` needs."""

import keras
import numpy as np

from keras_interest.models.composed.compiling import gives_probabilities
from keras_interest.models.composed.ranker import Ranker, training_options
from keras_interest.models.parts.calibration import Calibration, calibration_of
from keras_interest.models.parts.input_encoder import input_for
from keras_interest.schema.inputs import AGE, IDS
from keras_interest.schema.schema import Schema


def as_ranker(model: keras.Model, schema: Schema | None) -> keras.Model:
    """Return any Keras model as a functional one from a dict of inputs, calibrated for CTR.

    Raises:
        ValueError: When it doesn't map the schema's inputs to a logit for each candidate.
    """
    if isinstance(model, keras.Function):
        inputs, logits = {x.name: x for x in model.inputs}, model.output
    elif schema is not None:
        names = (name for name in schema.inputs if name != AGE.name or schema.has_ages)
        inputs = {name: input_for(schema, name) for name in names}
        # A symbolic call couldn't build a layer whose weights start from arrays.
        model({n: np.ones([size or 1 for size in x.shape], x.dtype) for n, x in inputs.items()})
        logits = model(inputs)
    else:
        raise ValueError(f"The model {model.name!r} isn't functional, so `schema` is needed.")
    offered = inputs.keys() if schema is None else schema.inputs.keys()
    if not set(IDS.values()) <= inputs.keys() <= offered:
        raise ValueError(
            "A ranker's inputs must be `history` and `candidates`, and any others that are named "
            f"as the schema's. Received: {sorted(inputs)}"
        )
    for name in (name for name in IDS.values() if inputs[name].shape[1:] != (None,)):
        raise ValueError(
            f"Requests differ in length, so the input `{name}` must have the shape `(None,)`. For "
            f"a fixed number of events, use `LatestEvents`. Received: {inputs[name].shape[1:]}"
        )
    tasks = None if schema is None else len(schema.tasks)
    shape = getattr(logits, "shape", ())
    if len(shape) < 2 or (tasks and shape[2:] != (tasks,) * (tasks > 1)):
        raise ValueError(
            "A ranker must return one tensor of logits: `(B, C)`, or `(B, C, K)` for several "
            f"labels. Received: {logits}"
        )
    if isinstance(model, keras.Function) and gives_probabilities(model):
        raise ValueError("A ranker must return logits. Leave its last sigmoid or softmax out.")
    if schema is not None and schema.has_labels and calibration_of(model) is None:
        logits = Calibration(schema.tasks, len(schema.positions), name="own-calibration")(logits)
    elif isinstance(model, keras.Function) and isinstance(model.input, dict):
        return model
    name = model.name if isinstance(model, keras.Function) else f"{model.name}-ranker"
    return Ranker(inputs, logits, name=name, **training_options(model))
