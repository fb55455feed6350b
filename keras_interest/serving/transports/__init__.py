"""The ways to reach an export. Each is imported only when it is used."""

import re
from typing import Protocol

import numpy as np

from keras_interest.errors import InputError, ServingError
from keras_interest.serving.fields import Fields

Arrays = dict[str, np.ndarray]


class Transport(Protocol):
    """Carries whole tensors to a model and back. It raises `InputError` or `ServingError`."""

    def inputs(self) -> dict[str, Fields]:
        """The inputs of each signature, as they are now."""

    def predict(self, signature: str, request: Arrays) -> Arrays:
        """The signature's outputs, with strings as `str`."""

    def close(self) -> None:
        """Release the connection or the model."""


def failure(code: str, detail: str, place: str, timeout: float | None) -> Exception:
    """The error for a call that ended with a gRPC status, such as `"NOT_FOUND"`."""
    if refusal := re.search(r"assertion failed: (\[.*\])", detail):
        return InputError(" ".join(re.findall(r"\[(.*?)\]", refusal[1])).rstrip(".") + ".")
    detail = re.sub(r"\s+", " ", detail.partition("[[")[0]).strip().rstrip(".")[:500]
    if code in ("INVALID_ARGUMENT", "FAILED_PRECONDITION"):
        return InputError(f"{place} refused the request: {detail}.")
    if code == "DEADLINE_EXCEEDED":
        return ServingError(
            f"{place} didn't answer within {timeout} s. Raise `timeout`, or ask for less."
        )
    remedies = {
        "NOT_FOUND": " Check the model's name and version, and the server's models.config.",
        "UNAVAILABLE": " Check that the server runs at this address, and isn't overloaded.",
    }
    return ServingError(f"{place} failed: {detail}.{remedies.get(code, '')}")
