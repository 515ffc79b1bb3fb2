"""Run one command of a handler in a new process, and read its report."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from engine.actions.accepted import HOW_TO_FOLLOW
from engine.actions.addresses import parse_base
from engine.actions.answers import Stop
from engine.actions.bodies import parse_json
from engine.actions.modules.manifest import Command, Module
from engine.actions.protocol import Call, Endpoint, Failed, Unknown, Unreached
from engine.actions.secrets import credential_of
from engine.core import limits
from engine.core.data import Json, dumps

_HOST = Path(__file__).with_name("host.py")
# The worker's environment holds other connections' secrets.
_INHERITED = ("PATH", "LANG", "LC_ALL", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR", "SYSTEMROOT")


def run_handler(module: Module, command: Command, folder: Path, endpoint: Endpoint, call: Call) -> Json:
    """Run a command and return the report that host.py describes. With none, nobody knows how far the handler got."""
    credential = credential_of(endpoint.secret) or None
    if isinstance(credential, dict):
        credential = {"base_url": endpoint.base_url} | credential
    order = {
        "source": module.handler,
        "command": command.id,
        "inputs": call.args,
        "key": call.key,
        "stamp": (
            datetime.fromtimestamp(call.first_sent_at, UTC) if call.first_sent_at else datetime.now(UTC)
        ).isoformat(),
        "credential": credential,
        "vault_names": sorted({*module.vault_names, endpoint.name}),
        "hosts": [*module.hosts, parse_base(endpoint.base_url).host] if module.hosts else None,
        "folder": str(folder.resolve()),
        "timeout_s": endpoint.timeout_s,
        "follow": None if command.action_class == "read" else HOW_TO_FOLLOW,
    }
    # A file and not a pipe, so that neither a large report nor a process left behind can hold us up.
    with tempfile.TemporaryFile() as output:
        status = _run(order, folder, output, endpoint.timeout_s)
        output.seek(0)
        text = output.read(limits.RESPONSE_BYTES + 1)
    try:
        if len(text) > limits.RESPONSE_BYTES:
            raise ValueError(f"it is larger than the limit of {limits.RESPONSE_BYTES:,} bytes")
        report: Json = parse_json(text.decode(), endpoint.secret)
    except ValueError as error:
        if status == 0 and text:
            cause = f"The result of {command.id} cannot be read: {error}."
        elif status in (None, -signal.SIGALRM):
            cause = f"{command.id} did not finish within {endpoint.timeout_s:g} s, and was stopped."
        else:
            cause = f"{command.id} ended with the exit status {status} and no result."
        reads = command.action_class == "read"
        raise Stop(Failed(cause, may_pass=True, code="no_result") if reads else Unknown(cause)) from None
    return report


def _run(order: Json, folder: Path, output: IO[bytes], timeout_s: float) -> int | None:
    """Run the handler's process and return its exit status, or None if the time ran out."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-X", "utf8", _HOST],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.DEVNULL,
            cwd=folder,
            env={name: os.environ[name] for name in _INHERITED if name in os.environ} | {"HOME": order["folder"]},
            start_new_session=True,
        )
    except OSError as error:
        raise Stop(Unreached(f"The handler could not be started: {error.strerror}.")) from None
    with process:
        try:
            process.communicate(dumps(order).encode(), timeout_s)
        except subprocess.TimeoutExpired:
            return None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
    return process.returncode
