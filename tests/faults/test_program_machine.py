"""A seeded state machine calls, restarts, kills and decides for a program in any order, judged by the provider."""

from contextlib import suppress
from datetime import timedelta

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from engine import api
from engine.core.errors import Conflict
from engine.gateway import gateway
from engine.models import Run
from engine.store import crash_points
from tests.support.machines import explore
from tests.support.programs import HOOKS, Started, charges, fresh, program

FAULTS = st.sampled_from([None, None, None, "drop", "500", "decline"])
POINTS = st.sampled_from([None, None, None, "after admit", "after send", "before record"])


class Killed(BaseException):
    pass


class Script(RuleBasedStateMachine):
    """The program means each of its six writes once. It asks again for one that it had only after a restart."""

    def __init__(self, engine, clock, seen):
        super().__init__()
        self.engine, self.provider, self.clock, self.seen = engine, engine.provider, clock, seen
        self.provider.reset()
        self.script, self.answered = Started(engine.run(program(charges(2, 10_000), HOOKS | {"count": 2}))), set()

    @initialize(fault=st.sampled_from([None, "drop"]))
    def begin(self, fault):
        self.call("hook", 0, fault, None)

    @rule(kind=st.sampled_from(["charge", "hook"]), number=st.integers(0, 2), fault=FAULTS, point=POINTS)
    def call(self, kind, number, fault, point):
        if (kind, number) in self.answered:
            return
        dead, name = [], f"cus_{number}"

        def die(reached):
            if reached == point or dead:
                dead.append(reached)
                raise Killed

        self.provider.fault, crash_points.on_reach = lambda *_: fault, die
        try:
            answer = self.script.charge(name) if kind == "charge" else self.script.post("/crm/hook", {"to": name})
            self.seen[answer.outcome] += 1
            if answer.status == 200 and "error" not in answer.json:
                self.answered.add((kind, number))
        except Killed:
            self.seen["killed"] += 1
        finally:
            self.provider.fault, crash_points.on_reach = lambda *_: None, None

    @rule()
    def restart(self):
        with suppress(Conflict):
            self.script, before, self.answered = Started(self.script.run), sorted(self.answered), set()
            for kind, number in before:
                self.call(kind, number, None, None)

    @rule()
    def work_and_decide(self):
        for _ in range(2):
            self.clock.shift(timedelta(seconds=61))
            run = self.engine.work(self.script.run)
        if hold := run.open_hold:
            doubts = [effect for effect in run.effects if effect.key in hold.doubts]
            self.engine.approve(
                run, outcomes={each.key: "happened" if self.has(each.args) else "resend" for each in doubts}
            )
            self.seen[hold.kind] += 1

    def has(self, args):
        return args["body"] in self.provider.hooks if "body" in args else args["customer"] in self.engine.charged()

    @rule(command=st.sampled_from([api.pause, api.resume, api.resume]))
    def give_a_command(self, command):
        with suppress(Conflict):
            command(self.script.run.id, by="author")

    @invariant()
    def nothing_is_sent_twice_or_beyond_the_pin(self):
        charged, told = self.engine.charged(), [body["to"] for body in self.provider.hooks]
        allowed = self.script.run.pins.last().document["allowances"]
        assert len(set(charged)) == len(charged) <= allowed["script/1"]["count"]
        assert len(set(told)) == len(told) <= allowed["script/2"]["count"]

    def teardown(self):
        self.engine.verify(fresh(self.script.run))
        Run.objects.update(due_at=None)


def test_a_program_keeps_the_promise_in_any_order_of_events(engine, monkeypatch):
    monkeypatch.setattr(gateway, "PATIENCE_S", 0)  # no worker runs beside a call
    moves = ("sent", "replayed", "refused", "unknown", "killed", "unknown_outcome")
    explore(lambda clock, seen: Script(engine, clock, seen), moves, examples=8, steps=25)
