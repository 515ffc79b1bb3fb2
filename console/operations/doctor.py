"""The checks of `planpin doctor`. They migrate nothing and send nothing."""

import os
import shutil
import smtplib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

import urllib3
from django.conf import settings
from django.core import mail
from django.db import Error, connection

from console.accounts.setup import needs_setup
from console.config.environment import LOOPBACK_HOSTS
from console.config.startup import migrations_pending, sqlite_file_is_missing
from console.models.accounts import User
from console.operations import state
from engine import api
from engine.core.errors import Invalid, PlanpinError
from engine.models import Connection, PolicyRule, Runner, SigningKey

LOW_DISK_BYTES = 1024**3


class Finding(NamedTuple):
    level: Literal["ok", "note", "fault"]
    text: str
    mend: str = ""


def examine() -> Iterator[tuple[str, Finding]]:
    database = check_database()
    yield "Database", database
    checks = {"Disk": check_disk, "Broker": check_broker, "Mail": check_mail, "Address": check_address}
    if database.level == "ok":
        checks |= {"Keys": check_keys, "Secrets": check_secrets, "Workers": check_workers, "People": check_people}
        checks |= {"Runners": check_runners, "Rules": check_rules}
    for subject, check in checks.items():
        yield subject, check()


def check_database() -> Finding:
    name, sqlite = connection.settings_dict["NAME"], connection.vendor == "sqlite"
    if sqlite_file_is_missing():
        return Finding("fault", f"There is no database at {name}.", "Run `planpin serve`, or correct PLANPIN_HOME.")
    try:
        pending = migrations_pending()
    except Error as error:
        mend = (
            "Check the file's owner, or restore a backup." if sqlite else "Start PostgreSQL, or correct DATABASE_URL."
        )
        return Finding("fault", str(error).strip().partition("\n")[0], mend)
    if pending:
        return Finding("fault", "Its tables are not up to date.", "Run `planpin serve`, which migrates them.")
    if not sqlite:
        with connection.cursor() as cursor:
            cursor.execute("SELECT current_setting('fsync'), current_setting('synchronous_commit')")
            if "off" in cursor.fetchone():
                text = "It may forget a commit in a crash, and a call could then be sent twice."
                return Finding("fault", text, "Turn on fsync and synchronous_commit in PostgreSQL.")
    return Finding("ok", f"{connection.display_name}, {name}, is up to date.")


def check_disk() -> Finding:
    free = shutil.disk_usage(settings.PLANPIN_HOME).free
    text = f"{free / 1024**3:,.1f} GiB are free in {settings.PLANPIN_HOME}."
    return Finding("ok", text) if free >= LOW_DISK_BYTES else Finding("note", text, "Make room before a large run.")


def check_broker() -> Finding:
    if not settings.CELERY_BROKER_URL:
        return Finding("ok", "None is set. Workers find runs in the database.")
    from console.config.celery import app

    try:
        with app.connection_for_write() as broker:
            broker.ensure_connection(max_retries=0)
    except Exception as error:  # each transport has errors of its own
        return Finding("fault", f"It does not answer: {error}", "Start it, or correct CELERY_BROKER_URL.")
    return Finding("ok", "It answers.")


def check_mail() -> Finding:
    if not settings.EMAIL_CONFIGURED:
        return Finding("note", "Mail waits in the outbox.", "Set EMAIL_URL, as in smtp+tls://user:password@host:587.")
    server = f"{settings.EMAIL_HOST}, port {settings.EMAIL_PORT}"
    try:
        with mail.get_connection():
            pass
    except smtplib.SMTPAuthenticationError:
        return Finding("fault", f"{server}, refuses the sign-in.", "Correct the user and password in EMAIL_URL.")
    except OSError as error:
        return Finding("fault", f"{server}: {error}", "Correct the scheme, host or port in EMAIL_URL.")
    return Finding("ok", f"{server}, answers. Mail comes from {settings.DEFAULT_FROM_EMAIL}.")


def check_address() -> Finding:
    url = settings.PLANPIN_URL
    mend = "Start `planpin serve`, and set PLANPIN_URL to the address at which people reach it."
    try:
        response = urllib3.request("GET", f"{url}/healthz", timeout=10, retries=False)
    except urllib3.exceptions.SSLError as error:
        return Finding("fault", f"No secure connection to {url}: {error}", "Mend the proxy's certificate.")
    except urllib3.exceptions.HTTPError:
        return Finding("fault", f"Nothing answers at {url}.", mend)
    if (response.status, response.data) != (200, b"ok\n"):
        return Finding("fault", f"{url}/healthz answers with status {response.status}, and not with ok.", mend)
    if urlsplit(url).hostname in LOOPBACK_HOSTS:
        return Finding("note", f"Links to {url} open on this machine only.", "For a team, set an https PLANPIN_URL.")
    if not url.startswith("https://"):
        text = f"Passwords and approval links travel to {url} unencrypted."
        return Finding("fault", text, "Put a proxy with TLS in front, and set an https PLANPIN_URL.")
    return Finding("ok", f"{url} answers.")


def check_keys() -> Finding:
    folder: Path = settings.PLANPIN_HOME / "keys"
    if not SigningKey.objects.exists():
        return Finding("fault", "No key has been made yet.", "Run `planpin serve`, which makes them.")
    try:
        api.prepare_keys()
    except PlanpinError as error:
        return Finding("fault", str(error), f"Copy {folder} from a backup, or from another of Planpin's machines.")
    if os.name == "posix" and any(path.stat().st_mode & 0o077 for path in folder.iterdir() if path.is_file()):
        return Finding("fault", f"Other users may read files in {folder}.", f"Run `chmod -R go= {folder}`.")
    return Finding("ok", f"{folder} holds the keys that the database names.")


def check_secrets() -> Finding:
    named = Connection.objects.exclude(secret_env="")
    if lacking := [each.name for each in named if not os.environ.get(each.secret_env)]:
        text = f"The secret's variable is not set here for: {', '.join(lacking)}."
        return Finding("fault", text, "Set it for the server and for every worker.")
    return Finding("ok", "Every variable that a connection names is set.")


def check_workers() -> Finding:
    alive = state.live_workers().count()
    if not alive:
        return Finding("fault", "None is alive.", "Run `planpin worker`, or `planpin serve` without --no-worker.")
    if state.writes_stopped():
        return Finding("note", "All writes are stopped.", "An admin can let them go on, on the status page.")
    return Finding("ok", f"{alive} alive.")


def check_people() -> Finding:
    if needs_setup():
        return Finding("note", "There is no admin.", "Open the set-up link that `planpin serve` prints.")
    if not User.objects.with_role("approver").exists():
        return Finding("note", "Nobody may approve a run.", "Give someone the approver role in the admin panel.")
    return Finding("ok", "There is an admin, and someone may approve.")


def check_runners() -> Finding:
    runners = list(Runner.objects.order_by("name"))
    try:
        text = api.describe_confinement()
    except api.CannotConfine as cause:
        text = str(cause)
        if stuck := [runner.name for runner in runners if not runner.trusted]:
            mend = "Have each one's command change user or start a container, then run `planpin runner trust NAME`."
            return Finding("fault", f"{text} These will not start: {', '.join(stuck)}.", mend)
    for runner in runners:
        if withheld := runner.withheld():
            mend = "Give it a variable of its own, in the admin panel."
            return Finding("note", f"{text} {runner} names {withheld[0]}, which it is not given.", mend)
    if trusted := [runner.name for runner in runners if runner.trusted]:
        mend = "Check that each one's command changes user or starts a container."
        return Finding("note", f"{text} These are trusted, and start unconfined: {', '.join(trusted)}.", mend)
    return Finding("ok", text)


def check_rules() -> Finding:
    faults = []
    for rule in PolicyRule.objects.filter(enabled=True):
        try:
            rule.check_binds()
        except Invalid as error:
            faults.append(f'The rule "{rule.name}": {" ".join(problem.cause for problem in error.problems)}')
    if faults:
        return Finding("fault", " ".join(faults), "Correct or switch off each one. Until then it applies as written.")
    return Finding("ok", "Every rule can bind.")
