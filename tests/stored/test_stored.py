"""What earlier versions stored must open, whole, in this one."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from console.config.backends import SQLITE_FILE
from engine.sealing.verifier import read_public_keys, verify
from tests.support.services import Planpin

STORED = sorted(path.parent for path in Path(__file__).parent.glob("*/facts.json"))


def test_every_format_is_among_them():
    assert [folder.name for folder in STORED] == ["format-1", "format-2"]


@pytest.mark.processes
@pytest.mark.parametrize("stored", STORED, ids=lambda folder: folder.name)
def test_a_stored_installation_opens_verifies_and_finishes_its_held_run(stored, tmp_path):
    planpin, facts = Planpin(tmp_path), (stored / "facts.json").read_text()
    shutil.copytree(stored / "keys", planpin.home / "keys")
    with closing(sqlite3.connect(planpin.home / SQLITE_FILE)) as database:
        database.executescript((stored / "database.sql").read_text())
    keys = read_public_keys(planpin.run("key", "show").stdout.encode())
    assert verify((stored / "receipt.jsonl").read_bytes().splitlines(), keys).spent == {"USD": 15_000}

    command = [sys.executable, "-m", "tests.stored.reopen"]
    found = json.loads(subprocess.check_output(command, input=facts, env=planpin.env, text=True))
    assert (found["rows"], found["secret"]) == (json.loads(facts)["rows"], "sk_test_stored")
    assert found["indexed"], "a team that is given the connection gets its stored runs too"
    (by_recipient, by_id), (paid, recipient) = found["found"], found["paid"]
    assert paid in by_recipient and by_id == [recipient], "search finds what was stored"
    assert len(found["changes"]) == 1, "only the address that this test changed has drifted"
    assert found["repeats"] == {"USD": 15_000}, "what the earlier version sent is not sent again unasked"
    assert found["charged"] == ["cus_1", "cus_2", "cus_3"]
    finished, held = (verify(receipt.encode().splitlines(), keys) for receipt in found["receipts"])
    assert (finished.state, held.state, held.spent) == ("partial", "succeeded", {"USD": 20_000})


def store_what_the_first_format_told_by_wording(database):
    """Effects 2 to 5 are a finished run's. Effects 7 to 10 are a held run's, whose step 4 has a canary."""
    database.executescript("""
        UPDATE engine_effect SET result = '{"confirmed_by":"approver"}' WHERE id = 2;
        UPDATE engine_effect SET state = 'skipped', error = 'Its once_key was already sent by this run.' WHERE id = 4;
        UPDATE engine_effect SET state = 'skipped', error = 'The run ended before this was sent.' WHERE id = 5;
        UPDATE engine_effect SET state = 'unknown' WHERE id = 1;
        UPDATE engine_effect SET state = 'unknown', due_at = sent_at WHERE id = 7;
        UPDATE engine_effect SET once_key = 'taken', due_at = '2026-12-25 15:00:00' WHERE id = 8;
        UPDATE engine_step SET state = 'active', ended_at = NULL WHERE id = 2;
        UPDATE engine_event SET kind = 'run.retry' WHERE number = 2 AND run_id LIKE '4b80%';
        UPDATE console_approvalrequest SET terms = '{"limit":{"count":1},"exclude":[2],"rest":"ask"}'
            WHERE terms LIKE '%"ask"%';
    """)


@pytest.mark.processes
def test_the_first_format_gains_reasons_and_rounds_and_keeps_excluded_items_out(tmp_path):
    planpin, stored = Planpin(tmp_path), Path(__file__).parent / "format-1"
    shutil.copytree(stored / "keys", planpin.home / "keys")
    with closing(sqlite3.connect(planpin.home / SQLITE_FILE)) as database:
        database.executescript((stored / "database.sql").read_text())
        store_what_the_first_format_told_by_wording(database)
    planpin.manage("migrate")
    with closing(sqlite3.connect(planpin.home / SQLITE_FILE)) as database:
        effects = database.execute("SELECT position, state, reason FROM engine_effect ORDER BY id").fetchall()
        steps = database.execute("SELECT state, round, output_length, left_out, tally FROM engine_step ORDER BY id")
        _, stopped, _, held = steps.fetchall()
        rounds = dict(database.execute("SELECT state, round FROM engine_run"))
    assert effects == [
        (0, "unknown", "needs_person"),
        (0, "succeeded", "by_word"),
        (1, "skipped", "left_out"),
        (2, "skipped", "already_sent"),
        (3, "skipped", "not_reached"),
        (0, "succeeded", ""),
        (0, "unknown", "checking"),
        (1, "pending", "key_in_use"),
        (2, "skipped", "left_out"),
        (3, "pending", ""),
    ]
    assert (rounds, stopped[:3], held[:4]) == ({"partial": 1, "held": 2}, ("stopped", 1, 4), ("active", 2, 4, 1))
    assert json.loads(held[4]) == {"succeeded": 1, "pending": 2, "skipped": 1}
