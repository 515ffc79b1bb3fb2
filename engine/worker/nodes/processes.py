"""One attempt's folder and its processes, as a worker sees them."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

from engine.core.data import Json, dumps
from engine.worker.nodes import confinement, landlock, supervisor

_PREFIX = "planpin-task-"
_ASK_EVERY_S = 0.2
_ENDS_WITHIN_S = supervisor.GRACE_S + 3


class Stop(Exception):
    """Raised by a `lease` to have the runner ended."""


class Folder:
    """An attempt's folder. The worker holds its lock until the supervisor starts; then the supervisor and runner do.

    So a free lock proves that the attempt is over.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._path = Path(tempfile.gettempdir(), _PREFIX + Path(name).name)
        self.report = self._path / "report" / "report.json"
        self._lock: IO[bytes] | None = None

    @classmethod
    def make(cls, given: Json) -> Self:
        folder = cls(Path(tempfile.mkdtemp(prefix=_PREFIX)).name.removeprefix(_PREFIX))
        (folder._path / supervisor.WORKSPACE).mkdir()
        folder.report.parent.mkdir()
        (folder._path / supervisor.INPUT).write_text(dumps(given))
        folder._lock = folder._take_lock()
        return folder

    def _take_lock(self) -> IO[bytes] | None:
        import fcntl

        lock = (self._path / "lock").open("ab")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            return None
        return lock

    def confined(self, command: Sequence[str]) -> list[str]:
        """Wrap `command` so that it runs confined. Where that cannot be done, block the task in its place."""
        own = [self._path / supervisor.WORKSPACE, self._path / supervisor.INPUT, self.report.parent]
        try:
            rules = confinement.rules(own, others=self._path.parent.glob(f"{_PREFIX}*"))
        except confinement.CannotConfine as cause:
            reason = f"It was not started. {cause} An admin can mark the runner as trusted."
            self.report.write_text(dumps({"status": "blocked", "reason": reason}))
            return ["true"]
        (self._path / "rules.json").write_text(json.dumps(rules))
        return [sys.executable, "-I", "-S", landlock.__file__, str(self._path / "rules.json"), *command]

    def run(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        timeout_s: float,
        may_run_until: float,
        lease: Callable[[], float | None],
    ) -> None:
        """Run a runner until it and its children are gone. `lease` gives the next `may_run_until`, if it can."""
        assert self._lock
        workspace, lock = str(self._path / supervisor.WORKSPACE), self._lock.fileno()
        usual = {"PATH": os.environ.get("PATH", os.defpath), "LANG": "C.UTF-8", "HOME": workspace, "TMPDIR": workspace}
        with self._lock:
            process = subprocess.Popen(
                [
                    sys.executable,
                    "-I",
                    "-S",
                    supervisor.__file__,
                    *map(str, (lock, may_run_until, timeout_s)),
                    *command,
                ],
                cwd=self._path,
                env={**usual, **variables, "PLANPIN_REPORT": str(self.report)},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                bufsize=0,
                pass_fds=[lock],
                start_new_session=True,
            )
        assert process.stdin
        try:
            (self._path / "group").write_text(f"{socket.gethostname()} {process.pid}")
            os.set_blocking(process.stdin.fileno(), False)
            give_up_at = time.monotonic() + timeout_s + _ENDS_WITHIN_S
            with suppress(Stop, BrokenPipeError):
                while not _ends(process, _ASK_EVERY_S) and time.monotonic() < give_up_at:
                    if until := lease():
                        process.stdin.write(f"{until}\n".encode())
        finally:
            process.stdin.close()
            _ends(process, _ENDS_WITHIN_S)
            _signal(process.pid, signal.SIGKILL)  # in case the supervisor itself was killed or stopped
            process.wait()

    def reap(self) -> bool:
        """End what a dead worker left. False if it cannot be shown to be over, as when it ran on another machine."""
        if not self._path.is_dir():
            return False
        for number in (signal.SIGTERM, signal.SIGKILL):
            if self._is_over(0):
                return True
            with suppress(OSError, ValueError):
                host, group = (self._path / "group").read_text().split()
                if host == socket.gethostname() and int(group) > 1:
                    _signal(int(group), number)
            if self._is_over(_ENDS_WITHIN_S):
                return True
        return False

    def _is_over(self, patience_s: float) -> bool:
        give_up_at = time.monotonic() + patience_s
        while not (lock := self._take_lock()):
            if time.monotonic() >= give_up_at:
                return False
            time.sleep(0.02)
        lock.close()
        return True

    def ending(self) -> Json:
        """Read what the supervisor recorded: `ended_by`, `status` and `log`, or nothing if it left no record."""
        try:
            return dict(json.loads((self._path / supervisor.ENDING).read_text()))
        except (OSError, ValueError):
            return {}

    def remove(self) -> None:
        if self._lock:
            self._lock.close()
        shutil.rmtree(self._path, ignore_errors=True)


def _ends(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


def _signal(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
