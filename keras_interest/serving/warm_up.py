"""Writes and reads warm-up requests, which TF Serving runs before a version takes traffic."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from keras_interest.errors import InputError
from keras_interest.schema.inputs import CAPS, FILTERS, Axis, length_of, names_along
from keras_interest.serving.client.transports import Arrays, decoded
from keras_interest.serving.fields import EXAMPLES, LISTING, RELATING, SCORE
from keras_interest.serving.graph.compiling import SHAPES
from keras_interest.serving.graph.examples import serialize_examples
from keras_interest.serving.signature import Signature

_FILE = "assets.extra/tf_serving_warmup_requests"


def warm_up_requests(probe: Arrays, signatures: Mapping[str, Signature]) -> dict[str, Arrays]:
    """Return the sample request `probe` in the form that each signature takes."""
    rows, events = probe["history"].shape
    common = {
        **dict.fromkeys(FILTERS | CAPS, np.full((rows, 1), "", object)),
        **dict.fromkeys(map(length_of, FILTERS | CAPS), np.ones(rows, np.int64)),
        "k": np.full(rows, 10, np.int32),
    }
    values = common | probe | {"history_length": np.full(rows, events, np.int64)}
    if EXAMPLES in signatures:
        fields = {name: field for name, field in signatures[SCORE].inputs.items() if name in probe}
        values["examples"] = serialize_examples(probe, fields)
    requests = {}
    for name, (inputs, _) in signatures.items():
        own = common | {"items": probe["candidates"][:, 0]} if name in RELATING else values
        # For a list of items, each row scores the whole catalogue.
        requests[name] = {key: own[key][: 1 if name in LISTING else None] for key in inputs}
    return requests


def of_each_shape(probe: Arrays, signature: Signature) -> list[Arrays]:
    """Return a request for each shape that XLA compiles, so that warming up compiles them all."""
    request = warm_up_requests(probe, {SCORE: signature})[SCORE]
    along = names_along(Axis.CANDIDATE, signature.inputs)
    return [
        {
            name: (values.take(range(count), 1, mode="wrap") if name in along else values).take(
                range(rows), 0, mode="wrap"
            )
            for name, values in request.items()
        }
        for rows, count in SHAPES
    ]


def write_warm_up(
    version: Path, requests: Mapping[str, Arrays], expected: Arrays, others: Sequence[Arrays] = ()
) -> None:
    """Write each signature's request, and `others` for `serving_default`, into the version.

    The model's `expected` scores are stored as responses. The server ignores them; `check` reads
    them.
    """
    (version / _FILE).parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(version / _FILE)) as writer:
        for signature, request in [*requests.items(), *((SCORE, other) for other in others)]:
            record = PredictionLog()
            log = record.predict_log
            log.request.model_spec.signature_name = signature
            for name, values in request.items():
                log.request.inputs[name].CopyFrom(tf.make_tensor_proto(values))
            scored = request is requests[signature] and signature not in LISTING
            for name, values in expected.items() if scored else ():
                log.response.outputs[name].CopyFrom(tf.make_tensor_proto(values))
            writer.write(record.SerializeToString())


def read_warm_up(version: Path) -> dict[str, tuple[Arrays, Arrays]]:
    """Return each signature's warm-up request and expected reply, as they were written."""
    stored: dict[str, tuple[Arrays, Arrays]] = {}
    try:
        for record in tf.data.TFRecordDataset(str(version / _FILE)).as_numpy_iterator():
            log = PredictionLog.FromString(record).predict_log
            request, reply = (
                {name: tf.make_ndarray(tensor) for name, tensor in tensors.items()}
                for tensors in (log.request.inputs, log.response.outputs)
            )
            request = {name: v if name == "examples" else decoded(v) for name, v in request.items()}
            stored.setdefault(log.request.model_spec.signature_name, (request, reply))
    except tf.errors.OpError as error:
        raise InputError(f"{version / _FILE}: This is missing or damaged. Export again.") from error
    return stored
