from pathlib import Path

import pytest
from django.db import connection

from console.config import startup
from engine import api
from tests.support.flows import charge, customers, flow


@pytest.fixture
def run(engine):
    return engine.run(flow(charge("{{ctx.rows}}")), rows=customers(2))


def test_verify_exits_0_for_a_whole_receipt_and_1_with_the_place_for_a_cut_one(planpin, run, tmp_path):
    receipt, keys, lines = tmp_path / "receipt.jsonl", tmp_path / "keys.pem", list(api.receipt_lines(run))
    keys.write_text(api.public_keys_pem())
    receipt.write_text("".join(lines))
    assert "Spent: $100.00" in planpin("verify", receipt, "--key", keys).out
    receipt.write_text("".join(lines[:5]))
    assert "after line 5" in planpin("verify", receipt, "--key", keys, status=1).err


@pytest.mark.parametrize(("flags", "erased"), [(["0"], True), (["0", "--dry-run"], False), (["30"], False)])
def test_erase_touches_only_runs_that_are_old_enough(planpin, run, monkeypatch, flags, erased):
    monkeypatch.setattr(startup, "open_database", lambda: None)
    planpin("erase", "--older-than", *flags)
    run.refresh_from_db()
    assert (run.erased_at is not None, run.source.inputs == {}) == (erased, erased)


def test_erase_leaves_none_of_the_data_in_sqlites_log(planpin, run, monkeypatch):
    monkeypatch.setattr(startup, "open_database", lambda: None)
    log = Path(f"{connection.settings_dict['NAME']}-wal")
    assert connection.vendor != "sqlite" or b"cus_1" in log.read_bytes()
    planpin("erase", "--older-than", "0")
    assert not log.exists() or b"cus_1" not in log.read_bytes()
