"""Reaches a server that may be TF Serving or Triton."""

import threading

from keras_interest.errors import InputError
from keras_interest.schema.inputs import Fields
from keras_interest.serving.client.transports import Arrays, Transport, without_password


class Remote:
    """A transport that finds out at its first call which server it has."""

    def __init__(
        self, address: str, model: str | None, version: int | None, timeout: float
    ) -> None:
        scheme, shown = address.partition("://")[0], without_password(address)
        if scheme not in ("http", "https", "grpc", "grpcs"):
            raise InputError(f"{shown}: An address starts with http, https, grpc or grpcs.")
        if not model:
            raise InputError(f"Give the model's name too, as in Client({shown!r}, 'movies').")
        if scheme.startswith("grpc") and "@" in address:
            raise InputError(f"{shown}: A gRPC address can't carry a user or a password.")
        self._given, self._lock = (address, model, version, timeout), threading.Lock()
        self._found: Transport | None = None

    def inputs(self) -> dict[str, Fields]:
        return self._transport().inputs()

    def predict(self, signature: str, request: Arrays) -> Arrays:
        return self._transport().predict(signature, request)

    def close(self) -> None:
        if self._found:
            self._found.close()

    def _transport(self) -> Transport:
        if self._found is None:
            found = _connect(*self._given)
            with self._lock:
                self._found = self._found or found
        return self._found


def _connect(address: str, model: str, version: int | None, timeout: float) -> Transport:
    if address.startswith("http"):
        from keras_interest.serving.client.transports.over_rest import Rest

        if not (rest := Rest(address, model, version, timeout)).is_triton():
            return rest
        rest.close()
    else:
        from keras_interest.serving.client.transports.channels import is_triton

        if not is_triton(address, model, timeout):
            from keras_interest.serving.client.transports.over_grpc import Grpc

            return Grpc(address, model, version, timeout)
    from keras_interest.serving.client.transports.over_triton import Triton

    return Triton(address, model, version, timeout)
