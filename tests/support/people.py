"""People, and a real mail server for them. Import the fixtures that a test file needs."""

import email
import email.policy
import re
import socket
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller
from django.conf import settings as django_settings
from django.contrib.auth.models import Group

from console.accounts.people import add_user
from console.models.teams import Team
from console.teams.ownership import set_owner

TEAM = {
    "author": ["author", "approver"],
    "approver": ["approver"],
    "second": ["approver"],
    "viewer": ["viewer"],
    "admin": ["admin"],
}


def person(name, *roles, groups=(), password=None):
    user = add_user(name, f"{name}@example.com", roles, password=password)
    user.groups.set(Group.objects.get_or_create(name=group)[0] for group in groups)
    return user


def team():
    """The author is an approver too, so only being the submitter keeps them from deciding."""
    return SimpleNamespace(**{name: person(name, *roles) for name, roles in TEAM.items()})


def owning(connection, name, *members):
    """A new team that owns the connection."""
    owner = Team.objects.create(name=name)
    owner.members.set(members)
    set_owner(connection, owner)
    return owner


def text_of(letter, kind="plain"):
    return letter.get_body((kind,)).get_content()


def links_in(letter, kind="plain"):
    return re.findall(re.escape(django_settings.PLANPIN_URL) + r"/[^\s<>\"]+", text_of(letter, kind))


def token_in(letter):
    return links_in(letter)[0].rstrip("/").rpartition("/")[2]


class MailServer:
    """`refusals` maps an address to the SMTP answer that it gets, and `filter` gives the answer to a letter."""

    def __init__(self):
        self.letters, self.refusals, self._controller = [], {}, None
        self.filter = lambda letter: "250 OK"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"smtp://127.0.0.1:{self.port}"

    def start(self, **options):
        self._controller = Controller(self, hostname="127.0.0.1", port=self.port, ready_timeout=30, **options)
        self._controller.start()

    def stop(self):
        if self._controller:
            self._controller.stop()
            self._controller = None

    def to(self, name):
        return [letter for letter in self.letters if letter["To"] == f"{name}@example.com"]

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refusals:
            return self.refusals[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.letters.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return self.filter(self.letters[-1])


@pytest.fixture
def people(transactional_db):
    return team()


@pytest.fixture
def smtp(settings):
    server = MailServer()
    server.start()
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT, settings.EMAIL_CONFIGURED = "127.0.0.1", server.port, True
    yield server
    server.stop()
