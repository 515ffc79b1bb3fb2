"""What the demo starts with: its accounts, and each example with whatever that example needs."""

import csv
import json
import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from django.utils import timezone

from console.accounts.people import add_user
from console.approvals import standing
from console.approvals.decide import decide
from console.demo import support_agent
from console.demo.world import World
from console.models.accounts import User
from console.models.approvals import ApprovalRequest
from console.models.outbox import Message
from console.models.schedules import Schedule
from console.models.workflows import SavedWorkflow
from console.operations.connections import add_connection
from console.runs import commands
from console.schedules.times import times_after
from console.workflows.saved import save_workflow
from engine import api
from engine.core.sizes import Size
from engine.models import Module

FOLDER = Path(__file__).parent / "examples"
DOMAIN = "example.com"
ACCOUNTS = {"approver": "approver", "second-approver": "approver", "author": "author", "admin": "admin"}
STORY_ROWS = 10_000
INVOICES = 120


@dataclass(frozen=True)
class Example:
    """A demo workflow. `prepare` adds what it needs to be saved. `use` is then called with its saved name."""

    file: str
    title: str
    summary: str
    prepare: Callable[[World], None] | None = None
    use: Callable[[str], None] | None = None
    sample: str = ""  # a file to upload

    @property
    def name(self) -> str:
        return Path(self.file).stem


def seed(world: World) -> None:
    for name, role in ACCOUNTS.items():
        add_user(name, f"{name}@{DOMAIN}", [role], by="admin")
    add_connection("stripe", "stripe", world.provider.url, by="admin", secret="sk_practice", rate=0, concurrency=16)
    for example in EXAMPLES:
        if example.prepare:
            example.prepare(world)
        save_workflow(example.name, (FOLDER / example.file).read_text(encoding="utf-8"), by="author")
        if example.use:
            example.use(example.name)
    # Mail about the setting-up would bury the one request that is still open.
    Message.objects.filter(kind=Message.Kind.NOTICE).delete()


def account(name: str) -> User:
    return User.objects.get(username=name)


def sign_ahead(name: str, ceilings: dict[str, Size], budget: Size) -> None:
    """Sign a standing approval under which the author's runs need nobody. `budget` is for a month."""
    asked = standing.request(
        account("author"),
        name,
        submitters=["author"],
        ceilings=ceilings,
        budget=budget,
        period="month",
        expires_at=timezone.now() + timedelta(days=90),
    )
    approver = account("approver")
    standing.decide(asked.pk, by=approver, decision="approve", digest=asked.digest, via="page", proof="sign_in")


def _serve_the_story(world: World) -> None:
    add_connection("crm", "http", world.provider.url, by="admin")
    world.provider.rows = [{"customer": f"cus_{n:05}", "card": "pm_card_visa"} for n in range(1, STORY_ROWS + 1)]


def _hold_the_story(name: str) -> None:
    request = ApprovalRequest.objects.get(hold__run=commands.start(account("author"), name, {}))
    decide(request.pk, by=account("approver"), decision="approve", digest=request.digest, via="page", proof="sign_in")
    api.work_until_idle()


def _make_payments_to_refund(world: World) -> None:
    add_connection("email", "email", world.mailbox.url, by="admin", rate=0, options={"from": f"billing@{DOMAIN}"})
    for row in csv.DictReader((FOLDER / "refunds.csv").read_text(encoding="utf-8").splitlines()):
        world.provider.add_payment(row["Payment"], 500_00)


def _make_invoices(world: World) -> None:
    path = world.folder / "billing.sqlite3"
    invoices = [(f"INV-{n:04}", f"cus_{n:05}", (9_00, 29_00, 99_00)[n % 3]) for n in range(1, INVOICES + 1)]
    with closing(sqlite3.connect(path)) as billing, billing:
        billing.execute("CREATE TABLE invoices (number TEXT PRIMARY KEY, customer, card, amount_cents, payment)")
        billing.executemany("INSERT INTO invoices VALUES (?, ?, 'pm_card_visa', ?, NULL)", invoices)
    add_connection("billing", "sql", f"sqlite:///{path.as_uri().removeprefix('file://')}", by="admin", concurrency=1)


def _schedule_billing(name: str) -> None:
    sign_ahead(
        name,
        {"invoice/charge": Size(200, {"USD": 8_000_00}), "invoice/record": Size(200)},
        Size(800, {"USD": 16_000_00}),
    )
    cron, zone = "0 6 1 * *", "UTC"
    Schedule.objects.create(
        name="On the first of the month",
        workflow=SavedWorkflow.objects.get(name=name),
        cron=cron,
        time_zone=zone,
        owner=account("author"),
        next_at=next(times_after(cron, zone, timezone.now())),
    )


def _install_the_module(world: World) -> None:
    manifest = json.loads((FOLDER / "helpdesk/module.json").read_bytes())
    handler = (FOLDER / "helpdesk/handlers/handler.py").read_text(encoding="utf-8")
    Module.objects.create(module_id=manifest["id"], manifest=manifest, handler=handler)
    secret = json.dumps({"base_url": world.provider.url})
    add_connection("helpdesk", "helpdesk", world.provider.url, by="admin", secret=secret)


def _approve_the_agent(name: str) -> None:
    sign_ahead(name, support_agent.CEILINGS, support_agent.BUDGET)


EXAMPLES = (
    Example(
        "charge-each-row.yaml",
        "One charge turns out to be 10,000",
        "It was approved as one $50 charge, and its list came back with 10,000 rows. Nothing has been charged. "
        "As the approver, grant all of it, or the first few as a canary, or reject it.",
        _serve_the_story,
        _hold_the_story,
    ),
    Example(
        "refund-and-tell.yaml",
        "Refund customers from a spreadsheet, and tell them",
        "Upload the sample and see how it was read. The approver can leave out its one large refund. Only those "
        "who were refunded get mail, and submitting the file again refunds nobody twice.",
        _make_payments_to_refund,
        sample="refunds.csv",
    ),
    Example(
        "dunning.yaml",
        "Collect overdue invoices, item by item",
        "Each invoice is charged. Its owner gets a receipt or, for the one card that is declined, the bank's reason. "
        "The run's page shows every invoice at every stage.",
    ),
    Example(
        "monthly-billing.yaml",
        "Monthly billing from a database, unattended",
        f"It charges {INVOICES} open invoices in a SQLite database and marks them as paid. It has a schedule and a "
        "standing approval, so a run within those bounds asks nobody.",
        _make_invoices,
        _schedule_billing,
    ),
    Example(
        "support-agent.yaml", support_agent.TITLE, support_agent.SUMMARY, support_agent.connect, _approve_the_agent
    ),
    Example(
        "tag-tickets.json",
        "A workflow that uses a module",
        "It is written in RailCall's format, and its action comes from a small module that the admin has installed.",
        _install_the_module,
    ),
)
