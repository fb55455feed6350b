"""One interface to an export, whether it runs in this process or in a server."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from keras_interest.errors import InputError
from keras_interest.schema.inputs import CAPS, FILTERS, Fields
from keras_interest.schema.normalisation import is_list, one_value
from keras_interest.serving.client.by_user import completed, event_from, lacks_history, user_key
from keras_interest.serving.client.histories import Histories, RedisHistories
from keras_interest.serving.client.padding import Request, pad, trim, whole_tensor
from keras_interest.serving.client.transports import Arrays, Transport
from keras_interest.serving.client.transports.remote import Remote
from keras_interest.serving.fields import (
    CAPPED,
    EXAMPLES,
    EXPLAIN,
    FILTERED,
    RECOMMEND,
    RECOMMENDING,
    RELATING,
    SCORE,
    SIMILAR,
)
from keras_interest.serving.versions import ONNX, ONNX_FILES, version_folder

_WHY_ABSENT = {
    EXPLAIN: " It has no attention over the history.",
    FILTERED: " Export it again, with no feature that is named as a filter is.",
    CAPPED: " Caps need an item table that has categories, and an export that is recent enough.",
    SIMILAR: " Export it again.",
}


class Client:
    """Sends requests to an export. Threads may share one.

    A request is one user's: `history` and `candidates` are lists of ids, and the other fields are
    the signature's inputs without their first axis. A feature that is left out is missing, and
    `time` is by default now. The candidates' own features are required, and so are the events'
    outcomes, such as `history_click`, where the model reads them.

    Args:
        address: A model's folder or one of its versions, to run in this process; or TF Serving or
            Triton, as in `http://host:8501` or `grpc://host:8500`. `https` and `grpcs` use TLS. No
            proxy is used, and no redirect is followed.
        model: The model's name on the server.
        version: By default the latest.
        timeout: Seconds to wait for each reply.
        histories: Where the history of a request that has only a `user` is found: a Redis address
            or a `RedisHistories`; or a run or its folder, whose own histories this process serves.

    Raises:
        InputError: From any method, when the request is at fault.
        ServingError: From any method, when the server or the store fails, is absent or is slow.
    """

    def __init__(
        self,
        address: str | os.PathLike[str],
        model: str | None = None,
        *,
        version: int | None = None,
        timeout: float = 10.0,
        histories: Any = None,
    ) -> None:
        if not timeout > 0:
            raise InputError(f"The timeout must be above 0 seconds, not {timeout}.")
        self._transport = _transport(os.fspath(address), model, version, timeout)
        self._signatures: dict[str, Fields] = {}
        self._store = _store(histories, timeout)

    def score(
        self, history: Sequence[Any] | None, candidates: Sequence[Any], **fields: Any
    ) -> np.ndarray:
        """Return a score for each candidate. To get the scores of several labels, use `call`."""
        return self.call([{"history": history, "candidates": candidates, **fields}])[0]["scores"]

    def explain(
        self, history: Sequence[Any] | None, candidates: Sequence[Any], **fields: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores `(C,)`, and each candidate's attention on each event, `(C, T)`."""
        (reply,) = self.call([{"history": history, "candidates": candidates, **fields}], EXPLAIN)
        return reply["scores"], reply["attention"]

    def recommend(
        self, history: Sequence[Any] | None = None, k: int = 10, **fields: Any
    ) -> list[tuple[str, float]]:
        """Return the catalogue's `k` best items with their scores, best first.

        Give a `history`, or a `user` whose history is in the store. The fields `exclude`, `among`,
        `where` and `at_most` are the filters of `training.recommend`.
        """
        return self._listed({"history": history, "k": k, **fields}, RECOMMENDING)

    def similar(self, item: Any, k: int = 10, **filters: Any) -> list[tuple[str, float]]:
        """Return the `k` items that are most like this one, or none if the model doesn't know it.

        The scores and the filters are those of `training.similar`.
        """
        return self._listed({"items": one_value("item", item), "k": k, **filters}, RELATING)

    def record(self, user: Any, item: Any, time: Any = None, **features: Any) -> None:
        """Add an event to the user's stored history. The next request for that user reads it.

        Args:
            user: The user's id.
            item: The item's id. The model needn't know it yet.
            time: A Unix time or a `datetime`. By default now.
            **features: The event's features and labels, such as `is_click=1`. A model whose
                histories hold every impression needs each label.
        """
        store, fields = self._required_store(), self.inputs()
        event = event_from(item, time, features, fields | self._signatures.get(RECOMMEND, {}))
        store.append(user_key(user), event)

    def delete_user(self, user: Any) -> None:
        """Remove the user's events and profile from the store."""
        self._required_store().delete(user_key(user))

    def _listed(self, request: Request, forms: Sequence[str]) -> list[tuple[str, float]]:
        """Send the request to the first of these signatures that takes all of its filters."""
        request = {name: value for name, value in request.items() if value is not None}
        asked = request.keys() & (FILTERS | CAPS).keys()
        if "at_most" in asked and is_list(request["at_most"]) and not len(request["at_most"]):
            asked.remove("at_most")
            del request["at_most"]
        self.inputs(forms[0])
        fitting = (name for name in forms if asked <= self._signatures.get(name, {}).keys())
        usual = forms[-1] if "at_most" in asked else forms[1]
        (reply,) = self.call([request], next(fitting, usual))
        return list(zip(reply["items"].tolist(), reply["scores"].tolist(), strict=True))

    def _required_store(self) -> Histories:
        if self._store is None:
            raise InputError(
                "This client has no history store. Give it one, as in Client(..., histories=run) "
                "or histories='redis://localhost'."
            )
        return self._store

    def _completed(self, request: Request, fields: Fields) -> Request:
        if not ("history" in fields and lacks_history(request)):
            return request
        if self._store is not None or request.get("history") is None:
            return completed(request, fields, self._required_store())
        if "user" not in fields:
            warnings.warn(
                "The history is empty, and this model reads no user ids, so every such user gets "
                "the same result. To look histories up by user, give Client(..., histories=...).",
                stacklevel=2,
            )
        return request

    def call(self, requests: Sequence[Request], signature: str = SCORE) -> list[Arrays]:
        """Send several users' requests at once, and return the outputs of each."""
        if isinstance(requests, Mapping) or signature == EXAMPLES:
            raise InputError("`call` takes a list of requests. For whole tensors, use `predict`.")
        if not requests:
            return []
        was_known = self._signatures

        def attempt() -> list[Arrays]:
            fields = self.inputs(signature)
            whole = [self._completed(request, fields) for request in requests]
            return trim(self._transport.predict(signature, pad(whole, fields)), whole)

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

        files = {name: folder / own for name, own in ONNX_FILES.items() if (folder / own).is_file()}
        alone = next((name for name, own in ONNX_FILES.items() if own == file.name), SCORE)
        return OnnxRuntime(files or {alone: file})
    from keras_interest.serving.client.transports.in_process import InProcess

    return InProcess(folder, timeout)


def _transport(address: str, model: str | None, version: int | None, timeout: float) -> Transport:
    if "://" in address:
        return Remote(address, model, version, timeout)
    return in_process(version_folder(Path(address, model or ""), version), timeout)


def _store(given: Any, timeout: float) -> Histories | None:
    if given is None or hasattr(given, "read"):
        return given
    if isinstance(given, str) and "://" in given:
        return RedisHistories(given, timeout=timeout)
    from keras_interest.serving.run_histories import RunHistories

    return RunHistories(given)
