"""Users' data as it is stored: ASCII JSON text, which keeps NUL, lone surrogates and large integers on any database."""

import _json
import hashlib
import json
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

_decode = json.JSONDecoder().raw_decode


def _encoder(*, sort_keys: bool) -> Callable[[Any], str]:
    """Make a compact `json.dumps`. That builds its encoder for each call, which costs more than a short text does."""
    refuse = json.JSONEncoder().default
    encode = _json.make_encoder(None, refuse, _json.encode_basestring_ascii, None, ":", ",", sort_keys, False, False)
    return lambda value: "".join(encode(value, 0))


dumps, sorted_dumps = _encoder(sort_keys=False), _encoder(sort_keys=True)


def loads(text: str) -> Any:
    """Read what `dumps` wrote. It has no spaces to skip, which is half of what `json.loads` spends on a short text."""
    return _decode(text)[0]


def data_digest(value: object) -> str:
    """Hash a value whatever the order of its keys. Signed documents hold this in place of users' data."""
    return hashlib.sha256(sorted_dumps(value).encode()).hexdigest()


def integer_digest(text: str) -> int:
    """Hash text to fit a 64-bit column, where a small index matters more than resistance to forgery."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True) or 1


def printable(text: str, limit: int = 2000) -> str:
    """Shorten text and escape NUL and lone surrogates, so that any database and any page can hold it."""
    shown = text[: limit + 1].encode(errors="backslashreplace").decode().replace("\0", "\\u0000")
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"
