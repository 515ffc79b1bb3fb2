"""The keys that the database names, read from the data folder."""

from functools import cache
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from django.conf import settings
from django.db import transaction

from engine.core.data import Json
from engine.core.errors import MissingKey
from engine.models import Installation, SigningKey
from engine.sealing import signatures
from engine.sealing.keys import KeyFolder, MasterKey
from engine.sealing.signatures import Signed
from engine.store.rows import Prepared

_NO_KEYS = "This database has no keys yet. Run `planpin key show` once to make them."
_master_key_id = Prepared(lambda: Installation.objects.values_list("master_key_id"))
_known_key = Prepared(lambda key_id: SigningKey.objects.filter(key_id=key_id).values_list("pk"))


def _folder() -> Path:
    return Path(settings.PLANPIN_HOME) / "keys"


@cache
def _master_key(folder: Path, key_id: str) -> MasterKey:
    return KeyFolder(folder).master_key(key_id)


@cache
def _signing_key(folder: Path, key_id: str) -> Ed25519PrivateKey:
    return KeyFolder(folder).signing_key(key_id)


def prepare_keys() -> None:
    """Make the keys of a new installation, or check that this process has those of an existing one."""
    if not Installation.get().master_key_id:
        with transaction.atomic():
            installation = Installation.objects.select_for_update().get()
            if not installation.master_key_id:
                installation.master_key_id = KeyFolder(_folder()).new_master_key().id
                installation.save(update_fields=["master_key_id"])
                rotate_key()
    master_key()
    for key in SigningKey.objects.all():
        _signing_key(_folder(), key.key_id)


def rotate_key() -> str:
    public = KeyFolder(_folder()).new_signing_key().public_key()
    return SigningKey.objects.create(key_id=signatures.key_id(public), public_pem=signatures.public_pem(public)).key_id


def public_keys_pem() -> str:
    """Derive the public keys from the private ones, so that a row slipped into the database is never trusted."""
    keys = (_signing_key(_folder(), key.key_id) for key in SigningKey.objects.all())
    return "".join(signatures.public_pem(key.public_key()) for key in keys)


def master_key() -> MasterKey:
    [(key_id,)] = _master_key_id() or [("",)]
    if not key_id:
        raise MissingKey(_NO_KEYS)
    return _master_key(_folder(), key_id)


def encrypt_secret(text: str) -> str:
    return master_key().encrypt(text)


def decrypt_secret(token: str) -> str:
    return master_key().decrypt(token)


def sign(document: Json) -> Signed:
    newest = SigningKey.objects.last()
    if newest is None:
        raise MissingKey(_NO_KEYS)
    return signatures.sign(document, _signing_key(_folder(), newest.key_id))


def is_genuine(signed: Signed) -> bool:
    if not _known_key(signed.key_id):
        return False
    return signatures.is_genuine(signed, _signing_key(_folder(), signed.key_id).public_key())
