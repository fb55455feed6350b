"""One interface to an export, whether it runs in this process or in TF Serving."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from keras_interest.errors import InputError
from keras_interest.schema.inputs import FILTERS, Fields
from keras_interest.serving.client.padding import Request, pad, trim, whole_tensor
from keras_interest.serving.client.transports import Arrays, Transport, without_password
from keras_interest.serving.fields import EXAMPLES, EXPLAIN, FILTERED, RECOMMEND, SCORE
from keras_interest.serving.versions import ONNX, version_folder

_WHY_ABSENT = {
    EXPLAIN: " It has no attention over the history.",
    FILTERED: " Export it again, with no feature that is named as a filter is.",
}


class Client:
    """Sends requests to an export. Threads may share one.

    A request is one user's: `history` and `candidates` are lists of ids, and the other fields are
    the signature's inputs without their first axis. A feature that is left out is missing, and
    `time` is by default now. The candidates' own features are required, and so are the events'
    outcomes, such as `history_click`, where the model reads them.

    Args:
        address: A model's folder or one of its versions, to run in this process; or a server, as
            `http://host:8501` or `grpc://host:8500`. `https` and `grpcs` use TLS. No proxy is
            used, and no redirect is followed.
        model: The model's name on the server.
        version: By default the latest.
        timeout: Seconds to wait for each reply.

    Raises:
        InputError: From any method, when the request is at fault.
        ServingError: From any method, when the server fails, is absent or is too slow.
    """

    def __init__(
        self,
        address: str | os.PathLike[str],
        model: str | None = None,
        *,
        version: int | None = None,
        timeout: float = 10.0,
    ) -> None:
        if not timeout > 0:
            raise InputError(f"The timeout must be above 0 seconds, not {timeout}.")
        self._transport = _transport(os.fspath(address), model, version, timeout)
        self._signatures: dict[str, Fields] = {}

    def score(self, history: Sequence[Any], candidates: Sequence[Any], **fields: Any) -> np.ndarray:
        """Return a score for each candidate. To get the scores of several labels, use `call`."""
        return self.call([{"history": history, "candidates": candidates, **fields}])[0]["scores"]

    def explain(
        self, history: Sequence[Any], candidates: Sequence[Any], **fields: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores `(C,)`, and each candidate's attention on each event, `(C, T)`."""
        (reply,) = self.call([{"history": history, "candidates": candidates, **fields}], EXPLAIN)
        return reply["scores"], reply["attention"]

    def recommend(
        self, history: Sequence[Any], k: int = 10, **fields: Any
    ) -> list[tuple[str, float]]:
        """Return the catalogue's `k` best items with their scores, best first.

        The fields `exclude`, `among` and `where` are the filters of `training.recommend`.
        """
        fields = {name: value for name, value in fields.items() if value is not None}
        asked = fields.keys() & FILTERS.keys()
        signature = FILTERED if asked and asked - self.inputs(RECOMMEND).keys() else RECOMMEND
        (reply,) = self.call([{"history": history, "k": k, **fields}], signature)
        return list(zip(reply["items"].tolist(), reply["scores"].tolist(), strict=True))

    def call(self, requests: Sequence[Request], signature: str = SCORE) -> list[Arrays]:
        """Send several users' requests at once, and return the outputs of each."""
        if isinstance(requests, Mapping) or signature == EXAMPLES:
            raise InputError("`call` takes a list of requests. For whole tensors, use `predict`.")
        if not requests:
            return []
        was_known = self._signatures

        def attempt() -> list[Arrays]:
            tensors = pad(requests, self.inputs(signature))
            return trim(self._transport.predict(signature, tensors), requests)

        try:
            return attempt()
        except InputError:
            # The server may have moved on to a version that has other inputs.
            if was_known:
                self._signatures = self._transport.inputs()
            if was_known in ({}, self._signatures):
                raise
        return attempt()

    def predict(self, tensors: Mapping[str, ArrayLike], signature: str = SCORE) -> Arrays:
        """Send a signature's inputs as they are, without padding or trimming."""
        fields = self.inputs(signature)
        if tensors.keys() != fields.keys():
            raise InputError(f"{signature} takes {sorted(fields)}, not {sorted(tensors)}.")
        arrays = {name: whole_tensor(name, tensors[name], field) for name, field in fields.items()}
        return self._transport.predict(signature, arrays)

    def inputs(self, signature: str = SCORE) -> Fields:
        """Return the `dtype`, `shape` and `axis` of each of a signature's inputs."""
        self._signatures = self._signatures or self._transport.inputs()
        if signature not in self._signatures:
            why = _WHY_ABSENT.get(signature, "") * (len(self._signatures) > 1)
            raise InputError(
                f"The model has no signature {signature!r}, only "
                f"{', '.join(sorted(self._signatures))}.{why}"
            )
        return self._signatures[signature]

    def close(self) -> None:
        """Release the connection, or the loaded model."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def in_process(folder: Path, timeout: float | None) -> Transport:
    """Load a version into this process, with the runtime that its format needs."""
    if (file := folder if folder.suffix == ".onnx" else folder / ONNX).is_file():
        from keras_interest.serving.client.transports.in_onnx_runtime import OnnxRuntime

        return OnnxRuntime(file)
    from keras_interest.serving.client.transports.in_process import InProcess

    return InProcess(folder, timeout)


def _transport(address: str, model: str | None, version: int | None, timeout: float) -> Transport:
    scheme, is_remote, _ = address.partition("://")
    if not is_remote:
        return in_process(version_folder(Path(address, model or ""), version), timeout)
    shown = without_password(address)
    if scheme not in ("http", "https", "grpc", "grpcs"):
        raise InputError(f"{shown}: An address starts with http, https, grpc or grpcs.")
    if not model:
        raise InputError(f"Give the model's name too, as in Client({shown!r}, 'movies').")
    if scheme.startswith("http"):
        from keras_interest.serving.client.transports.over_rest import Rest

        return Rest(address, model, version, timeout)
    if "@" in address:
        raise InputError(f"{shown}: A gRPC address can't carry a user or a password.")
    from keras_interest.serving.client.transports.over_grpc import Grpc

    return Grpc(address, model, version, timeout)
