"""What the environment variables say. Light enough for commands that never start Django."""

import os
import secrets
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from platformdirs import user_data_path

from engine.errors import Invalid

DEFAULT_PORT = 8000
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


def variable(name: str) -> str:
    """An empty variable counts as unset, which is what service managers make of a blank line."""
    return os.environ.get(name, "").strip()


def home() -> Path:
    given = variable("PLANPIN_HOME")
    return Path(given).expanduser().resolve() if given else user_data_path("planpin", appauthor=False)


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


def secret_key(folder: Path) -> str:
    """Django's SECRET_KEY. Processes that start together all read the one that was linked into place first."""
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
