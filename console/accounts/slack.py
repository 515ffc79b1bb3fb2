"""Link a Slack account to a Planpin user: a code shown to the signed-in user is entered by the Slack member."""

import re
import secrets
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from console.audit import trail
from console.config.addresses import address_of
from console.models.accounts import User, digest_of
from console.models.slack import SlackAccount, SlackCode
from console.notifications.notices import Notice, notify
from engine.core.data import printable
from engine.core.errors import Invalid

CODE_MINUTES = 10


def make_code(user: User) -> str:
    """Make a code for linking a Slack account. It replaces the person's earlier code."""
    code = secrets.token_hex(10)
    expires_at = timezone.now() + timedelta(minutes=CODE_MINUTES)
    SlackCode.objects.update_or_create(user=user, defaults={"code_hash": digest_of(code), "expires_at": expires_at})
    return "-".join(code[start : start + 4] for start in range(0, len(code), 4))


@transaction.atomic
def link(code: str, workspace: str, member: str, name: str) -> User:
    """Link a Slack member to the user whose code this is, and use it up. Earlier links of either account end."""
    codes = SlackCode.objects.filter(code_hash=digest_of(re.sub(r"[\s`-]", "", code).lower()))
    found = codes.filter(expires_at__gt=timezone.now(), user__is_active=True).select_related("user").first()
    if found is None or not codes.delete()[0]:
        raise Invalid(f"That code is wrong, used or more than {CODE_MINUTES} minutes old. Get another, and try again.")
    user, name = found.user, printable(name or member, 80)
    earlier = SlackAccount.objects.filter(workspace=workspace, member=member).select_related("user")
    for person in {user, *(account.user for account in earlier)}:
        unlink(person, by=user.username)
    SlackAccount.objects.create(user=user, workspace=workspace, member=member, name=name)
    trail.record(user.username, "slack.linked", user.username, workspace=workspace, member=member)
    heading = "A Slack account can now decide in your name"
    warning = f'The Slack account "{name}" entered your code. If it is not yours, unlink it now and tell an admin.'
    notify([user], Notice(heading, heading, [warning], url=address_of("slack_account"), button="See the link"))
    return user


@transaction.atomic
def unlink(user: User, *, by: str) -> None:
    SlackCode.objects.filter(user=user).delete()
    if SlackAccount.objects.filter(user=user).delete()[0]:
        trail.record(by, "slack.unlinked", user.username)
