"""The first run: a link that makes the first admin, once."""

import secrets
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from console.accounts.people import add_user
from console.audit import trail
from console.config.addresses import address_of
from console.models.accounts import SetupLink, User, digest_of
from engine.core.errors import Conflict
from engine.models import Installation

_LIFETIME = timedelta(days=1)


def needs_setup() -> bool:
    return not User.objects.with_role("admin").exists()


def setup_link() -> str | None:
    """Make a link that creates the first admin, or return None once there is one."""
    if not needs_setup():
        return None
    token = secrets.token_urlsafe(32)
    SetupLink.objects.create(token_hash=digest_of(token), expires_at=timezone.now() + _LIFETIME)
    return address_of("setup", token)


def is_live(token: str) -> bool:
    links = SetupLink.objects.filter(token_hash=digest_of(token), expires_at__gt=timezone.now())
    return needs_setup() and links.exists()


def lock_installation() -> Installation:
    """Lock the installation's row until the transaction ends, so that admins' changes happen one at a time."""
    return Installation.objects.select_for_update().get(pk=Installation.get().pk)


@transaction.atomic
def set_up(token: str, *, name: str, email: str, password: str, solo: bool) -> User:
    installation = lock_installation()
    if not is_live(token):
        raise Conflict("This set-up link has been used or has expired.")
    admin = add_user(name, email, ["admin", "author", "approver"], password, by=name)
    installation.solo = solo
    trail.save(installation, by=name)
    return admin
