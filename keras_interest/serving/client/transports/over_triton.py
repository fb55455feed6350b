"""Sends requests to Triton, over HTTP or gRPC, through NVIDIA's client."""

import base64
import json
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from typing import Any

from keras_interest.errors import InputError
from keras_interest.schema.inputs import Fields
from keras_interest.serving.client import transports
from keras_interest.serving.client.transports import Arrays, failure, from_onnx, without_password
from keras_interest.serving.client.transports.channels import OPTIONS
from keras_interest.serving.fields import SCORE, TRITON_AXES, TRITON_TYPES, served_field
from keras_interest.serving.versions import ONNX_FILES, triton_name

try:
    import tritonclient.grpc
    import tritonclient.http
    from tritonclient.utils import InferenceServerException, np_to_triton_dtype
except (ImportError, RuntimeError) as error:
    raise InputError('This server is Triton. Run: pip install "tritonclient[grpc,http]"') from error

_DTYPES = {theirs: ours for ours, theirs in TRITON_TYPES.items()}
_CODES = {"400": "INVALID_ARGUMENT", "404": "NOT_FOUND", "503": "UNAVAILABLE"}


class Triton:
    """A transport to one model on Triton, which has each signature under a name of its own."""

    def __init__(self, address: str, model: str, version: int | None, timeout: float) -> None:
        self._address, self._model, self._timeout = without_password(address), model, timeout
        self._is_grpc, self._version = address.startswith("grpc"), str(version or "")
        self._api = tritonclient.grpc if self._is_grpc else tritonclient.http
        self._options: dict[str, Any] = {"client_timeout": timeout} if self._is_grpc else {}
        if login := transports.login_in(address):
            token = base64.b64encode(":".join(login).encode()).decode()
            self._options["headers"] = {"Authorization": f"Basic {token}"}
        # Threads can't share an HTTP client. Each one's is closed when it is no longer referred to.
        self._own = threading.local()
        self._outputs: dict[str, list[str]] = {}

    def inputs(self) -> dict[str, Fields]:
        found = {SCORE: self._inputs_of(SCORE)}
        for signature in ONNX_FILES.keys() - {SCORE}:
            with self._client() as client:
                name = triton_name(self._model, signature)
                is_ready = client.is_model_ready(name, self._version, **self._options)
            found |= {signature: self._inputs_of(signature)} if is_ready else {}
        return found

    def predict(self, signature: str, request: Arrays) -> Arrays:
        inputs = []
        for name, values in request.items():
            inputs.append(
                self._api.InferInput(name, values.shape, np_to_triton_dtype(values.dtype))
            )
            inputs[-1].set_data_from_numpy(values)
        with self._client() as client:
            name = triton_name(self._model, signature)
            reply = client.infer(name, inputs, self._version, **self._options)
        return from_onnx(signature, ((n, reply.as_numpy(n)) for n in self._outputs[signature]))

    def close(self) -> None:
        self._own = threading.local()

    def _inputs_of(self, signature: str) -> Fields:
        options = self._options | ({"as_json": True} if self._is_grpc else {})
        with self._client() as client:
            asked = triton_name(self._model, signature), self._version
            metadata = client.get_model_metadata(*asked, **options)
            config = client.get_model_config(*asked, **options)
        stored = config.get("config", config).get("parameters", {}).get(TRITON_AXES)
        axes, fields = json.loads(stored["string_value"]) if stored else {}, {}
        for each in metadata["inputs"]:
            dimensions = [(int(size), axes.get(each["name"], "")) for size in each["shape"]]
            fields[each["name"]] = served_field(each["name"], _DTYPES[each["datatype"]], dimensions)
        self._outputs[signature] = [each["name"] for each in metadata["outputs"]]
        return fields

    @contextmanager
    def _client(self) -> Iterator[Any]:
        """Yield this thread's client, and turn its errors into ours."""
        place = f"{self._model} at {self._address}"
        try:
            if not hasattr(self._own, "client"):
                self._own.client = self._connected()
            yield self._own.client
        except InferenceServerException as error:
            status = str(error.status()).removeprefix("StatusCode.")
            code = "NOT_FOUND" if "unknown model" in error.message() else _CODES.get(status, status)
            raise failure(code, error.message(), place, self._timeout) from None
        except TimeoutError as error:
            raise failure("DEADLINE_EXCEEDED", "", place, self._timeout) from error
        except (OSError, HTTPException) as error:
            raise failure("UNAVAILABLE", "no HTTP connection", place, None) from error

    def _connected(self) -> Any:
        scheme, _, host = self._address.rstrip("/").partition("://")
        if self._is_grpc:
            return self._api.InferenceServerClient(
                host, ssl=scheme == "grpcs", channel_args=OPTIONS
            )
        return self._api.InferenceServerClient(
            host,
            connection_timeout=self._timeout,
            network_timeout=self._timeout,
            ssl=scheme == "https",
            ssl_context_factory=lambda **_: ssl.create_default_context(
                cafile=transports.own_authority()
            ),
        )
