"""`planpin exec`"""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from console.cli.failures import harmless
from console.cli.submit import OUTAGE_PATIENCE_S, UNFINISHED, print_plan, start_run
from engine.core.data import Json
from engine.core.errors import Conflict, Invalid, PlanpinError

if TYPE_CHECKING:
    from console.cli.client import Client

_FORWARDED = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)]
_METER_S = 2
_FOR_A_REQUEST_TO_OPEN_S = 1


def _connections(about: str) -> Any:
    return typer.Option(metavar="CONNECTION", help=about)


def exec_program(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.")],
    allow: Annotated[list[str] | None, typer.Option(metavar="ENTRY", help="What it may do, in YAML.")] = None,
    read: Annotated[list[str] | None, _connections("A connection that it may read.")] = None,
    rehearse: Annotated[list[str] | None, _connections("List its writes to this connection first.")] = None,
    resume: Annotated[uuid.UUID | None, typer.Option(metavar="RUN", help="Go on with an earlier run.")] = None,
    title: Annotated[str, typer.Option(metavar="TEXT", help="What approvers see first.")] = "",
) -> None:
    """Run a program under a pin, on the server at PLANPIN_URL, with PLANPIN_TOKEN."""
    from console.cli.client import Client

    if resume and (allow or read or rehearse or title):
        raise Invalid("--resume takes only the command: the run's pin says what it may do.")
    if allow and rehearse:
        raise Invalid("Give --allow or --rehearse, not both.")
    if not (resume or allow or read or rehearse):
        raise Invalid("Say what the program may do, with --allow, --rehearse or --read.")
    if shutil.which(command[0]) is None:
        raise Invalid(f"{command[0]}: there is no such command, or it cannot be run.")
    client = Client()
    if resume:
        run = client.call("GET", f"runs/{resume}/")
    else:
        node: Json = {"id": "script", "type": "program", "reads": read or []}
        node |= {"rehearse": True, "writes": rehearse} if rehearse else {"allow": [*map(_entry, allow or ())]}
        run = start_run(client, {"workflow": {"title": title or _title(command), "nodes": [node]}}, str(uuid.uuid4()))
        if not rehearse:
            print_plan(run, stderr=True)
    raise typer.Exit(_Supervisor(client, run, command).see_through())


def _entry(text: str) -> Json:
    from engine.workflow.reader import read_yaml

    entry = read_yaml(text, "--allow")
    if not isinstance(entry, dict):
        raise Invalid("--allow: an entry reads like '{action: stripe.refund_create, count: 4, spend: {USD: 20000}}'.")
    return entry


def _title(command: list[str]) -> str:
    """Make a run's title from only the names of files: another argument could hold a secret."""
    return " ".join(Path(word).name for word in [command[0], *filter(os.path.isfile, command[1:])])


def _say(text: str) -> None:
    print(harmless(f"planpin: {text}"), file=sys.stderr, flush=True)


class _Supervisor:
    """Starts the command whenever its run waits for it, until the run has ended or the command has failed."""

    def __init__(self, client: "Client", run: Json, command: list[str]) -> None:
        self._client, self._run, self._command = client, run, command
        self._path, self._said, self._signalled, self._outages = f"runs/{run['id']}/", "", False, 0

    def see_through(self) -> int:
        _say(f"The run is at {self._run['url']}")
        status = None
        try:
            while gateway := self._await_gateway():
                pins, status = len(self._run["pins"]), self._start(gateway)
                if self._signalled:
                    break
                if not self._was_stopped(pins, status):
                    status = status or self._finish(gateway["key"], pins)
                    if status:
                        break
        except KeyboardInterrupt:
            status = 128 + signal.SIGINT
        finally:
            self._sum_up()
        return status or int(self._run["state"] == "cancelled" or bool(self._run["error"]))

    def _finish(self, key: str, pins: int) -> int:
        """Say that the program is done. Return 1 if it is not: it ignored a refusal, or another has taken over."""
        outages = self._outages
        try:
            self._call("POST", f"{self._path}finish/", {"key": key, "unless_refused": True})
        except Conflict as conflict:
            if self._outages == outages and not self._was_stopped(pins, 0):  # else an answer was lost, or it stopped
                _say(str(conflict))
                return 1
        return 0

    def _call(self, method: str, path: str, body: Json | None = None) -> Json:
        from console.cli.client import NoAnswer

        give_up_at = time.monotonic() + OUTAGE_PATIENCE_S
        while True:
            try:
                return dict(self._client.call(method, path, body))
            except NoAnswer as error:
                if time.monotonic() > give_up_at:
                    raise
                self._outages += 1
                self._tell(f"{error} Waiting for it.")
                time.sleep(1)

    def _tell(self, text: str) -> None:
        if text != self._said:
            _say(text)
        self._said = text

    def _await_gateway(self) -> Json | None:
        """Wait until the run wants its program. None if it never will again."""
        pause = 0.05
        while (run := self._read())["state"] in UNFINISHED:
            in_doubt = run["effects"]["unknown"] or run["effects"]["sending"]
            if run["open_request"]:
                self._tell(self._waiting_for(run["open_request"]))
            elif run["state"] == "paused" or in_doubt:
                self._tell("Waiting for the calls that are still open." if in_doubt else "The run is paused.")
            else:
                try:
                    gateway = self._call("POST", f"{self._path}gateway/", {})
                    self._read()
                    return gateway
                except Conflict:
                    if run["effects"]["settling"] and pause > 1:  # that can take days, and needs no program
                        return None
            time.sleep(pause := min(pause * 1.5, 1.5))
        return None

    def _read(self) -> Json:
        self._run = self._call("GET", self._path)
        return self._run

    def _waiting_for(self, request_id: str) -> str:
        request = self._call("GET", f"approvals/{request_id}/")
        asked = request["warning"] or f"Asked: {', '.join(request['asked'])}."
        return f"Waiting for approval: {request['headline']}. {request['reason']} {asked}\n  {request['url']}"

    def _start(self, gateway: Json) -> int:
        rehearsal = any(node.get("listed") is not None and not node["frozen"] for node in self._run["plan"]["nodes"])
        self._tell("Rehearsing: reads are real, and writes are only listed." if rehearsal else "Starting the program.")
        given = {"PLANPIN_GATEWAY": gateway["url"], "PLANPIN_GATEWAY_KEY": gateway["key"]}
        environment = os.environ | given | {"PLANPIN_REHEARSAL": "1" if rehearsal else ""}
        environment.pop("PLANPIN_TOKEN", None)
        child = subprocess.Popen(self._command, env=environment)

        def forward(number: int, frame: object) -> None:
            self._signalled = True
            if number != signal.SIGINT or not _is_in_the_foreground():  # a terminal has told the child already
                child.send_signal(number)

        heeded = [number for number in _FORWARDED if signal.getsignal(number) != signal.SIG_IGN]
        before = {number: signal.signal(number, forward) for number in heeded}
        try:
            while True:
                try:
                    status = child.wait(_METER_S)
                    return 128 - status if status < 0 else status
                except subprocess.TimeoutExpired:
                    with suppress(PlanpinError):
                        self._tell(_meter(self._client.call("GET", self._path), rehearsal))
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _was_stopped(self, pins: int, status: int) -> bool:
        """Whether Planpin stood in the program's way, so that it must start again once people have decided."""
        time.sleep(_FOR_A_REQUEST_TO_OPEN_S if status else 0)
        run = self._read()
        in_doubt = run["effects"]["unknown"] or run["effects"]["sending"]
        return run["state"] != "running" or len(run["pins"]) > pins or bool(in_doubt)

    def _sum_up(self) -> None:
        with suppress(PlanpinError):
            self._run = self._client.call("GET", self._path)
        run = self._run
        _say(f"{_meter(run)} Run state: {run['state'].replace('_', ' ')}. {run['error']}".strip())
        _say(f"Receipt: {run['url']}receipt/")
        if run["needs_program"] and not run["effects"]["settling"]:
            _say(f"To go on, with nothing sent twice: planpin exec --resume {run['id']} -- {shlex.join(self._command)}")


def _meter(run: Json, rehearsal: bool = False) -> str:
    from engine.core.money import format_money

    effects = run["effects"]
    if rehearsal:
        return f"Writes listed: {effects['pending']:,}."
    allowed = sum(each["count"] for each in run["pins"][-1]["document"]["allowances"].values()) if run["pins"] else 0
    parts = [f"{effects['succeeded']:,} of {allowed:,} allowed", *(format_money(n, c) for c, n in run["spent"].items())]
    parts += [f"{effects[state]:,} {state}" for state in ("settling", "failed", "unknown", "skipped") if effects[state]]
    return f"Writes sent: {', '.join(parts)}."


def _is_in_the_foreground() -> bool:
    if not hasattr(os, "tcgetpgrp"):
        return True
    with suppress(OSError), open(os.ctermid(), "rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
