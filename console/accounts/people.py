"""Add users, end their access, and help them back into their accounts."""

from collections.abc import Iterable

from allauth.account.forms import default_token_generator
from allauth.account.models import EmailAddress
from allauth.account.utils import user_pk_to_url_str
from allauth.mfa.models import Authenticator
from allauth.socialaccount.models import SocialAccount
from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import F
from django.template.loader import render_to_string

from console.accounts.slack import unlink as unlink_slack
from console.accounts.tokens import revoke_tokens
from console.audit import trail
from console.config.addresses import address_of
from console.models.accounts import SetupLink, User
from console.models.approvals import Link
from console.models.outbox import Message
from console.models.validation import check_model
from console.notifications.notices import queue_mail
from engine.core.errors import Conflict


def add_user(
    name: str, email: str, roles: Iterable[str], password: str | None = None, *, by: str = trail.COMMAND_LINE
) -> User:
    """Add a user. With no password, they choose one through `password_link` or use single sign-on."""
    user = User(username=name, email=email.strip().lower())
    user.set_roles(roles)
    user.set_password(password)
    if User.objects.filter(username__iexact=name).exists():
        raise Conflict(f'There is already a user named "{name}".')
    check_model(user)
    try:
        with transaction.atomic():
            trail.save(user, by=by)
            if user.is_admin:
                SetupLink.objects.all().delete()
    except IntegrityError:
        raise Conflict(f'The name "{name}" or its e-mail address has just been taken.') from None
    return user


def password_link(user: User) -> str:
    """Make a link for choosing a password. It ends when used, when the person signs in, or after three days."""
    key = default_token_generator.make_token(user)
    return address_of("account_reset_password_from_key", user_pk_to_url_str(user), key)


def mail_password_link(user: User, *, invited_by: str = "") -> None:
    """Mail a password link. With no mail server, do nothing: the link would be stale by the time it left."""
    if settings.EMAIL_CONFIGURED:
        context = {"user": user, "link": password_link(user), "invited_by": invited_by, "sso": settings.SSO_NAME}
        subject = "You are invited to Planpin" if invited_by else "Choose a new Planpin password"
        queue_mail(user.email, subject, render_to_string("account/password_link.txt", context))


def end_sessions(user: User) -> None:
    """Sign the person out everywhere, even where they are half-way through signing in."""
    User.objects.filter(pk=user.pk).update(session_epoch=F("session_epoch") + 1)
    user.refresh_from_db(fields=["session_epoch"])


@transaction.atomic
def end_access(user: User, *, by: str) -> None:
    """End the person's sessions, tokens, mailed links and Slack link, so that making them active again revives none."""
    end_sessions(user)
    User.objects.filter(pk=user.pk).update(link_epoch=F("link_epoch") + 1)
    revoke_tokens(user.tokens.all(), by=by)
    Link.objects.filter(user=user).delete()
    unlink_slack(user, by=by)
    Message.objects.filter(kind=Message.Kind.PRIVATE, address=user.email, state=Message.State.WAITING).delete()


# Whoever may call the three below can take over an account. They are for the command line, never the admin panel.


@transaction.atomic
def change_email(user: User, address: str, *, by: str = trail.COMMAND_LINE) -> None:
    user.email = address.strip().lower()
    check_model(user)
    trail.save(user, by=by)
    # allauth's copies would let the old address go on signing in.
    EmailAddress.objects.filter(user=user).delete()
    SocialAccount.objects.filter(user=user).delete()


@transaction.atomic
def remove_second_factors(user: User, *, by: str = trail.COMMAND_LINE) -> None:
    Authenticator.objects.filter(user=user).delete()
    end_sessions(user)
    trail.record(by, "second_factor.reset", user.username)


@transaction.atomic
def unlink_sign_on(user: User, *, by: str = trail.COMMAND_LINE) -> None:
    SocialAccount.objects.filter(user=user).delete()
    end_sessions(user)
    trail.record(by, "sign_on.reset", user.username)
