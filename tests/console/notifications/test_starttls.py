"""The console's own mail, through a real SMTP server that demands STARTTLS and a password."""

from urllib.parse import quote

import pytest
from aiosmtpd.smtp import AuthResult

from console.config import backends
from console.delivery.outbox import deliver_due
from console.models.outbox import Message
from console.notifications.notices import queue_mail
from console.operations import doctor
from engine import api
from tests.support.certificates import make_certificate
from tests.support.people import MailServer, text_of

PASSWORD = "p@ss/w:rd #1+%"


@pytest.fixture
def server(transactional_db, tmp_path):
    def authenticate(smtp, session, envelope, mechanism, given):
        server.passwords.append(given.password.decode())
        return AuthResult(success=(given.login, given.password) == (b"planpin", PASSWORD.encode()), handled=False)

    server = MailServer()
    tls, server.certificate = make_certificate(tmp_path)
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


def test_mail_arrives_over_tls_with_the_password(settings, server, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", server.certificate)
    assert send(settings, server, PASSWORD).state == "sent" and doctor.check_mail().level == "ok"
    assert [text_of(letter).strip() for letter in server.to("approver")] == ["A private text."]


def test_with_a_wrong_password_mail_waits_and_the_doctor_says_why(settings, server, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", server.certificate)
    message = send(settings, server, "mistyped")
    assert (message.state, server.letters) == ("waiting", []) and "mistyped" not in message.error
    assert "refuses the sign-in" in doctor.check_mail().text


def test_a_server_whose_certificate_is_not_trusted_never_hears_the_password(settings, server):
    message = send(settings, server, PASSWORD)
    assert (message.state, server.passwords) == ("waiting", []) and "certificate" in message.error
