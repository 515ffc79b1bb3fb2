"""Canonical JSON (RFC 8785) and its SHA-256 digest, for everything that is signed or chained."""

import hashlib
import json
import re
from datetime import UTC, datetime
from typing import Any

import rfc8785

_plain = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), sort_keys=True).encode
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_FLOAT_OR_HUGE = re.compile(r"\d[.e]|\d{16}")


def canonical(value: Any) -> bytes:
    """Encode as RFC 8785. For ASCII text and modest integers the `json` module writes the same bytes much faster."""
    text = _plain(value)
    if text.isascii() and not _FLOAT_OR_HUGE.search(_STRING.sub("", text)):
        return text.encode()
    return rfc8785.dumps(value)


def digest(value: Any) -> str:
    return hashlib.sha256(canonical(value)).hexdigest()


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
