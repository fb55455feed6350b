"""Transports carry tensors to an export and back. Each is imported only when it is used."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote

import numpy as np

from keras_interest.errors import InputError, ServingError
from keras_interest.schema.inputs import Field, Fields
from keras_interest.schema.normalisation import text_of
from keras_interest.serving.fields import REFUSED, SIMILAR, SIMILAR_PREFIX, served_field

Arrays = dict[str, np.ndarray]

_FLOATS = {"DT_HALF": "float16", "DT_FLOAT": "float32", "DT_DOUBLE": "float64"}


class Transport(Protocol):
    """The interface of every transport. Its methods raise `InputError` or `ServingError`."""

    def inputs(self) -> dict[str, Fields]:
        """Return the inputs of each signature of the version that is being served now."""

    def predict(self, signature: str, request: Arrays) -> Arrays:
        """Run the signature, and return its outputs, with strings as `str`."""

    def close(self) -> None:
        """Release the connection or the model."""


def inputs_of(signatures: Mapping[str, Any]) -> dict[str, Fields]:
    """Return the inputs of each signature, from `SignatureDef` messages in their JSON form."""
    return {
        name: {key: _field(key, info) for key, info in signature["inputs"].items()}
        for name, signature in signatures.items()
        if signature.get("inputs")
    }


def _field(name: str, info: Mapping[str, Any]) -> Field:
    dtype = _FLOATS.get(info["dtype"], info["dtype"].removeprefix("DT_").lower())
    axes = info.get("tensor_shape", {}).get("dim", ())
    return served_field(name, dtype, [(int(a.get("size", 0)), a.get("name", "")) for a in axes])


def damaged(path: Path, error: Exception) -> InputError:
    """Return the error for an export that its runtime couldn't load."""
    cause = str(error).strip().partition("\n")[0][:200]
    return InputError(f"{path}: The export is damaged ({cause}). Export again.")


def without_password(address: str) -> str:
    """Return the address without its user and password, so that a message can show it."""
    return re.sub(r"^(\w+://)?[^/]*:.*@", r"\1", address, flags=re.DOTALL)


def login_in(address: str) -> tuple[str, str] | None:
    """Return the user and the password that an address holds, or None."""
    if address == without_password(address):
        return None
    user, _, password = address.partition("://")[2].rpartition("@")[0].partition(":")
    return unquote(user), unquote(password)


def own_authority() -> str | None:
    """Return the file of certificates that the environment names for HTTPS, or None."""
    return os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or None


def failure(code: str, detail: str, place: str, timeout: float | None) -> Exception:
    """Return the error to raise for a call that ended with a gRPC status such as `NOT_FOUND`."""
    if refusal := re.search(r"assertion failed: (\[.*\])", detail):
        return InputError(" ".join(re.findall(r"\[(.*?)\]", refusal[1])).rstrip(".") + ".")
    if refusal := re.search(f"Name:'{REFUSED}(.*?)(?: #\\w+)?' Status", detail):
        return InputError(refusal[1])
    detail = re.sub(r"\s+", " ", detail.partition("[[")[0]).strip().rstrip(".")[:500]
    if code == "DATA_LOSS" or "Unable to parse binary protobuf" in detail:
        return InputError(f"{place} refused the request: it holds bytes that are no tf.Example.")
    if code in ("INVALID_ARGUMENT", "FAILED_PRECONDITION"):
        return InputError(f"{place} refused the request: {detail}.")
    if code == "DEADLINE_EXCEEDED":
        return ServingError(
            f"{place} didn't answer within {timeout} s. Raise `timeout`, or ask for less."
        )
    if code == "UNAVAILABLE" and re.search("(?i)ssl|tls|certificate", detail):
        code = "TLS"
    if code == "UNAVAILABLE" and re.search("(?i)queue .*is full", detail):
        code = "FULL_QUEUE"
    remedies = {
        "TLS": " Check that the server speaks TLS, and that its certificate is for this host. "
        "REQUESTS_CA_BUNDLE, or GRPC_DEFAULT_SSL_ROOTS_FILE_PATH, names your own authority.",
        "SERVER_DEADLINE": " The server ended the call at a limit of its own. Raise its "
        "--rest_api_timeout_in_ms, which is 30 s by default; or use gRPC, or ask for less.",
        "RESOURCE_EXHAUSTED": " The server is overloaded, so that the request waited too long in "
        "its queue; or it is short of memory. Send less at once, or add servers.",
        "FULL_QUEUE": " The server is overloaded. Send less at once, add servers, or raise "
        "max_enqueued_batches in the version's batching_params.pbtxt.",
        "NOT_FOUND": " Check the model's name and version, and that the server has loaded it.",
        "UNAVAILABLE": " Check that the server runs at this address, and isn't overloaded.",
    }
    return ServingError(f"{place} failed: {detail}.{remedies.get(code, '')}")


def from_onnx(signature: str, outputs: Iterable[tuple[str, np.ndarray]]) -> Arrays:
    """Return an ONNX file's outputs under the names that they have in a SavedModel."""
    prefix = SIMILAR_PREFIX * (signature == SIMILAR)
    return {name.removeprefix(prefix): decoded(values) for name, values in outputs}


def decoded(values: np.ndarray) -> np.ndarray:
    """Return the array with any bytes decoded as UTF-8."""
    return np.frompyfunc(text_of, 1, 1)(values) if values.dtype == object else values
