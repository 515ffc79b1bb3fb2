"""Calls that wait for the database together share a commit, and none leaves before it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from django.db import OperationalError, connection

from engine.gateway import session
from engine.store import crash_points
from tests.support.engine import wait_for
from tests.support.programs import Started, charges, program


@pytest.mark.parametrize("fails", [False, True], ids=["it commits", "it fails"])
def test_calls_that_share_a_commit_leave_after_it_once_and_within_the_pin(engine, provider, monkeypatch, fails):
    monkeypatch.setattr(session, "_FRESH_S", 600)
    script = Started(run := engine.run(program(charges(4, 50_000))), threads=1)
    assert script.charge("cus_first").outcome == "sent"
    database, go, admitted, commits = script.gateway._database, threading.Event(), [], []

    def commit(really):
        commits.append((len(admitted), len(provider.charges)))
        if fails and len(commits) == 1:
            raise OperationalError("disk I/O error")
        really()

    def stall():
        connection.commit = partial(commit, connection.commit)
        go.wait(30)

    monkeypatch.setattr(crash_points, "on_reach", lambda point: point == "before admit" and admitted.append(point))
    database._threads.submit(stall)
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(script.charge, ["cus_same"] * 4)
        wait_for(lambda: sum(map(len, database._waiting.values())) == 4)
        go.set()
        outcomes = sorted(answer.outcome for answer in answers)
    script.gateway.close()
    assert commits[0] == (4, 1)
    assert outcomes == ["refused", "sent", "sent", "sent"] and len(provider.charges) == 4
    assert not script.gateway._slots._out and not script.gateway._attended
    assert engine.hold(run, "overrun").document["requested"]["count"] == 1
