"""Sign and verify canonical JSON with Ed25519. Each document states its `type`, so none can pass for another."""

import hashlib
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from engine.core.data import Json
from engine.sealing.canonical import canonical, digest


class Signed(NamedTuple):
    document: Json
    digest: str
    key_id: str
    signature: str


def key_id(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]


def public_pem(key: Ed25519PublicKey) -> str:
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def sign(document: Json, key: Ed25519PrivateKey) -> Signed:
    return Signed(document, digest(document), key_id(key.public_key()), key.sign(canonical(document)).hex())


def is_genuine(signed: Signed, key: Ed25519PublicKey) -> bool:
    try:
        key.verify(bytes.fromhex(signed.signature), canonical(signed.document))
    except (InvalidSignature, ValueError, TypeError):
        return False
    return digest(signed.document) == signed.digest
