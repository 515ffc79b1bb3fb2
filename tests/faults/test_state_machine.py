"""A seeded state machine gives runs every command in any order, and checks the promise by the provider's records."""

from collections import Counter
from contextlib import suppress
from datetime import timedelta

import pytest
from django.db.models import Min, Q
from django.utils import timezone
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from engine import api
from engine.core.errors import Conflict, Invalid
from engine.core.sizes import PARTS, Size
from engine.ledger.budgets import Earmark
from engine.models import Budget, Effect, Hold, Installation, Run
from engine.sealing.verifier import read_public_keys, verify
from engine.worker.dispatch import dispatcher
from tests.support.engine import wait_for, worker_pool
from tests.support.flows import FETCH, charge, customers, flow, hook, stage
from tests.support.machines import explore

INVOICES = 4
CARD, BACKUP, RIVAL = "pm_card_visa", "pm_backup", "pm_rival"
FAULTS = st.sampled_from([None, None, "decline", "decline", "decline", "drop", "500", "pending", "429", "401"])
CHOICE = st.integers(0, INVOICES - 1)

UNPAID = {
    "items": 'output = [row for row, made in zip(input["rows"], input["made"]) if not made]',
    "outcomes": 'output = [made["item"] for made in input["made"] if made["state"] == "failed"]',
}
PAID = 'output = [made for made in input["first"] + input["second"] if made]'


def billing(shape, prefix):
    """Charge each invoice, try a backup card for those that failed, and record every payment."""
    once = {"once_key": prefix + "{{ctx.item.customer}}"} if shape != "items" else {}
    amount = {"amount_cents": "{{ctx.item.cents}}"}
    if shape == "each":
        backup = stage(charge(args=amount | {"payment_method": BACKUP}), id="backup", if_refused="charge")
        first, second = (
            stage(hook(), id=f"{paid} noted", parent=paid, body={"payment": f"{{{{nodes.{paid}.id}}}}"})
            for paid in ("charge", "backup")
        )
        stages = [stage(charge(args=amount)), first, backup, second]
        return flow(FETCH, {"id": "charge", "type": "each", "for_each": "{{nodes.fetch.rows}}", "nodes": stages} | once)
    tried = {"rows": "{{nodes.fetch.rows}}", "made": f"{{{{nodes.charge.{shape}}}}}"}
    made = {"first": "{{nodes.charge.items}}", "second": "{{nodes.backup.items}}"}
    return flow(
        FETCH,
        charge(args=amount, **once),
        {"id": "unpaid", "type": "transform", "input_from": tried, "code": UNPAID[shape]},
        charge("{{nodes.unpaid.output}}", args=amount | {"payment_method": BACKUP}, id="backup"),
        {"id": "paid", "type": "transform", "input_from": made, "code": PAID},
        hook("{{nodes.paid.output}}", for_each_max_size=INVOICES, body={"payment": "{{ctx.item.id}}"}),
    )


class Billing(RuleBasedStateMachine):
    """Every rule is always enabled and draws the same values, so that threads' timing cannot change an example."""

    def __init__(self, engine, dying, clock, seen, in_each=False):
        super().__init__()
        self.in_each = in_each
        self.engine, self.provider, self.dying, self.clock, self.seen = engine, engine.provider, dying, clock, seen
        self.provider.reset()
        self.provider.retry_after = "0"
        self.keys = read_public_keys(api.public_keys_pem().encode())
        self.runs, self.left_out, self.paid_elsewhere, self.checked = [], set(), set(), {}

    @initialize(
        shape=st.sampled_from(sorted(UNPAID)),
        faults=st.lists(st.lists(FAULTS, min_size=3, max_size=3), min_size=INVOICES, max_size=INVOICES),
        go_ahead=st.booleans(),
    )
    def submit(self, shape, faults, go_ahead):
        """Each invoice's first writes meet its faults in turn, whichever node makes them."""
        self.seen["examples"] += 1
        self.rows = [{"customer": f"cus_{n}", "cents": 100 * (n + 1)} for n in range(INVOICES)]
        self.provider.rows = self.rows
        waiting = {row["customer"]: list(own) for row, own in zip(self.rows, faults, strict=True)}

        def fault(number, params):
            payment = params.get("payment") or params.get("payment_intent")
            owners = (made["customer"] for made in self.provider.payments if made["id"] == payment)
            own = waiting[params.get("customer") or next(owners)]
            return own.pop(0) if own else None

        self.provider.fault = fault
        self.workflow = billing("each" if self.in_each else shape, f"example {self.seen['examples']} ")
        self.runs.append(self.engine.submit(self.workflow).id)
        self.engine.approve(self.run)
        if go_ahead:
            self.see_it_through()

    @property
    def run(self):
        return Run.objects.get(pk=self.runs[-1])

    def open_hold(self):
        return self.run.holds.filter(state="open").first()

    def made_by(self, run, node=None):
        """The payments and refunds of a run that the provider has not failed."""
        prefix = f"{run.id.hex}-" + (f"{run.steps.get(node=node).position}-" if node else "")
        made = [each for each in self.provider.payments + self.provider.refunds if each["status"] not in FAILED]
        return [each for each in made if each["metadata"]["planpin_effect"].startswith(prefix)]

    def truth_about(self, key):
        for made in self.provider.payments + self.provider.refunds:
            if made["metadata"]["planpin_effect"] == key and made["status"] not in FAILED:
                self.provider.settle(made["id"], "succeeded")
                return {"happened": made["id"]}
        effect = next(each for each in Effect.objects.filter(step__run=self.run) if each.key == key)
        return "happened" if effect.args.get("body") in self.provider.hooks else "unsent"

    def grant(self, hold, **terms):
        if hold.kind == "unknown_outcome":
            terms = {"outcomes": {key: self.truth_about(key) for key in hold.document["details"]["effects"]}}
        self.engine.grant(self.run, **terms)
        self.seen[hold.kind] += 1

    @rule()
    def work(self):
        self.engine.work()
        due_at = Run.objects.aggregate(first=Min("due_at"))["first"]
        if due_at:
            self.clock.shift(min(max(due_at - timezone.now(), timedelta()), timedelta(minutes=2)))
            self.engine.work()

    @rule()
    def see_it_through(self):
        for _ in range(12):
            if hold := self.open_hold():
                self.grant(hold)
            elif self.run.state != "running":
                break
            self.settle_late(succeeds=True)
            self.work()

    @rule(count=st.integers(1, INVOICES), index=CHOICE, rest=st.sampled_from(["skip", "ask"]))
    def grant_in_part(self, count, index, rest):
        hold = self.open_hold()
        if hold and hold.document["node"] == "charge" and hold.kind in ("overrun", "checkpoint"):
            # The workflow that reads null as "declined" would try the backup card of an item that is left out.
            exclude = [index] if "once_key" in self.workflow["nodes"][1] else []
            with suppress(Invalid):
                self.grant(hold, limit={"items": count}, exclude=exclude, rest=rest)
                self.left_out |= {(hold.run_id, f"cus_{number}") for number in exclude}
                self.seen["part"] += 1
            self.work()

    @rule(now=CHOICE)
    def refuse(self, now):
        if (hold := self.open_hold()) and not now:
            api.refuse(hold, by="approver")

    @rule(points=st.integers(0, 25))
    def crash(self, points):
        if hold := self.open_hold():
            self.grant(hold)
        ahead = iter(range(points))
        with self.dying(lambda point: next(ahead, None) is None) as death:
            self.engine.work()
        self.seen["crash"] += bool(death)
        self.clock.shift(timedelta(seconds=61))

    @rule(succeeds=st.booleans())
    def settle_late(self, succeeds):
        for made in self.provider.payments + self.provider.refunds:
            if made["status"] in ("processing", "pending"):
                failed = "failed" if made["object"] == "refund" else "canceled"
                self.provider.settle(made["id"], "succeeded" if succeeds else failed)

    def command(self, name, **terms):
        """The engine takes exactly the commands that it offers, though it lets one be repeated."""
        run = self.run
        offered = name in api.available_commands(run)
        try:
            answer = getattr(api, name)(run.id, by="author", **terms)
        except Conflict:
            assert not offered, name
            return None
        assert offered or self.run.event_count == run.event_count, name
        self.seen[name] += offered
        return answer

    @rule(name=st.sampled_from(["pause", "resume", "resume", "reconcile"]))
    def give_a_command(self, name):
        self.command(name)

    @rule()
    def cancel(self):
        self.command("cancel")

    @rule(paid=st.none() | CHOICE, only=st.none() | CHOICE, finish=st.booleans())
    def retry(self, paid, only, finish):
        """An invoice may have been paid by other means meanwhile, and the source then no longer lists it."""
        if paid is not None and self.run.ended and f"cus_{paid}" not in self.payers():
            self.paid_elsewhere.add(f"cus_{paid}")
        self.provider.rows = [
            row for row in self.rows if row["customer"] not in self.paid_elsewhere | set(self.payers())
        ]
        with suppress(Invalid):
            self.command("retry", **({} if only is None else {"only": {"charge": [only]}}))
        if finish:
            self.see_it_through()

    @rule(finish=st.booleans())
    def undo(self, finish):
        if self.run.undoes_id and self.run.ended:
            self.runs.append(self.run.undoes_id)
        if undo := self.command("undo"):
            self.runs.append(undo.id)
        if finish:
            self.see_it_through()

    @rule()
    def submit_again(self):
        """The invoices that the first card paid are listed again, and only their once_key protects them."""
        if "once_key" in self.workflow["nodes"][1] and self.run.ended and not self.run.due_at:
            paid = {made["customer"] for made in self.live_payments() if made["payment_method"] == BACKUP}
            self.provider.rows = [row for row in self.rows if row["customer"] not in self.paid_elsewhere | paid]
            self.runs.append(self.engine.submit(self.workflow).id)
            self.engine.approve(self.run)

    def live_payments(self):
        return [made for made in self.provider.payments if made["status"] not in FAILED]

    def payers(self):
        return Counter(made["customer"] for made in self.live_payments())

    @invariant()
    def nothing_is_sent_twice(self):
        refunded = Counter(made["payment_intent"] for made in self.provider.refunds if made["status"] not in FAILED)
        recorded = Counter(body["payment"] for body in self.provider.hooks)
        assert max([0, *self.payers().values(), *refunded.values(), *recorded.values()]) <= 1
        assert not self.paid_elsewhere & set(self.payers())

    @invariant()
    def every_run_keeps_to_its_pin_and_its_record(self):
        for run in Run.objects.filter(pk__in=self.runs):
            state = (run.event_count, len(self.made_by(run)))
            if self.checked.get(run.id) != state:
                self.checked[run.id] = state
                self.check(run)

    def check(self, run):
        pin = run.pins.last()
        assert pin or not self.made_by(run)
        for step in run.steps.all():
            made = self.made_by(run, step.node)
            cents = sum(each["amount"] for each in made)
            allowed = pin.document["allowances"].get(step.node) if pin else None
            assert not made or (len(made) <= allowed["count"] and cents <= allowed["spend"]["USD"])
            assert not any((run.id, each.get("customer")) in self.left_out for each in made)
            assert step.spent.get("USD", 0) <= cents <= step.used.spend.get("USD", 0)
            assert not (run.ended and step.state in ("freezing", "active"))
        assert verify((line.encode() for line in api.receipt_lines(run)), self.keys).spent == run.spent

    def teardown(self):
        """A run that says that it succeeded has recorded each of its payments."""
        recorded = {body["payment"] for body in self.provider.hooks}
        for run in Run.objects.filter(pk__in=self.runs, state="succeeded", undoes=None):
            assert {made["id"] for made in self.made_by(run)} <= recorded
        Run.objects.update(due_at=None)


FAILED = ("requires_payment_method", "canceled", "failed")


class BudgetedBilling(Billing):
    """The same under budgets of every kind, which rival runs draw on too. Only the first run's holds are approved."""

    def __init__(self, *given):
        super().__init__(*given)
        Budget.objects.all().delete()
        kinds = {
            "total": {"scope": "connection", "target": "stripe", "currency": "USD", "limit": 1500},
            "each": {"scope": "connection", "target": "stripe", "currency": "USD", "limit": 600, "per": "recipient"},
            "count": {"scope": "submitter", "target": "author", "limit": 12},
        }
        self.budgets = {name: Budget.objects.create(name=name, period="30d", **kind) for name, kind in kinds.items()}
        self.rivals = []
        Installation.objects.update(rates={"EUR": "2"})

    def live_payments(self):
        return [made for made in super().live_payments() if made["payment_method"] != RIVAL]

    @rule(currency=st.sampled_from(["usd", "eur"]), count=st.integers(1, INVOICES))
    def race(self, currency, count):
        rival = flow(charge("{{ctx.rows}}", args={"amount_cents": 100, "currency": currency, "payment_method": RIVAL}))
        rivals = [self.engine.grant(self.engine.submit(rival, rows=customers(count))).id for _ in range(2)]
        self.rivals += rivals
        if hold := self.open_hold():
            self.grant(hold)
        with worker_pool():
            wait_for(lambda: not Run.objects.filter(Q(leased=True) | Q(due_at__lte=timezone.now()), pk__in=rivals))
        self.seen["race"] += 1
        self.seen["rival held"] += Hold.objects.filter(run__in=rivals, kind="budget").exists()

    @rule(name=st.sampled_from(["total", "each", "count"]))
    def raise_a_budget(self, name):
        self.budgets[name].limit += self.budgets[name].limit // 2
        self.budgets[name].save()
        self.work()

    @invariant()
    def no_budget_is_passed_without_leave(self):
        payments = {made["id"]: made for made in self.provider.payments}
        live = [made for made in self.provider.payments + self.provider.refunds if made["status"] not in FAILED]
        cents = Counter()
        for made in live:
            payment = payments[made.get("payment_intent", made["id"])]
            cents[payment["customer"]] += made["amount"] * (2 if payment["currency"] == "eur" else 1)
        used = {"total": [cents.total()], "each": cents.values(), "count": [len(live) + len(self.provider.hooks)]}
        pins = [run.pins.last() for run in Run.objects.filter(pk__in=self.runs)]
        for name, budget in self.budgets.items():
            leave = sum(pin.document["budgets"].get(str(budget.id), 0) for pin in pins if pin)
            assert sum(max(each - budget.limit, 0) for each in used[name]) <= leave, name

    @invariant()
    def a_budget_counts_only_writes_and_the_earmarks_of_runs_that_have_not_ended(self):
        runs = Run.objects.filter(pk__in=self.runs + self.rivals)
        assert not any(run.earmarks for run in runs if run.ended)
        used = sum((step.used for run in runs for step in run.steps.all()), Size())
        cents = used.spend.get("USD", 0) + 2 * used.spend.get("EUR", 0)
        for name, taken in {"total": cents, "count": used.count}.items():
            marks = [Earmark(*mark) for run in runs if (mark := run.earmarks.get(str(self.budgets[name].id)))]
            set_aside = sum(mark.parts for mark in marks) // PARTS
            assert api.budget_used(self.budgets[name]) == taken + set_aside, name
            self.seen["earmark"] += bool(set_aside)

    def teardown(self):
        runs = Run.objects.filter(pk__in=self.runs + self.rivals, ended_at=None)
        for _ in range(8):  # a run in doubt asks before it ends, and a second cancel closes the question
            for run in runs.all():
                api.cancel(run.id, by="author")
            if runs.exists():
                self.work()
        assert not runs.exists()
        self.a_budget_counts_only_writes_and_the_earmarks_of_runs_that_have_not_ended()
        self.no_budget_is_passed_without_leave()
        super().teardown()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_no_budget_is_passed_through_races_retries_and_undo(engine, dying, monkeypatch):
    monkeypatch.setattr(dispatcher, "_NAP_S", 0.01)
    moves = ("retry", "undo", "race", "rival held", "budget", "earmark")
    explore(lambda clock, seen: BudgetedBilling(engine, dying, clock, seen), moves, examples=10)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("in_each", [False, True], ids=["fan-outs", "each"])
def test_the_promise_holds_through_any_order_of_commands(engine, dying, monkeypatch, in_each):
    monkeypatch.setattr(dispatcher, "_NAP_S", 0.01)
    moves = ("retry", "undo", "crash", "part", "cancel", "overrun")
    explore(lambda clock, seen: Billing(engine, dying, clock, seen, in_each), moves, examples=25)
