"""The console's own mail, through a real SMTP server that demands STARTTLS and a password."""

import ipaddress
import ssl
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import pytest
from aiosmtpd.smtp import AuthResult
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from console.config import backends
from console.models.outbox import Message
from console.notifications.notices import queue_mail
from console.notifications.outbox import deliver_due
from console.operations import doctor
from engine import api
from tests.support.people import MailServer, text_of

PASSWORD = "p@ss/w:rd #1+%"


@pytest.fixture
def certificate(tmp_path):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=mail"),
        datetime.now(UTC),
    )
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    signed, pem = builder.add_extension(loopback, critical=False).sign(key, hashes.SHA256()), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "mail.pem").write_bytes(signed.public_bytes(pem) + private)
    return tmp_path / "mail.pem"


@pytest.fixture
def server(transactional_db, certificate):
    def authenticate(smtp, session, envelope, mechanism, given):
        server.passwords.append(given.password.decode())
        return AuthResult(success=(given.login, given.password) == (b"planpin", PASSWORD.encode()), handled=False)

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate)
    server = MailServer()
    server.passwords = []
    server.start(tls_context=tls, require_starttls=True, auth_required=True, authenticator=authenticate)
    api.prepare_keys()
    yield server
    server.stop()


def send(settings, server, password):
    url = f"smtp+tls://planpin:{quote(password, safe='')}@127.0.0.1:{server.port}"
    backend = {"EMAIL_BACKEND": "django.core.mail.backends.smtp.EmailBackend", "EMAIL_CONFIGURED": True}
    for name, value in (backends.mail(url) | backend).items():
        setattr(settings, name, value)
    queue_mail("approver@example.com", "Hello", "A private text.")
    deliver_due()
    return Message.objects.get()


def test_mail_arrives_over_tls_with_the_password(settings, server, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert send(settings, server, PASSWORD).state == "sent" and doctor.check_mail().level == "ok"
    assert [text_of(letter).strip() for letter in server.to("approver")] == ["A private text."]


def test_with_a_wrong_password_mail_waits_and_the_doctor_says_why(settings, server, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    message = send(settings, server, "mistyped")
    assert (message.state, server.letters) == ("waiting", []) and "mistyped" not in message.error
    assert "refuses the sign-in" in doctor.check_mail().text


def test_a_server_whose_certificate_is_not_trusted_never_hears_the_password(settings, server):
    message = send(settings, server, PASSWORD)
    assert (message.state, server.passwords) == ("waiting", []) and "certificate" in message.error
