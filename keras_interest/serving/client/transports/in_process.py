"""Runs an export in this process, through a session as TF Serving does."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import tensorflow as tf
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError

from keras_interest.errors import InputError
from keras_interest.schema.inputs import Fields
from keras_interest.serving.client import transports
from keras_interest.serving.client.transports import Arrays, decoded, failure, without_password
from keras_interest.serving.versions import SAVED_MODEL

_CODES = {
    tf.errors.INVALID_ARGUMENT: "INVALID_ARGUMENT",
    tf.errors.DATA_LOSS: "DATA_LOSS",
    tf.errors.DEADLINE_EXCEEDED: "DEADLINE_EXCEEDED",
}


class InProcess:
    """A transport to one SavedModel version, which it loads into this process."""

    def __init__(self, folder: Path, timeout: float | None) -> None:
        if not (folder / SAVED_MODEL).is_file():
            raise InputError(
                f"{without_password(str(folder))}: There is no export here. Give a folder that "
                "export wrote, or an address such as http://localhost:8501 or "
                "grpc://localhost:8500."
            )
        self._place, self._timeout = str(folder), timeout
        self._options = tf.compat.v1.RunOptions(timeout_in_ms=math.ceil(1000 * (timeout or 0)))
        self._session = tf.compat.v1.Session(graph=tf.Graph())
        # Only this deprecated loader behaves like the server's, so its warning is silenced.
        try:
            with self._session.graph.as_default(), _quiet():
                meta_graph = tf.compat.v1.saved_model.load(self._session, ["serve"], str(folder))
        except (OSError, RuntimeError, ValueError, DecodeError, tf.errors.OpError) as error:
            raise transports.damaged(folder, error) from error
        self._signatures = meta_graph.signature_def

    def inputs(self) -> dict[str, Fields]:
        as_json = partial(MessageToDict, preserving_proto_field_name=True)
        return transports.inputs_of({n: as_json(s) for n, s in self._signatures.items()})

    def predict(self, signature: str, request: Arrays) -> Arrays:
        definition = self._signatures[signature]
        feeds = {definition.inputs[name].name: values for name, values in request.items()}
        fetches = {name: info.name for name, info in definition.outputs.items()}
        try:
            reply = self._session.run(fetches, feeds, self._options)
        except tf.errors.OpError as error:
            code = _CODES.get(error.error_code, "")
            raise failure(code, error.message, self._place, self._timeout) from None
        except UnicodeDecodeError as error:  # TensorFlow's message quoted the request's bytes.
            detail = error.object.decode(errors="replace")
            raise failure("INVALID_ARGUMENT", detail, self._place, self._timeout) from None
        return {name: decoded(values) for name, values in reply.items()}

    def close(self) -> None:
        self._session.close()


@contextmanager
def _quiet() -> Iterator[None]:
    logger = tf.get_logger()
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
