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


def test_the_first_format_is_among_them():
    assert "format-1" in [folder.name for folder in STORED]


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
