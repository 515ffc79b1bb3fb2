"""The key that a program holds in place of a secret. It names its run, and only its hash is stored."""

import hashlib
import re
import secrets
import uuid

KEY = re.compile(r"ppk_([0-9a-f]{32})_[0-9a-f]{48}")


def new_key(run_id: uuid.UUID) -> str:
    return f"ppk_{run_id.hex}_{secrets.token_hex(24)}"


def hash_of(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
