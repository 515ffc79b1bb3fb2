"""The locks by which a worker shows that it lives: one on a file in the data folder, and one in a PostgreSQL session.

The system lets go of both when the process dies. A name or a process id would prove nothing: containers share those.
"""

import os
import socket
import sys
import time
import uuid
from contextlib import suppress
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import IO

from django.conf import settings
from django.db import connection
from django.utils import timezone

from engine.core.data import data_digest
from engine.models import Worker

if sys.platform != "win32":
    import fcntl

_LOCK_FOLDER = "planpin.workers"  # backups leave out what is named like the database
TRUST_S = 1.5  # how long a worker starts calls after it last saw its session's lock
_HEARTBEAT_S = 10
_HELD = """
    SELECT classid::bigint << 32 | objid::bigint AS key FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1
    AND granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def session_key(name: str) -> int:
    return int(data_digest(name)[:15], 16)


def held_session_keys() -> set[int]:
    with connection.cursor() as cursor:
        cursor.execute(_HELD)
        return {key for (key,) in cursor.fetchall()}


def lock_file(name: str) -> Path:
    return Path(settings.PLANPIN_HOME) / _LOCK_FOLDER / f"{session_key(name):x}.lock"


@cache
def _machine() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{socket.gethostname()} {uuid.getnode()}"


def _identity(file: IO[str]) -> str:
    """Identify a lock file, to tell it from a copy of it, and from itself as another machine sees it."""
    status = os.fstat(file.fileno())
    return f"{_machine()} {status.st_dev} {status.st_ino}"


def is_running_here(name: str) -> bool | None:
    """Whether a worker's process lives, by its lock file. None if this machine cannot tell."""
    if sys.platform != "win32":
        with suppress(OSError, ValueError), lock_file(name).open() as file:
            if file.read() == _identity(file):
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return True
                return False
    return None


class Presence:
    """One worker's locks and its row. `keep` must be called often, and always from the same thread."""

    def __init__(self) -> None:
        self.name = f"{socket.gethostname()}:{os.getpid()}:{uuid.uuid4().hex[:12]}"[-200:]
        self._file: IO[str] | None = None
        self._sure_until = self._heartbeat_at = float("-inf")

    def is_sure(self) -> bool:
        """Whether no other worker can yet have taken this one for dead."""
        return time.monotonic() < self._sure_until

    def take_file_lock(self) -> None:
        """Lock the worker's file. If the data folder does not allow it, others go by the session or the lease."""
        if sys.platform != "win32":
            with suppress(OSError):
                lock_file(self.name).parent.mkdir(exist_ok=True)
                self._file = lock_file(self.name).open("x")
                fcntl.flock(self._file, fcntl.LOCK_EX)
                print(_identity(self._file), end="", file=self._file, flush=True)

    def keep(self) -> None:
        now, has_session = time.monotonic(), connection.vendor == "postgresql"
        # Asking first also serves behind a pooler, where the lock may be held by another of its sessions.
        if has_session and session_key(self.name) not in held_session_keys():
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_lock_shared(%s)", [session_key(self.name)])
            self._heartbeat_at = float("-inf")  # its row may have been removed
        if now >= self._heartbeat_at:
            alive_until = timezone.now() + timedelta(seconds=3 * _HEARTBEAT_S)
            if not Worker.objects.filter(name=self.name).update(alive_until=alive_until):
                Worker.objects.create(name=self.name, alive_until=alive_until)
            self._heartbeat_at = now + _HEARTBEAT_S
        self._sure_until = now + TRUST_S if has_session else float("inf")

    def end(self) -> None:
        """Leave. If the row cannot be removed, the unlocked file tells others to remove it."""
        if self._file:
            self._file.close()
        forget(self.name)


def forget(name: str) -> None:
    Worker.objects.filter(name=name).delete()
    with suppress(OSError):
        lock_file(name).unlink()
