"""Read the environment variables. This module is light enough for commands that never start Django."""

import os
import secrets
import tempfile
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from platformdirs import user_data_path

from engine.core.errors import Invalid

DEFAULT_PORT = 8000
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
BROKER_SCHEMES = ("redis://", "rediss://", "redis+socket://", "amqp://", "amqps://", "pyamqp://")


def variable(name: str) -> str:
    """Read a variable. An empty one counts as unset, which is what service managers make of a blank line."""
    return os.environ.get(name, "").strip()


def home() -> Path:
    given = variable("PLANPIN_HOME")
    folder = Path(given).expanduser().resolve() if given else user_data_path("planpin", appauthor=False)
    if folder.is_file():
        raise Invalid(f"PLANPIN_HOME must be a folder, and {folder} is a file.")
    return folder


def public_url() -> str:
    url = (variable("PLANPIN_URL") or f"http://127.0.0.1:{DEFAULT_PORT}").rstrip("/")
    try:
        parts = urlsplit(url)
        extras = parts.path or parts.query or parts.fragment or parts.username
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not extras
    except ValueError:
        usable = False
    if not usable:
        raise Invalid("PLANPIN_URL must be an address with no path, such as https://planpin.example.com.")
    return f"{parts.scheme}://{parts.netloc.lower()}"


def lease_seconds() -> float:
    try:
        seconds = float(variable("PLANPIN_LEASE_SECONDS") or 30)
    except ValueError:
        seconds = 0
    if not 0 < seconds <= 86_400:
        raise Invalid("PLANPIN_LEASE_SECONDS must be a number of seconds above 0 and within a day, such as 30.")
    return seconds


def repeat_days() -> int:
    days = variable("PLANPIN_REPEAT_DAYS") or "7"
    if not (days.isascii() and days.isdigit() and len(days) <= 4):
        raise Invalid(
            "PLANPIN_REPEAT_DAYS must be a whole number of days up to 9999, such as 7; 0 turns the check off."
        )
    return int(days)


def broker_url() -> str:
    """Read and check the broker's URL. Celery takes a bare host for RabbitMQ, and finds a bad scheme only late."""
    url = variable("CELERY_BROKER_URL")
    if url and not url.startswith(BROKER_SCHEMES):
        raise Invalid("CELERY_BROKER_URL must look like redis://host:6379/0 or amqp://user:password@host:5672/vhost.")
    return url


def trusted_proxy() -> str:
    """Read the proxy's IP address. It is compared as text, so a name or a range would match nobody."""
    given = variable("PLANPIN_TRUSTED_PROXY") or ("127.0.0.1" if public_url().startswith("https://") else "")
    try:
        return given if given in ("", "*") else str(ip_address(given))
    except ValueError:
        raise Invalid("PLANPIN_TRUSTED_PROXY must be one IP address, or * for any.") from None


def mail_sender() -> str:
    host = urlsplit(public_url()).hostname
    sender = variable("PLANPIN_MAIL_FROM") or f"Planpin <planpin@{'localhost' if host in LOOPBACK_HOSTS else host}>"
    if "@" not in sender or not sender.isprintable():
        raise Invalid("PLANPIN_MAIL_FROM must be an address, such as Planpin <planpin@example.com>.")
    return sender


def secret_key(folder: Path) -> str:
    """Read or make Django's SECRET_KEY. Processes that start together all read the one linked into place first."""
    path = folder / "keys" / "django-secret"
    if not path.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".")
        try:
            with os.fdopen(descriptor, "w") as file:
                file.write(secrets.token_urlsafe(50))
                file.flush()
                os.fsync(descriptor)
            os.link(draft, path)
        except FileExistsError:
            pass
        finally:
            os.unlink(draft)
    return path.read_text().strip()
