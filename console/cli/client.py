"""The REST API, for commands that are its clients."""

import json
from typing import Any

import urllib3

from console.config import environment
from engine.core.data import dumps
from engine.core.errors import Conflict, Invalid, PlanpinError, Problem

# Planning a million rows happens inside the request.
TIMEOUT = urllib3.Timeout(connect=10, read=900)


class NoAnswer(PlanpinError):
    """The server is away, or failed. It may or may not have done what was asked."""


class Client:
    def __init__(self) -> None:
        self.url = environment.public_url()
        token = environment.variable("PLANPIN_TOKEN")
        if not (token and token.isascii() and token.isprintable()):
            raise Invalid("Set PLANPIN_TOKEN to an API token. Make one on your account's page in the console.")
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._pool = urllib3.PoolManager(timeout=TIMEOUT, retries=False)

    def call(self, method: str, path: str, body: Any = None, *, idempotency_key: str = "") -> Any:
        """Call `path`, under /api/v1/. A refusal is raised as the engine's own error, with the server's words."""
        headers = self._headers | ({"Idempotency-Key": idempotency_key} if idempotency_key else {})
        data = None if body is None else dumps(body).encode()
        try:
            response = self._pool.request(method, f"{self.url}/api/v1/{path}", body=data, headers=headers)
        except urllib3.exceptions.SSLError as error:
            raise NoAnswer(f"No secure connection could be made to {self.url}: {error}") from None
        except urllib3.exceptions.HTTPError:
            raise NoAnswer(f"Planpin does not answer at {self.url}. Is it running, and is PLANPIN_URL right?") from None
        try:
            answer = json.loads(response.data)
        except ValueError:
            answer = None
        if response.status in (200, 201, 202) and answer is not None:
            return answer
        detail = answer.get("detail") if isinstance(answer, dict) else None
        if detail is None or response.status >= 500:
            raise NoAnswer(detail or f"{self.url} answered with status {response.status}, and not as Planpin's API.")
        if response.status == 400 and answer.get("problems"):
            raise Invalid(Problem(each["place"], each["cause"], each["node"]) for each in answer["problems"])
        raise {400: Invalid, 409: Conflict, 413: Invalid}.get(response.status, PlanpinError)(str(detail))
