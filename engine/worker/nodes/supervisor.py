"""A program that stands between a worker and a runner, so that the runner never outlives the worker's lease.

It leads the runner's process group. Each line on its standard input is a time on the monotonic clock until which
the runner may go on. It ends the runner, and all that the runner started, when that time passes, when the input
closes, at the time limit, and on SIGTERM. It runs as a file, with the standard library alone.
"""

import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

INPUT, ENDING, WORKSPACE = "input.json", "ending.json", "workspace"
GRACE_S = 2.0
LOG_BYTES = 64 * 1024
_PR_SET_CHILD_SUBREAPER = 36


class Supervisor:
    def __init__(self, may_run_until: float, timeout_s: float) -> None:
        self._may_run_until, self._time_limit = may_run_until, time.monotonic() + timeout_s
        self._log, self._logged, self._heard = b"", 0, b""
        self._told_to_stop = False
        signal.signal(signal.SIGTERM, self._stop)

    def _stop(self, *_: object) -> None:
        self._told_to_stop = True

    def _reason_to_end(self) -> str | None:
        now = time.monotonic()
        if now >= self._time_limit:
            return "time"
        return "lease" if now >= self._may_run_until else "signal" if self._told_to_stop else None

    def run(self, command: list[str], lock: int) -> dict[str, object]:
        if reason := self._reason_to_end():
            return {"ended_by": reason}
        output, into = os.pipe()  # `into` stays open here, so the pipe is only ever readable with data
        try:
            with open(INPUT, "rb") as given:
                runner = subprocess.Popen(
                    command, stdin=given, stdout=into, stderr=into, cwd=WORKSPACE, pass_fds=[lock]
                )
        except (OSError, ValueError) as error:
            return {"ended_by": "start", "log": str(error)}
        while runner.poll() is None and not (reason := self._reason_to_end()):
            self._listen([sys.stdin.fileno(), output], 0.02)
            _reap_orphans(runner.pid)
        os.killpg(0, signal.SIGTERM)
        patience = time.monotonic() + GRACE_S
        while runner.poll() is None and time.monotonic() < patience:
            self._listen([output], 0.02)
        runner.kill()
        status = runner.wait()
        _kill_leftovers()
        while self._listen([output], 0) and time.monotonic() < patience:
            pass
        cut = f"[The first {self._logged - len(self._log):,} bytes are left out.]\n" if self._logged > LOG_BYTES else ""
        return {"ended_by": reason, "status": status, "log": cut + self._log.decode(errors="replace")}

    def _listen(self, sources: list[int], seconds: float) -> bool:
        ready = select.select(sources, [], [], seconds)[0]
        for source in ready:
            data = os.read(source, LOG_BYTES)
            if source != sys.stdin.fileno():
                self._log, self._logged = (self._log + data)[-LOG_BYTES:], self._logged + len(data)
            elif not data:
                self._may_run_until = 0
            else:
                *lines, self._heard = (self._heard + data).split(b"\n")
                self._may_run_until = float(lines[-1]) if lines else self._may_run_until
        return bool(ready)


def _reap_orphans(runner: int) -> None:
    """Reap orphans as init would: a runner that waits for a daemon of its own to go must not see it linger."""
    while sys.platform == "linux" and (dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
        if dead.si_pid == runner:
            return
        os.waitpid(dead.si_pid, 0)


def _children() -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found


def _kill_leftovers() -> None:
    """Kill what the runner left. On Linux every orphan becomes this process's child, even one that left the group."""
    while sys.platform == "linux" and (children := _children()):
        for child in children:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def main(lock: str, may_run_until: str, timeout_s: str, *command: str) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        ending = Supervisor(float(may_run_until), float(timeout_s)).run(list(command), int(lock))
        Path(ENDING).write_text(json.dumps(ending))
    finally:
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
