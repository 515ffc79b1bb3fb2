"""The worker dies at every named instant in turn, and another takes over."""

import itertools

import pytest
from django.db import OperationalError

from engine import api
from engine.models import Attempt, Effect, Event, Run, Step
from engine.sealing.verifier import read_public_keys, verify
from engine.store import bulk, crash_points
from tests.support.engine import names
from tests.support.flows import FETCH, charge, customers, flow, hook

STORY = flow(FETCH, charge(bound=1), hook())
RUN_TABLES = [Run, Step, Effect, Attempt, Event]
COMMITS = ["submit", "lease", "node", "freeze", "dispatch", "hold", "skip", "end", "release"]


def see_through(engine, provider):
    """What patient people do: submit again with the same key, approve, and say truly what became of calls in doubt."""
    run = api.submit(STORY, {"rows": customers(2)}, submitter="author", idempotency_key=provider.key)
    while not (run := engine.work_ahead(run)).ended:
        hold, terms = engine.hold(run), {}
        if hold.kind == "overrun":
            terms = {"limit": {"count": 2}, "rest": "skip"}
        elif hold.kind == "unknown_outcome":
            doubted = Effect.objects.filter(step__run=run, state="unknown")
            terms = {"outcomes": {e.key: "happened" if e.args["body"] in provider.hooks else "resend" for e in doubted}}
        engine.grant(run, **terms)
    return run


@pytest.mark.slow
@pytest.mark.parametrize("share", range(4))
def test_dying_at_any_instant_sends_nothing_twice_and_loses_nothing(engine, provider, dying, share):
    engine.connect("crm", "http", concurrency=1)
    keys, died_at = read_public_keys(api.public_keys_pem().encode()), set()
    for fatal in itertools.count(share, 4):
        provider.reset()
        provider.rows, provider.key, reached = customers(3), f"try {fatal}", itertools.count()
        with dying(lambda point, reached=reached, fatal=fatal: next(reached) == fatal) as death:
            see_through(engine, provider)
        if not death:
            break
        died_at.add(death[0])
        run = see_through(engine, provider)
        assert engine.charged() == names(2), death[0]
        assert sorted(body["to"] for body in provider.hooks) == names(2), death[0]
        assert (run.state, run.spent, run.tally["succeeded"]) == ("partial", {"USD": 10_000}, 4), death[0]
        assert verify((line.encode() for line in api.receipt_lines(run)), keys).succeeded == 4
    assert len(died_at) >= 5
    assert not Run.with_drafts.filter(state="draft").exists()


def test_the_story_passes_every_commit_and_send(engine, provider, dying):
    provider.rows, provider.key, points = customers(3), "once", set()
    with dying(points.add):
        see_through(engine, provider)
    assert points >= {f"{when} {what}" for when in ("before", "after") for what in [*COMMITS, "send"]}


def test_dying_during_recovery_is_recovered_from(engine, provider, dying):
    run = engine.grant(engine.submit(flow(charge("{{ctx.rows}}")), rows=customers(5)))
    for point in ["after send", "before recover", "after recover", "after send"]:
        with dying(point.__eq__) as death:
            engine.work_ahead(run)
        assert death
    assert (engine.work_ahead(run).state, engine.charged()) == ("succeeded", names(5))


def test_an_item_that_kills_its_worker_stops_and_its_neighbours_go_on(engine, provider, dying, monkeypatch):
    action, poisoned = api.catalog().get("stripe.charge_create"), []
    send = type(action).send

    def poison(self, endpoint, call):
        if call.args["customer"] == "cus_2":
            poisoned.append(call.key)
            crash_points.crash_point("in", "the poisoned call")
        return send(self, endpoint, call)

    monkeypatch.setattr(type(action), "send", poison)
    run = engine.grant(engine.submit(flow(charge("{{ctx.rows}}")), rows=customers(12)))
    for _ in range(9):
        with dying("in the poisoned call".__eq__):
            engine.work_ahead(run)
    run = engine.work(run)
    assert engine.hold(run, "unknown_outcome").document["details"]["effects"] == [poisoned[0]]
    assert (len(poisoned), run.tally["succeeded"], len(provider.charges)) == (5, 11, 11)
    assert set(Attempt.objects.filter(budget="crash").values_list("effect__index", flat=True)) == {2}


def test_a_node_that_kills_its_worker_before_any_call_holds_the_run(engine, provider, dying):
    provider.rows = customers(1)
    run = engine.grant(engine.submit(flow(FETCH, charge(bound=1))))
    for _ in range(9):
        with dying(lambda point: point == "before freeze" and provider.fetches):
            engine.work_ahead(run)
    run.refresh_from_db()
    assert "died 5 times" in engine.hold(run, "failures").document["reason"]
    assert (provider.calls, engine.approve(run).state) == (0, "succeeded")


def test_a_read_that_kills_its_worker_holds_the_run(engine, provider, dying):
    run = engine.submit(flow(FETCH))
    for _ in range(6):
        with dying("after send".__eq__):
            engine.work_ahead(run)
    assert (engine.hold(run).kind, provider.fetches) == ("failures", 3)
    assert engine.work_ahead(engine.grant(run)).state == "succeeded"


def test_a_full_disk_after_a_send_keeps_the_outcome(engine, provider, monkeypatch):
    transition, failures = bulk.transition, [OperationalError("database or disk is full")] * 2

    def full(*args):
        if provider.hooks and failures:
            raise failures.pop()
        return transition(*args)

    monkeypatch.setattr(bulk, "transition", full)
    run = engine.grant(engine.submit(flow(hook()), rows=customers(20)))
    with pytest.raises(OperationalError):
        engine.work()
    run = engine.work_ahead(run)
    assert (run.state, run.holds.count()) == ("succeeded", 1)
    assert sorted(body["to"] for body in provider.hooks) == sorted(names(20))


def test_a_backup_from_the_middle_of_a_run_replays_the_same_keys(engine, provider, dying):
    run = engine.grant(engine.submit(flow(charge("{{ctx.rows}}")), rows=customers(120)))
    with dying(lambda point: len(provider.charges) >= 30):
        engine.work()
    backup = [list(model.objects.defer(None)) for model in RUN_TABLES]
    engine.work_ahead(run)
    assert engine.charged() == names(120)

    for model, rows in zip(RUN_TABLES, backup, strict=True):
        model.objects.exclude(pk__in=[row.pk for row in rows]).delete()
        for row in rows:
            row.save()
    assert Run.objects.get().tally["succeeded"] < 120
    run = engine.work_ahead(run)
    assert (run.state, run.spent, engine.charged()) == ("succeeded", {"USD": 600_000}, names(120))
