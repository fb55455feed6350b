"""Runs an ONNX export in this process, without TensorFlow."""

import re
from pathlib import Path

import numpy as np

from keras_interest.errors import InputError
from keras_interest.schema.inputs import Fields
from keras_interest.serving.client.transports import Arrays, damaged, decoded, failure
from keras_interest.serving.fields import REFUSED, SCORE, served_field

try:
    import onnxruntime
except ModuleNotFoundError as error:
    raise InputError("An ONNX export needs ONNX Runtime. Run: pip install onnxruntime") from error

_DTYPES = {"tensor(string)": "string", "tensor(float)": "float32", "tensor(int64)": "int64"}
_FATAL_ONLY = 4


class OnnxRuntime:
    """A transport to one loaded ONNX file. It has no timeout, since a request's size is limited."""

    def __init__(self, file: Path) -> None:
        self._place, options = str(file), onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY  # It would print what it also raises.
        # Some builds would otherwise offer a remote endpoint first.
        local = ("CUDAExecutionProvider", "CPUExecutionProvider")
        providers = [name for name in local if name in onnxruntime.get_available_providers()]
        try:
            self._session = onnxruntime.InferenceSession(file, options, providers)
        except Exception as error:  # Its errors have no base class of their own.
            raise damaged(file, error) from error
        self._outputs = [output.name for output in self._session.get_outputs()]

    def inputs(self) -> dict[str, Fields]:
        fields = {}
        for given in self._session.get_inputs():
            dimensions = [(n, "") if isinstance(n, int) else (-1, n) for n in given.shape]
            fields[given.name] = served_field(given.name, _DTYPES[given.type], dimensions)
        return {SCORE: fields}

    def predict(self, signature: str, request: Arrays) -> Arrays:
        request = {name: _as_text(name, values) for name, values in request.items()}
        try:
            return dict(zip(self._outputs, self._session.run(None, request), strict=True))
        except Exception as error:
            if refusal := re.search(f"Name:'{REFUSED}(.*?)' Status", str(error)):
                raise InputError(refusal[1]) from None
            code = "INVALID_ARGUMENT" * ("INVALID_ARGUMENT" in str(error))
            raise failure(code, str(error), self._place, None) from None

    def close(self) -> None:
        self._session = None


def _as_text(name: str, values: np.ndarray) -> np.ndarray:
    """Decode any bytes, since ONNX Runtime would read `b"7"` as those four characters."""
    try:
        return decoded(values)
    except UnicodeDecodeError as error:
        raise InputError(f"{name} holds bytes that aren't UTF-8.") from error
