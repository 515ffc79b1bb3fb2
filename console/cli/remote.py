"""Plan a workflow's file on the server, for `planpin plan --server`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from console.cli.client import Client
from console.cli.inputs import request_inputs
from console.cli.local import FilePlanner
from engine.core.data import Json
from engine.core.errors import Invalid
from engine.planning.plan import Plan


class ServerPlanner(FilePlanner):
    def __init__(self, pairs: Iterable[str] | None, table_options: Json, name: str) -> None:
        self._client, self._pairs, self._table_options = Client(), pairs, table_options
        self._query = urlencode({"review": "true"} | ({"name": name} if name else {}))

    def _plan(self, path: Path, document: Any) -> Plan:
        if not isinstance(document, dict):  # the server would take a text for a saved workflow's name
            raise Invalid(f"{path}: A workflow is an object with a list of nodes.")
        body = {"workflow": document} | request_inputs(document, self._pairs, self._table_options)
        answer = self._client.call("POST", f"plans/?{self._query}", body)
        self.review = answer.pop("review")
        return Plan.from_json(answer)
