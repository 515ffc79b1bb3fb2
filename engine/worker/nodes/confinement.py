"""Decide what a runner is kept from: Planpin's keys, database, broker and code, and its connections' databases."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from django.conf import settings
from django.db import connection

import engine
from engine.actions.protocol import BadArgument
from engine.actions.sql import SqlProvider, sqlite_path
from engine.core.data import Json
from engine.core.errors import PlanpinError
from engine.models import Connection

from . import landlock

_PROJECT = str(Path(engine.__file__).parent.parent)
# Where the manual and the files in deploy/ keep settings and backups, and where PostgreSQL's client keeps passwords.
_SECRET_PLACES = ("/etc/planpin.env", "/backups", "/run/secrets", "/run/credentials", ".env", f"{_PROJECT}/deploy/.env")
_SECRET_IN_HOME = (".pgpass", ".pg_service.conf", ".postgresql")
_POSTGRES_FILES = ("passfile", "sslkey")
_SYSTEM = ("/bin", "/boot", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr", "/var/spool")
_BROKER_PORTS = {"redis": 6379, "rediss": 6379, "amqp": 5672, "pyamqp": 5672, "amqps": 5671}


class CannotConfine(PlanpinError):
    """This machine cannot keep a runner from Planpin's keys or database."""


def describe_confinement() -> str:
    """Say how this machine confines runners, or raise `CannotConfine`."""
    abi = _usable_version()
    ports = "" if abi >= landlock.PORTS_SINCE else " Before Linux 6.7 it closes no TCP port."
    return f"Landlock {abi} keeps runners from Planpin's keys, database and code.{ports}"


def rules(own: Iterable[Path], others: Iterable[Path]) -> Json:
    """Build the arguments of `landlock.confine`, for an attempt that may use `own` and must stay out of `others`."""
    files, ports = _sql_connections()
    return {
        "abi": _usable_version(),
        "hidden": _real([*_secrets(), *files, *others]),
        "read_only": _real(_code()),
        "own": _real(own),
        "ports": [*_ports(), *ports],
    }


def _usable_version() -> int:
    abi = landlock.version()
    if not abi:
        raise CannotConfine("This machine cannot confine a runner: that needs Linux 5.13 or later, with Landlock on.")
    if abi < landlock.PORTS_SINCE and connection.vendor == "postgresql":
        connection.ensure_connection()
        if not (connection.connection.pgconn.used_password or connection.connection.info.host.startswith(("/", "@"))):
            raise CannotConfine("The database asks for no password, and Linux before 6.7 cannot close its port.")
    return abi


def _real(paths: Iterable[str | Path]) -> list[str]:
    return sorted({os.path.realpath(path) for path in paths if path and os.path.exists(path)})


def _secrets() -> Iterator[str | Path]:
    home, database = Path(settings.PLANPIN_HOME), connection.settings_dict
    yield from (home, *home.glob("*"), *home.glob("keys/*"))  # each may be a link to somewhere else
    if connection.vendor == "sqlite":
        yield from _sqlite_files(database["NAME"])
    if settings.PLANPIN_BACKUP_LIST.exists():
        yield from settings.PLANPIN_BACKUP_LIST.read_text().splitlines()
    yield from (*_SECRET_PLACES, *settings.PLANPIN_HIDE_FROM_RUNNERS)
    yield from (os.path.expanduser(f"~/{name}") for name in _SECRET_IN_HOME)
    yield from (os.environ.get(name, "") for name in ("PGPASSFILE", "PGSERVICEFILE", "PGSSLKEY"))
    yield from (database["OPTIONS"].get(name, "") for name in _POSTGRES_FILES)
    # Root may read a whole disk, even with no capability.
    yield from (path for path in Path("/dev").iterdir() if os.path.exists(path) and path.is_block_device())


def _sqlite_files(path: str | Path) -> list[str]:
    return [os.path.realpath(path) + ending for ending in ("", "-wal", "-shm", "-journal")]


def _sql_connections() -> tuple[list[str], list[int]]:
    """List the files and the ports that open a connection's database without its secret."""
    files, ports = list[str](), list[int]()
    for each in Connection.objects.filter(provider=SqlProvider.name):
        with suppress(BadArgument):  # Planpin cannot use such an address either
            if path := sqlite_path(each.base_url):
                files += _sqlite_files(path)
                continue
            from engine.actions.sql.postgres import address_parts

            parts = address_parts(each.base_url)
            files += [parts.get(name, "") for name in _POSTGRES_FILES]
            if not (each.encrypted_secret or each.secret_env):
                given = parts.get("port") or os.environ.get("PGPORT", "")
                ports += [int(port) if port.isdecimal() else 5432 for port in given.split(",")]
    return files, ports


def _code() -> Iterator[str | Path]:
    """Yield the paths of what Planpin or its user will run later, unconfined."""
    yield from (_PROJECT, sys.prefix, sys.base_prefix, *_SYSTEM)
    yield from Path(os.path.expanduser("~")).glob(".*")
    # `python -m` searches the working folder. If that holds the data folder, no new file can be put in it anyway.
    yield from (path for path in (*sys.path, *os.get_exec_path()) if not settings.PLANPIN_HOME.is_relative_to(path))


def _ports() -> Iterator[int]:
    if connection.vendor == "postgresql":
        connection.ensure_connection()
        yield connection.connection.info.port
    for url in settings.CELERY_BROKER_URL.split(";"):
        if (broker := urlsplit(url)).scheme in _BROKER_PORTS:
            yield broker.port or _BROKER_PORTS[broker.scheme]
