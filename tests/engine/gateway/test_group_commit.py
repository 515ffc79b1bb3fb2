"""Calls that wait for the database together share a transaction, and none leaves before it has committed."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import pytest
from django.db import OperationalError, connection

from engine.gateway import session
from engine.models import Budget
from tests.support.engine import names, wait_for
from tests.support.programs import HOOKS, Started, charges, fresh, program


@pytest.fixture(autouse=True)
def one_session(monkeypatch):
    monkeypatch.setattr(session, "_FRESH_S", 600)


def together(script, call, arguments, prepare=lambda: None):
    """Holds the database's thread back until all the calls wait for it. `prepare` runs on that thread."""
    database, go = script.gateway._database, threading.Event()
    assert script.call("GET", "/nowhere").code == "not_allowed"  # which reads the session
    database._threads.submit(lambda: (prepare(), go.wait(30)))
    with ThreadPoolExecutor(len(arguments)) as pool:
        answers = pool.map(call, arguments)
        wait_for(lambda: sum(map(len, database._waiting.values())) == len(arguments))
        go.set()
        answers = list(answers)
    script.gateway.close()
    assert not script.gateway._slots._out and not script.gateway._attended
    return sorted(answer.code or answer.outcome for answer in answers)


@pytest.mark.parametrize("fails", [False, True], ids=["it commits", "it fails"])
def test_calls_that_share_a_commit_leave_after_it_and_once(engine, provider, fails):
    script, commits = Started(run := engine.run(program(charges(4, 50_000))), threads=1), []

    def commit(really):
        commits.append((run.effects.filter(state="sending").count(), provider.calls))
        if fails and len(commits) == 1:
            raise OperationalError("disk I/O error")
        really()

    def prepare():
        connection.commit = partial(commit, connection.commit)

    assert together(script, script.charge, names(4), prepare) == ["sent"] * 4
    assert commits[0] == (4, 0) and engine.charged() == names(4)
    engine.verify(fresh(run))


@pytest.mark.parametrize(("allowed", "budget", "kind"), [(2, 50_000, "overrun"), (9, 10_000, "budget")])
def test_a_batch_that_does_not_fit_sends_what_does_and_asks_once(engine, provider, allowed, budget, kind):
    script = Started(run := engine.run(program(charges(allowed, 50_000))), threads=1)
    Budget.objects.create(name="Cap", scope="connection", target="stripe", period="day", currency="USD", limit=budget)
    assert together(script, script.charge, names(4)) == sorted(["sent", "sent", kind, "held"])
    assert len(provider.charges) == 2 and engine.hold(run, kind).document["requested"]["count"] == 1
    engine.verify(fresh(run))


@pytest.mark.parametrize(("key", "sent"), [(None, 3), ("one", 1)])
def test_equal_calls_that_come_together_are_one_write_only_under_one_key(engine, provider, key, sent):
    script = Started(engine.run(program(charges(9, 50_000))), threads=1)
    outcomes = together(script, partial(script.charge, key=key), ["cus_same"] * 3)
    assert outcomes == ["replayed"] * (3 - sent) + ["sent"] * sent and len(provider.charges) == sent


def test_one_rehearsed_write_is_room_for_one_call_of_a_batch(engine, provider):
    script = Started(engine.work(engine.submit(program(rehearse=True, writes=["crm"]))))
    script.post("/crm/hook", {"about": "rehearsed_1_0"})
    real = Started(engine.approve(engine.work(script.finish()), "plan"), threads=1)
    assert together(real, lambda id: real.post("/crm/hook", {"about": id}), ["a", "b"]) == ["overrun", "sent"]


@pytest.mark.parametrize("calls", [1, 8])
def test_each_further_call_of_a_batch_costs_one_statement_in_each_transaction(engine, provider, calls):
    engine.connect("crm", "http", concurrency=calls)
    script, statements, marks = Started(engine.run(program(HOOKS | {"count": 9})), threads=1), [], []
    script.post("/crm/hook", {})

    def count(execute, sql, *more):
        statements.extend(part for part in sql.split("; ") if not part.startswith("BEGIN"))
        return execute(sql, *more)

    def commit(really):
        marks.append(len(statements))
        really()

    def prepare():
        connection.execute_wrappers.append(count)
        connection.commit = partial(commit, connection.commit)

    together(script, lambda n: script.post("/crm/hook", {"n": n}), range(calls), prepare)
    to_admit, *to_record = (end - start for start, end in pairwise([0, *marks]))
    assert to_admit <= 14 + calls and sum(to_record) <= 11 * len(to_record) + calls, "\n".join(statements)
