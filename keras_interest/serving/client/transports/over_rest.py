"""Sends requests through TF Serving's REST API."""

import base64
import json
import re
from typing import Any
from urllib.parse import quote

import numpy as np
import requests

from keras_interest.errors import ServingError
from keras_interest.schema.inputs import Fields
from keras_interest.serving.client.transports import (
    Arrays,
    failure,
    inputs_of,
    login_in,
    own_authority,
    without_password,
)
from keras_interest.serving.fields import EXPLAIN, REASONS

_CODES = {
    400: "INVALID_ARGUMENT",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "SERVER_DEADLINE",
}
_OPEN_CONNECTIONS = 64


class Rest:
    """A transport to one model on a server, over HTTP."""

    def __init__(self, address: str, model: str, version: int | None, timeout: float) -> None:
        secret, address = address, without_password(address)
        self._place, self._timeout = f"{model} at {address}", timeout
        self._root = address.rstrip("/")
        self._url = f"{self._root}/v1/models/{quote(model, safe='')}"
        self._url += "" if version is None else f"/versions/{version}"
        self._session = requests.Session()
        self._outputs: dict[str, list[str]] = {}
        # Histories go to this address alone, and to no proxy that the environment names.
        self._session.trust_env = False
        self._session.verify, self._session.auth = own_authority() or True, login_in(secret)
        self._session.mount(address, requests.adapters.HTTPAdapter(pool_maxsize=_OPEN_CONNECTIONS))

    def inputs(self) -> dict[str, Fields]:
        found = self._send("GET", "/metadata", None, "metadata")["signature_def"]["signature_def"]
        self._outputs = {name: list(each.get("outputs", ())) for name, each in found.items()}
        return inputs_of(found)

    def predict(self, signature: str, request: Arrays) -> Arrays:
        inputs = {name: values.tolist() for name, values in request.items()}
        # The server reads NaN, which `requests` wouldn't write.
        body = json.dumps({"signature_name": signature, "inputs": inputs}, default=_binary)
        outputs = self._send("POST", ":predict", body, "outputs")
        if not isinstance(outputs, dict):  # The server omits the name of a lone output.
            outputs = {self._outputs[signature][0]: outputs}
        texts = ("items", *REASONS) if signature == EXPLAIN else ("items",)
        return {n: np.array(v, object if n in texts else np.float32) for n, v in outputs.items()}

    def close(self) -> None:
        self._session.close()

    def is_triton(self) -> bool:
        """Return whether the server answers on Triton's API, which TF Serving doesn't have."""
        reply = self._reply("GET", f"{self._root}/v2", None)
        if reply.status_code in _CODES.keys() - {400, 404}:  # A gateway's answer tells nothing.
            raise failure(
                _CODES[reply.status_code], f"status {reply.status_code}", self._place, None
            )
        return reply.ok and b'"extensions"' in reply.content

    def _reply(self, method: str, url: str, body: str | None) -> requests.Response:
        headers = {"Content-Type": "application/json"}
        try:
            reply = self._session.request(
                method,
                url,
                data=body,
                headers=headers,
                timeout=self._timeout,
                allow_redirects=False,
            )
        except requests.Timeout as error:
            raise failure("DEADLINE_EXCEEDED", "", self._place, self._timeout) from error
        except requests.exceptions.SSLError as error:
            cause = "".join(re.findall(r"\[SSL[^(]*", str(error))[:1])
            raise failure("TLS", f"no TLS connection {cause}", self._place, None) from error
        except requests.RequestException as error:
            raise failure("UNAVAILABLE", "no HTTP connection", self._place, None) from error
        if reply.is_redirect:
            target = without_password(reply.headers["Location"])
            raise ServingError(
                f"{self._place} answered with a redirect, and requests go only to the address that "
                f"you give. If you trust it, give {target!r:.200}."
            )
        return reply

    def _send(self, method: str, path: str, body: str | None, key: str) -> Any:
        reply = self._reply(method, self._url + path, body)
        try:
            content = json.loads(reply.content)[key if reply.ok else "error"]
        except (ValueError, KeyError, TypeError) as error:
            if reply.status_code in (429, 503, 504):  # A gateway sends these without JSON.
                code, status = _CODES[reply.status_code], f"status {reply.status_code}"
                raise failure(code, status, self._place, None) from error
            raise ServingError(
                f"{self._place} answered with status {reply.status_code}, and not as TF Serving "
                f"does: {reply.text[:200]!r}. Check the address."
            ) from error
        if not reply.ok:
            raise failure(_CODES.get(reply.status_code, ""), str(content), self._place, None)
        return content


def _binary(value: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(value).decode()}
