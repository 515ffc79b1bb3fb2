"""An open request of every kind, for the tests of pages."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from console.approvals import standing
from console.runs import commands
from console.workflows.saved import save_workflow
from engine.admission.holds import describe
from engine.core.data import dumps
from engine.core.sizes import Size
from engine.ledger.holds import open_hold
from engine.ledger.runs import lock_run
from engine.models import Budget, Hold
from engine.planning.plan import Plan
from engine.store.pins import verified_pin
from tests.support.deciding import approve, open_request
from tests.support.flows import FETCH, charge, customers, flow, hook

OWN_AMOUNT = {"amount_cents": "{{ctx.item.cents}}"}


def invoices(*cents):
    return [{"customer": f"cus_{number}", "cents": amount} for number, amount in enumerate(cents)]


class Holds:
    def __init__(self, engine, people):
        self.engine, self.provider, self.people = engine, engine.provider, people

    def ask(self, *nodes, name="Monthly invoices", **inputs):
        return open_request(commands.start(self.people.author, flow(*nodes, name=name), inputs))

    def then(self, request, **terms):
        """Approves it, and returns the request at which the run next stops."""
        approve(request, self.people.approver, **terms)
        return open_request(self.engine.work_ahead(request.hold.run))

    def finish(self, request, **terms):
        approve(request, self.people.approver, **terms)
        return self.engine.work(request.hold.run)

    def plan(self, rows=None, **top):
        return self.ask(charge("{{ctx.rows}}", args=OWN_AMOUNT), rows=rows or invoices(1000, 2000, 3000), **top)

    def unknown_plan(self):
        return self.ask(FETCH, charge(args=OWN_AMOUNT), name="Late fees")

    def overrun(self, count=30):
        self.provider.rows = customers(count)
        return self.then(self.ask(FETCH, charge(bound=1), name="Charge each row"))

    def checkpoint(self):
        return self.then(self.overrun(), limit={"count": 2}, rest="ask")

    def budget(self):
        Budget.objects.create(
            name="Renewals", scope="workflow", target="Renewals", period="month", currency="USD", limit=100_00
        )
        return self.then(self.ask(charge("{{ctx.rows}}"), name="Renewals", rows=customers(5)))

    def drift(self):
        self.engine.connect("moving", "stripe")
        request = self.ask(charge("{{ctx.rows}}", connection="moving"), name="Deposits", rows=customers(2))
        approve(request, self.people.approver)
        self.engine.connect("moving", "stripe", path="/elsewhere")
        return open_request(self.engine.work(request.hold.run))

    def failures(self):
        return self._with_fault("decline", self.ask(charge("{{ctx.rows}}"), name="Old cards", rows=customers(90)))

    def unknown_outcome(self):
        return self._with_fault("drop", self.ask(hook(), name="Tell the warehouse", rows=customers(2)))

    def judge(self):
        return self._staged("judge", "Its judge turned it down 3 times.", reason="It names no amount.", attempts=3)

    def blocked_task(self):
        return self._staged(
            "blocked_task", "It is blocked.", cause="No ticket was given.", last_error="Exit status 3", attempts=1
        )

    def standing(self, name="monthly"):
        save_workflow(name, dumps(flow(FETCH, charge())), by="author")
        return standing.request(
            self.people.author,
            name,
            submitters=["author"],
            ceilings={"charge": Size(10, {"USD": 500_00})},
            budget=Size(40, {"USD": 2000_00}),
            period="month",
            expires_at=timezone.now() + timedelta(days=30),
        )

    def _with_fault(self, fault, request):
        self.provider.fault = lambda number, params: fault
        try:
            return self.then(request)
        finally:
            self.provider.fault = lambda number, params: None

    def _staged(self, kind, why, **details):
        """Opened by hand on a running run, so that a page's test needs no model and no runner."""
        request = self.ask(charge("{{ctx.rows}}"), name="Draft a reply", rows=customers(1))
        approve(request, self.people.approver)
        with transaction.atomic():
            run = lock_run(request.hold.run_id)
            step, plan = run.steps.get(), Plan.from_json(run.source.plan)
            open_hold(
                run,
                step,
                describe(
                    run, plan, verified_pin(run), step, why, Hold(kind=kind, document={"details": details}).details
                ),
            )
        return open_request(run)
