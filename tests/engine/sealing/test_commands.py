import pytest
from typer.testing import CliRunner

from console.cli import app, receipts
from engine import api
from tests.support.flows import charge, customers, flow


@pytest.fixture
def run(engine):
    return engine.run(flow(charge("{{ctx.rows}}")), rows=customers(2))


def test_c11_verify_exits_0_for_a_whole_receipt_and_1_with_the_place_for_a_cut_one(run, tmp_path):
    receipt, keys, lines = tmp_path / "receipt.jsonl", tmp_path / "keys.pem", list(api.receipt_lines(run))
    keys.write_text(api.public_keys_pem())
    receipt.write_text("".join(lines))
    whole = CliRunner().invoke(app, ["verify", str(receipt), "--key", str(keys)])
    assert (whole.exit_code, "Spent: $100.00" in whole.stdout) == (0, True)
    receipt.write_text("".join(lines[:5]))
    cut = CliRunner().invoke(app, ["verify", str(receipt), "--key", str(keys)])
    assert (cut.exit_code, "after line 5" in cut.stderr) == (1, True)


@pytest.mark.parametrize(("flags", "erased"), [(["0"], True), (["0", "--dry-run"], False), (["30"], False)])
def test_erase_touches_only_runs_that_are_old_enough(run, monkeypatch, flags, erased):
    monkeypatch.setattr(receipts, "open_database", lambda: None)
    assert CliRunner().invoke(app, ["erase", "--older-than", *flags]).exit_code == 0
    run.refresh_from_db()
    assert (run.erased_at is not None, run.source.inputs == {}) == (erased, erased)
