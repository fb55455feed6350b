"""Checks a deployment by replaying a version's stored requests and comparing the scores."""

import dataclasses
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_interest.errors import InputError
from keras_interest.schema.inputs import Axis, Fields, names_along
from keras_interest.serving.card import read_card
from keras_interest.serving.client.client import Client
from keras_interest.serving.client.transports import Arrays
from keras_interest.serving.fields import EXAMPLES, LISTING, RELATING, SCORE
from keras_interest.serving.graph.examples import serialize_examples
from keras_interest.serving.repository import absolute
from keras_interest.serving.versions import version_folder
from keras_interest.serving.warm_up import read_warm_up

_CALLERS, _ROUNDS = 8, 4
_TIMEOUT = 120


@dataclasses.dataclass(frozen=True)
class Finding:
    """A finding says how far one signature's scores were from those stored at export.

    Attributes:
        signature: The signature's name.
        together: Whether the requests were sent many at once, or one by one.
        requests: How many were sent.
        difference: The largest difference, in logits, log-probabilities or a vector's numbers.
        tolerance: The largest difference that rounding explains.
    """

    signature: str
    together: bool
    requests: int
    difference: float
    tolerance: float

    @property
    def passed(self) -> bool:
        """Whether the difference is within the tolerance."""
        return self.difference <= self.tolerance


class _Case(NamedTuple):
    request: Arrays
    expected: np.ndarray


def check(
    folder: str | os.PathLike[str], server: str | None = None, *, model: str | None = None
) -> list[Finding]:
    """Replay a version's requests: each alone, then many at once with unequal lengths.

    Scores are compared with those stored at export. `recommend` and `similar` have none, so their
    replies among others are compared with those that they give alone.

    Args:
        folder: A version, or a model's folder for its latest one.
        server: The address of TF Serving or Triton, as for `Client`. By default the version runs
            in this process.
        model: The model's name on the server. By default its folder's.

    Raises:
        ServingError: When the server fails, is absent, or doesn't serve this version.
    """
    version = absolute(version_folder(Path(folder)))
    card, stored = read_card(version), read_warm_up(version)
    if server is None:
        client = Client(version, timeout=_TIMEOUT)
    elif "://" not in server or not version.name.isdecimal():
        raise InputError(
            "Give a numbered version, and an address such as http://localhost:8501 or "
            "grpc://localhost:8500."
        )
    else:
        name = model or version.parent.name
        client = Client(server, name, version=int(version.name), timeout=_TIMEOUT)

    output = "vectors" if card["tower"] else "scores"
    in_logs = card["scores"] == "probabilities" and not card["tower"]

    def scaled(values: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(values, 1e-30)) if in_logs else np.maximum(values, -1e30)

    reference = stored[SCORE][1][output]
    size = max(1.0, float(np.abs(scaled(reference)).max()))
    # A server's GPU multiplies in TF32, which keeps three digits.
    rounding = 0.01 * float(scaled(reference).std()) * (server is not None)
    tolerance = max(rounding, size * (5e-2 if card.get("half_precision") else 1e-4))

    def difference(signature: str, case: _Case) -> float:
        found = client.predict(case.request, signature)[output]
        # A server that batches replies as widely as its widest request asked.
        found = found[tuple(map(slice, case.expected.shape))]
        if found.shape != case.expected.shape:
            return np.inf
        return float(np.nan_to_num(np.abs(scaled(found) - scaled(case.expected)), nan=np.inf).max())

    findings = []
    with client:
        for signature, (request, reply) in stored.items():
            cases = list(_cases(client, signature, stored[SCORE][0], request, reference, card))
            if signature not in LISTING:
                alone = [_Case(request, reply[output]), *cases]
                worst = max(difference(signature, case) for case in alone)
                findings.append(Finding(signature, False, len(alone), worst, tolerance))
            together = _at_once(lambda case, name=signature: difference(name, case), cases)
            findings.append(Finding(signature, True, len(together), max(together), tolerance))
    return findings


def _cases(
    client: Client, signature: str, probe: Arrays, stored: Arrays, scores: np.ndarray, card: dict
) -> Iterator[_Case]:
    """Yield requests of one row each, with lengths as unequal as the version allows."""
    if signature in RELATING:
        yield _Case(stored, client.predict(stored, signature)["scores"])
        return
    if signature in LISTING:
        fields, events = client.inputs(signature), stored["history"].shape[1]
        for length in sorted({1, 2, events}):
            request = _cut(stored, 0, length, None, fields)
            yield _Case(request, client.predict(request, signature)["scores"])
        return
    fields = client.inputs(SCORE)
    for row, expected in enumerate(scores):
        if "history" not in fields:
            yield _Case({"items": probe["items"][row : row + 1]}, expected[None])
            continue
        length = 1 + np.flatnonzero(probe["history"][row] != "").max(initial=0)
        # A version that isn't batched may have scores that depend on the whole slate.
        count = max(1, len(expected) - row) if card["batching"] and not card["tower"] else None
        request = _cut(probe, row, length, count, fields)
        if signature == EXAMPLES:
            beside = {name: request.pop(name) for name in request.keys() & {"history_length"}}
            within = {name: fields[name] for name in request}
            request = beside | {"examples": serialize_examples(request, within)}
        yield _Case(request, expected[None, :count])


def _cut(request: Arrays, row: int, events: int, candidates: int | None, fields: Fields) -> Arrays:
    cut = {name: values[row : row + 1] for name, values in request.items()}
    for axis, length in ((Axis.EVENT, events), (Axis.CANDIDATE, candidates)):
        cut |= {name: cut[name][:, :length] for name in names_along(axis, fields)}
    if "history_length" in cut:
        cut["history_length"] = np.array([events], np.int64)
    return cut


def _at_once(send: Callable[..., float], cases: list[_Case]) -> list[float]:
    """Send the cases from threads that start together, so that a server can batch them."""
    start = threading.Barrier(_CALLERS)

    def call(number: int) -> float:
        start.wait()
        return send(cases[number % len(cases)])

    with ThreadPoolExecutor(_CALLERS) as callers:
        rounds = (range(n * _CALLERS, (n + 1) * _CALLERS) for n in range(_ROUNDS))
        return [found for numbers in rounds for found in callers.map(call, numbers)]
