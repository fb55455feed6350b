"""Runs an ONNX export in this process, without TensorFlow."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_interest.errors import InputError
from keras_interest.schema.inputs import Field, Fields
from keras_interest.serving.client.transports import Arrays, damaged, decoded, failure, from_onnx
from keras_interest.serving.fields import served_field

try:
    import onnxruntime
except ModuleNotFoundError as error:
    raise InputError("An ONNX export needs ONNX Runtime. Run: pip install onnxruntime") from error

_DTYPES = {"tensor(string)": "string", "tensor(float)": "float32", "tensor(int64)": "int64"}
_DTYPES["tensor(int32)"] = "int32"
_FATAL_ONLY = 4


class OnnxRuntime:
    """A transport to loaded ONNX files. It has no timeout, since a request's size is limited."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._files, options = files, onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY  # It would print what it also raises.
        # Some builds would otherwise offer a remote endpoint first.
        local = ("CUDAExecutionProvider", "CPUExecutionProvider")
        providers = [name for name in local if name in onnxruntime.get_available_providers()]
        self._sessions = {}
        for signature, file in files.items():
            try:
                self._sessions[signature] = onnxruntime.InferenceSession(file, options, providers)
            except Exception as error:  # Its errors have no base class of their own.
                raise damaged(file, error) from error

    def inputs(self) -> dict[str, Fields]:
        def field(given: Any) -> Field:
            dimensions = [(n, "") if isinstance(n, int) else (-1, n) for n in given.shape]
            return served_field(given.name, _DTYPES[given.type], dimensions)

        return {n: {x.name: field(x) for x in s.get_inputs()} for n, s in self._sessions.items()}

    def predict(self, signature: str, request: Arrays) -> Arrays:
        session = self._sessions[signature]
        request = {name: _as_text(name, values) for name, values in request.items()}
        try:
            outputs = session.run(None, request)
        except Exception as error:
            code = "INVALID_ARGUMENT" * ("INVALID_ARGUMENT" in str(error))
            raise failure(code, str(error), str(self._files[signature]), None) from None
        return from_onnx(
            signature, zip([x.name for x in session.get_outputs()], outputs, strict=True)
        )

    def close(self) -> None:
        self._sessions = {}


def _as_text(name: str, values: np.ndarray) -> np.ndarray:
    """Decode any bytes, since ONNX Runtime would read `b"7"` as those four characters."""
    try:
        return decoded(values)
    except UnicodeDecodeError as error:
        raise InputError(f"{name} holds bytes that aren't UTF-8.") from error
