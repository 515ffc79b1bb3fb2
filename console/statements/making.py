"""Make statements in a worker, when a person asks and once a day, and tell admins of new differences."""

import logging
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from django.db import transaction
from django.db.models import F, Q
from django.dispatch import receiver
from django.utils import timezone

from console.config.addresses import address_of
from console.models.accounts import User
from console.models.statements import StoredStatement
from console.notifications.notices import Notice, notify
from engine import api
from engine.core.data import data_digest, printable
from engine.core.errors import Invalid, PlanpinError
from engine.models import Connection, Run
from engine.signals import run_erased

log = logging.getLogger(__name__)

DEFAULT_DAYS = 30  # as long as a refund can take to bounce
KEPT_ENTRIES = 200  # of each list; the command prints all
LEASE = timedelta(hours=1)
MOST_TRIES = 3
KINDS = {"missing": "Missing at the provider", "changed": "Changed", "outside": "Done outside Planpin"}


def default_since() -> date:
    return timezone.now().date() - timedelta(days=DEFAULT_DAYS)


def start_of(day: date) -> datetime:
    if not date(1970, 1, 1) <= day <= timezone.now().date():
        raise Invalid("A statement starts on a day from 1970 to today (UTC).")
    return datetime.combine(day, time.min, UTC)


def ask_for(connection: Connection, since: date) -> bool:
    """Have a worker make a statement. False if one is being made already."""
    start_of(since)
    StoredStatement.objects.get_or_create(connection=connection)
    idle = StoredStatement.objects.filter(connection=connection, due_at=None)
    return bool(idle.update(wanted_since=since, due_at=timezone.now(), tries=0, is_daily=False))


def make_due() -> None:
    """Make the due statements, outside any transaction. Conditional updates give each to one worker."""
    now = timezone.now()
    asked_today = StoredStatement.objects.filter(Q(daily_on=now.date()) | Q(due_at__isnull=False))
    for connection in Connection.objects.filter(daily_statement=True).exclude(pk__in=asked_today.values("pk")):
        StoredStatement.objects.get_or_create(connection=connection)
        idle = StoredStatement.objects.filter(connection=connection, due_at=None).exclude(daily_on=now.date())
        idle.update(wanted_since=default_since(), due_at=now, tries=0, is_daily=True, daily_on=now.date())
    for stored in StoredStatement.objects.filter(due_at__lte=now).select_related("connection"):
        lease_end = timezone.now() + LEASE
        if StoredStatement.objects.filter(pk=stored.pk, due_at=stored.due_at).update(
            due_at=lease_end, tries=F("tries") + 1
        ):
            _make(stored, lease_end)


def _make(stored: StoredStatement, lease_end: datetime) -> None:
    assert stored.wanted_since
    started = timezone.now()
    try:
        if stored.tries >= MOST_TRIES:
            raise PlanpinError(f"Its worker stopped {MOST_TRIES} times while making it.")
        statement = api.make_statement(stored.connection, start_of(stored.wanted_since))
    except Exception as error:
        cause = printable(str(error))
        if not isinstance(error, PlanpinError):  # a plug-in's own words may hold a secret
            log.exception("The statement of %s broke off", stored.connection)
            cause = f"It broke off ({type(error).__name__}). The worker's log says why."
        notice = Notice(f"The statement of {stored.connection} could not be made", paragraphs=[cause])
        _finish(stored, lease_end, notice, {*stored.mailed, "failure"}, error=cause)
        return
    lists = statement.differences
    result = statement.to_json() | {kind: entries[:KEPT_ENTRIES] for kind, entries in lists.items()}
    result["counts"] = {kind: len(entries) for kind, entries in lists.items()}
    news = {
        data_digest([each["id"], each["effect"], each["text"]])[:16] for entries in lists.values() for each in entries
    }
    facts = [(KINDS[kind], f"{len(entries):,}") for kind, entries in lists.items()]
    notice = Notice(f"The records of {stored.connection} differ from Planpin's", facts=facts)
    _finish(stored, lease_end, notice, news, since=stored.wanted_since, made_at=started, result=result, error="")


@transaction.atomic
def _finish(stored: StoredStatement, lease_end: datetime, notice: Notice, news: set[str], **fields: Any) -> None:
    """Store a statement's result. The daily one mails `notice`, unless admins have been told all of `news`."""
    fields |= {"mailed": sorted(news)} if stored.is_daily else {}
    mine = StoredStatement.objects.filter(pk=stored.pk, due_at=lease_end)
    if mine.update(due_at=None, wanted_since=None, **fields) and stored.is_daily and news - set(stored.mailed):
        page = address_of("statement", stored.connection.name)
        notify(User.objects.with_role("admin"), replace(notice, url=page, button="See the statement"))


@receiver(run_erased)
def erase_statements(run: Run, **_: object) -> None:
    """Erase the statements that name a run, since they hold its recipients and ids."""
    StoredStatement.objects.filter(result__contains=str(run.pk)).update(result=None, made_at=None, since=None)
