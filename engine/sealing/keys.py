"""The secrets that live outside the database, as files that only their owner can read."""

import base64
import hashlib
import hmac
import os
import secrets
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from engine.core.errors import BrokenSeal, MissingKey
from engine.sealing.signatures import key_id


class MasterKey:
    """Encrypts connections' secrets, fingerprints them, and seals frozen effects. Each use has a key of its own."""

    def __init__(self, secret: bytes) -> None:
        def derive(purpose: str) -> bytes:
            return hmac.digest(secret, f"planpin {purpose}".encode(), "sha256")

        self.id = derive("id").hex()[:16]
        self._cipher = Fernet(base64.urlsafe_b64encode(derive("encryption")))
        self._fingerprint_key = derive("fingerprint")
        self._sealer = hashlib.blake2b(key=derive("seal"), digest_size=16)

    def encrypt(self, text: str) -> str:
        return self._cipher.encrypt(text.encode()).decode()

    def decrypt(self, token: str) -> str:
        try:
            return self._cipher.decrypt(token).decode()
        except InvalidToken:
            raise BrokenSeal("A stored secret cannot be decrypted. Enter it again.") from None

    def fingerprint(self, text: str) -> str:
        return hashlib.blake2b(
            text.encode(errors="surrogatepass"), key=self._fingerprint_key, digest_size=16
        ).hexdigest()

    def seal(self, text: str) -> str:
        (sealer := self._sealer.copy()).update(text.encode())
        return sealer.hexdigest()


class KeyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def new_master_key(self) -> MasterKey:
        secret = secrets.token_bytes(32)
        key = MasterKey(secret)
        self._write(f"master-{key.id}.key", secret.hex().encode())
        return key

    def master_key(self, wanted: str) -> MasterKey:
        name = f"master-{wanted}.key"
        try:
            key = MasterKey(bytes.fromhex(self._read(name).decode()))
        except ValueError:
            key = None
        if key is None or key.id != wanted:
            raise self._missing(name, "it is damaged")
        return key

    def new_signing_key(self) -> Ed25519PrivateKey:
        key = Ed25519PrivateKey.generate()
        pem = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        self._write(f"signing-{key_id(key.public_key())}.pem", pem)
        return key

    def signing_key(self, wanted: str) -> Ed25519PrivateKey:
        name = f"signing-{wanted}.pem"
        try:
            key = serialization.load_pem_private_key(self._read(name), None)
        except ValueError:
            key = None
        if not isinstance(key, Ed25519PrivateKey) or key_id(key.public_key()) != wanted:
            raise self._missing(name, "it is damaged")
        return key

    def _read(self, name: str) -> bytes:
        try:
            return (self.path / name).read_bytes()
        except OSError as error:
            raise self._missing(name, (error.strerror or "it cannot be read").lower()) from None

    def _missing(self, name: str, cause: str) -> MissingKey:
        return MissingKey(
            f"The database names the key {self.path / name}, but {cause}. Copy the keys folder from the machine or "
            "the backup that has it, or set PLANPIN_HOME to the right data folder. No new key was made."
        )

    def _write(self, name: str, content: bytes) -> None:
        """Write a key file and sync it, so that the key is on disk before the database names it."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(os.open(self.path / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if os.name == "posix":
            folder = os.open(self.path, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
