"""The parts of a connection's secret: its key or password, its proxy's password, and its client certificate.

They are stored as one text, so that they are encrypted, pinned and hidden together.
"""

import secrets
import ssl
import tempfile
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path

from engine.actions.protocol import BadArgument
from engine.actions.secrets import credential_of
from engine.core.data import dumps


@dataclass(frozen=True, repr=False)
class Credentials:
    secret: str = ""
    proxy_password: str = ""
    client_certificate: str = ""  # PEM: the certificate, any chain, and the private key

    def packed(self) -> str:
        """Pack the parts into one text: the secret itself if there is no other part, else a JSON object."""
        if not (self.proxy_password or self.client_certificate):
            return self.secret
        return dumps({name: part for name, part in asdict(self).items() if part})


PARTS = tuple(Credentials.__dataclass_fields__)


@lru_cache(maxsize=256)
def unpack(secret: str) -> Credentials:
    parts = credential_of(secret)
    is_packed = isinstance(parts, dict) and parts.keys() <= {*PARTS} and parts.keys() - {"secret"}
    if is_packed and all(isinstance(part, str) for part in parts.values()):
        return Credentials(**parts)
    return Credentials(secret)


def load_client_certificate(context: ssl.SSLContext, pem: str) -> None:
    """Load a PEM certificate and key. `ssl` reads keys only from files, so the file gets a one-time password."""
    from cryptography import x509
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization

    password, as_pem = secrets.token_hex(32).encode(), serialization.Encoding.PEM
    try:
        chain = b"".join(one.public_bytes(as_pem) for one in x509.load_pem_x509_certificates(pem.encode()))
        key = serialization.load_pem_private_key(pem.encode(), None)
    except TypeError:
        raise BadArgument("client_certificate", "its key has a passphrase; remove that with `openssl pkey`") from None
    except (ValueError, UnsupportedAlgorithm):
        raise BadArgument("client_certificate", "it must hold a certificate and its private key, both as PEM") from None
    encryption = serialization.BestAvailableEncryption(password)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "client.pem")
        path.write_bytes(chain + key.private_bytes(as_pem, serialization.PrivateFormat.PKCS8, encryption))
        try:
            context.load_cert_chain(path, password=password)
        except ssl.SSLError:
            raise BadArgument("client_certificate", "its key is not the first certificate's, or is too weak") from None
