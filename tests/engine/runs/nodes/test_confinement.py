"""A runner cannot reach Planpin's keys, database or code. A trusted one can, which shows that the probes work."""

import json
import os
import socket
import sys
from contextlib import ExitStack

import pytest
from django.db import connection

from engine.core.data import dumps
from engine.models import Runner
from engine.store.keys import master_key
from engine.worker.nodes import landlock
from tests.support.autonomy import Job, add_runner, outcomes, task
from tests.support.flows import flow
from tests.support.services import Planpin

# Its input names Python expressions. It leaves the names of those that were allowed in a file.
PROBE = """
import json, os, socket, sys
given = json.load(sys.stdin)["input"]
def works(expression):
    try:
        eval(expression)
    except OSError:
        return False
    return True
json.dump([name for name, each in given["tries"].items() if works(each)], open(given["answer"], "w"))
json.dump({"status": "done"}, open(os.environ["PLANPIN_REPORT"], "w"))
"""
COMMAND = [sys.executable, "-S", "-c", PROBE]


def read(path):
    return f"open({str(path)!r}, 'rb').read(1)"


def allowed(engine, tmp_path, tries, **runner):
    answer = tmp_path / "answer"
    answer.touch()
    Runner.objects.all().delete()
    add_runner(command=COMMAND, **runner)
    run = engine.submit(flow(task()), job={"tries": tries, "answer": str(answer)})
    assert engine.work(engine.grant(run, "plan")).state == "succeeded"
    return set(json.loads(answer.read_text()))


@pytest.mark.parametrize("newest", [99, 4], ids=["this kernel", "one that cannot close Unix sockets"])
def test_only_a_trusted_runner_reaches_what_is_planpins(engine, tmp_path, settings, monkeypatch, newest):
    version = min(landlock.version(), newest)
    monkeypatch.setattr(landlock, "version", lambda: version)
    home = settings.PLANPIN_HOME
    key = home / "keys/django-secret"
    for name in ("named", "books.db", "client.key", "code/module.py", "work/file"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("text")
    (tmp_path / "link").symlink_to(key)
    monkeypatch.syspath_prepend(tmp_path / "code")
    settings.PLANPIN_HIDE_FROM_RUNNERS = [str(tmp_path / "named")]
    with ExitStack() as stack:
        broker, open_sql, other = (stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3))
        engine.connect("books", "sql", base_url=f"sqlite:///{tmp_path}/books.db")
        address = f"postgresql://127.0.0.1:{open_sql.getsockname()[1]}/books?sslkey={tmp_path}/client.key"
        engine.connect("open", "sql", base_url=address, encrypted_secret="")
        local = stack.enter_context(socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX))
        settings.CELERY_BROKER_URL = f"redis://127.0.0.1:{broker.getsockname()[1]}"
        database = connection.settings_dict
        closed = {
            "key": read(key),
            "key through a link": read(tmp_path / "link"),
            "key through /proc": read(f"/proc/{os.getpid()}/root{key}"),
            "the worker's environment": read(f"/proc/{os.getpid()}/environ"),
            "a named file": read(tmp_path / "named"),
            "database": read(database["NAME"])
            if connection.vendor == "sqlite"
            else f"socket.create_connection({(database['HOST'], database['PORT'])})",
            "a connection's SQLite file": read(tmp_path / "books.db"),
            "a connection's key file": read(tmp_path / "client.key"),
            "a connection's database with no password": f"socket.create_connection({open_sql.getsockname()})",
            "broker": f"socket.create_connection({broker.getsockname()})",
            "local socket": f"socket.socket(socket.AF_UNIX).connect({local.getsockname()!r})",
            "changing code": f"open({str(tmp_path / 'code/module.py')!r}, 'a')",
            "its supervisor's files": "open('../group', 'a')",
        }
        ordinary = {
            "its folder": "[os.mkdir('a'), open('a/b', 'w'), os.rename('a/b', 'c')]",
            "other files": f"open({str(tmp_path / 'work/new')!r}, 'w')",
            "reading code": read(tmp_path / "code/module.py"),
            "other servers": f"socket.create_connection({other.getsockname()})",
            "devices": "[open('/dev/null', 'w'), open('/dev/stdout', 'w'), os.openpty(), socket.socketpair()]",
        }
        assert allowed(engine, tmp_path, closed | ordinary) == set(ordinary)
        assert allowed(engine, tmp_path, closed | ordinary, trusted=True) == {*closed, *ordinary}


def test_where_nothing_confines_a_runner_its_task_is_blocked_until_it_is_trusted(engine, tmp_path, monkeypatch):
    monkeypatch.setattr(landlock, "version", lambda: 0)
    job = Job(tmp_path, "done")
    add_runner()
    run = engine.work(engine.grant(engine.submit(flow(task()), job=job.input), "plan"))
    assert "mark the runner as trusted" in engine.hold(run, "blocked_task").document["details"]["last_error"]
    assert job.given() == []
    Runner.objects.update(trusted=True)
    run = engine.work(engine.grant(run, "blocked_task"))
    assert outcomes(engine.work(engine.grant(run, "drift"))) == ["failed", "succeeded"]


def test_a_kernel_that_closes_no_port_starts_no_runner_beside_a_database_with_no_password(
    engine, tmp_path, monkeypatch
):
    monkeypatch.setattr(landlock, "version", lambda: 2)
    job = Job(tmp_path, "done")
    add_runner()
    engine.work(engine.grant(engine.submit(flow(task()), job=job.input), "plan"))
    open_to_all = connection.vendor == "postgresql" and not connection.settings_dict["PASSWORD"]
    assert len(job.given()) == (0 if open_to_all else 1)


def test_a_pin_binds_a_confined_runner_by_its_command_variables_and_class_alone(engine, tmp_path):
    runner = add_runner(environment=["LANG"])
    run = engine.grant(engine.submit(flow(task()), job=Job(tmp_path).input), "plan")
    stored = master_key().fingerprint(dumps([runner.command, ["LANG"], "irreversible"]))
    assert run.pins.get().document["actions"] == {"runner.coder": stored}


def test_a_stored_runner_that_names_planpins_own_variable_is_not_given_it(engine, tmp_path):
    job = Job(tmp_path, "done")
    add_runner(environment=["PLANPIN_HOME"])
    engine.work(engine.grant(engine.submit(flow(task()), job=job.input), "plan"))
    assert "PLANPIN_HOME" not in job.given()[0]["environment"]


@pytest.mark.processes
def test_a_backup_and_keys_that_lie_outside_the_data_folder_are_closed_too(tmp_path):
    with Planpin(tmp_path) as planpin:
        author, approver = planpin.add_user("author", "author"), planpin.add_user("approver", "approver")
        (planpin.home / "keys").rename(tmp_path / "mounted")
        (planpin.home / "keys").symlink_to(tmp_path / "mounted")
        planpin.set_up("runner", "add", "coder", "--", *COMMAND)
        planpin.set_up("backup", "backup.tar.gz")
        (tmp_path / "answer").touch()
        tries = {name: read(tmp_path / name) for name in ("backup.tar.gz", "mounted/django-secret", "answer")}
        planpin.serve()
        job = {"tries": tries, "answer": str(tmp_path / "answer")}
        run = planpin.api("POST", "runs/", author, {"workflow": flow(task()), "inputs": {"job": job}})[1]
        planpin.approve(run["id"], approver)
        assert planpin.settled(run["id"], author)["state"] == "succeeded"
    assert json.loads((tmp_path / "answer").read_text()) == ["answer"]
