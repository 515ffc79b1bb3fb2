"""Django's database and mail settings, from DATABASE_URL and EMAIL_URL. No error repeats a URL's password."""

import warnings
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from environ import Env

from engine.core.errors import Invalid

SQLITE_FILE = "planpin.sqlite3"
SMTP_PORTS = {"smtp": 25, "smtp+tls": 587, "smtp+ssl": 465}
_PRAGMAS = {
    "journal_mode": "WAL",
    "synchronous": "FULL",  # an effect marked as sending must still be marked after a power cut
    "journal_size_limit": 64 * 2**20,
    "wal_autocheckpoint": 15_000,  # pages: a large run rewrites the same ones, which a checkpoint copies only once
}


def database(url: str, home: Path) -> dict[str, Any]:
    return (_postgresql(url) if url else _sqlite(home)) | {"CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True}


def _sqlite(home: Path) -> dict[str, Any]:
    return {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": str(home / SQLITE_FILE),
        "OPTIONS": {
            # A transaction takes the write lock as it begins, so it waits its turn instead of failing half-way.
            "transaction_mode": "IMMEDIATE",
            "timeout": 60,
            "init_command": "; ".join(f"PRAGMA {name}={value}" for name, value in _PRAGMAS.items()),
        },
    }


def _postgresql(url: str) -> dict[str, Any]:
    try:
        with warnings.catch_warnings(action="ignore"):
            config = Env.db_url_config(url) if url.startswith(("postgres://", "postgresql://")) else {}
    except ValueError:
        config = {}
    if not config.get("NAME"):
        raise Invalid("DATABASE_URL must look like postgres://user:password@host:5432/name. Unset it to use SQLite.")
    # Without these, a database host that vanishes holds a thread for as long as the kernel's patience lasts.
    patience = {"connect_timeout": 5, "keepalives_idle": 20, "keepalives_interval": 5, "keepalives_count": 3}
    return config | {"OPTIONS": {"application_name": "planpin"} | patience | config.get("OPTIONS", {})}


def mail(url: str) -> dict[str, Any]:
    if not url:
        return {}
    try:
        parts = urlsplit(url)
        port = parts.port or SMTP_PORTS[parts.scheme]
        usable = parts.scheme in SMTP_PORTS and parts.hostname
    except (KeyError, ValueError):
        usable = False
    if not usable:
        raise Invalid("EMAIL_URL must look like smtp://host:25 or smtp+tls://user:password@host:587.")
    return {
        "EMAIL_HOST": parts.hostname,
        "EMAIL_PORT": port,
        "EMAIL_HOST_USER": unquote(parts.username or ""),
        "EMAIL_HOST_PASSWORD": unquote(parts.password or ""),
        "EMAIL_USE_TLS": parts.scheme == "smtp+tls",
        "EMAIL_USE_SSL": parts.scheme == "smtp+ssl",
    }
