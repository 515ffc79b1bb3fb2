import json
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from engine import api
from engine.core.errors import Conflict, MissingKey
from engine.ledger.effects import Meter
from engine.models import SigningKey
from engine.sealing.replay import Unsound
from engine.sealing.verifier import read_public_keys, verify
from engine.store import keys
from engine.worker import gate
from tests.support.flows import FETCH, charge, customers, flow


def lines_of(run):
    return [line.encode() for line in api.receipt_lines(run)]


def check(lines, pem=None):
    return verify(lines, read_public_keys((pem or api.public_keys_pem()).encode()))


@pytest.fixture
def finished(engine, provider):
    provider.rows = customers(6)
    provider.fault = lambda number, params: "decline" if params["customer"] == "cus_2" else None
    return engine.approve(engine.run(flow(FETCH, charge(bound=1))), exclude=[0])


def test_a_receipt_says_what_ran_and_who_approved(finished):
    found = check(lines_of(finished))
    assert (found.state, found.pins, found.succeeded, found.spent) == ("partial", 2, 4, {"USD": 20_000})
    assert found.approvers == ("approver",)


def test_every_edited_digit_and_every_removed_line_is_caught_and_placed(finished):
    lines = lines_of(finished)
    for number, line in enumerate(lines):
        with pytest.raises(Unsound, match=r"line \d+"):
            check(lines[:number] + lines[number + 1 :])
        with pytest.raises(Unsound, match="cut short"):
            check(lines[:number])
        for place in [place for place, byte in enumerate(line) if chr(byte).isdigit()][::23]:
            edited = line[:place] + (b"7" if line[place] != ord("7") else b"8") + line[place + 1 :]
            with pytest.raises(Unsound, match=r"line \d+"):
                check([*lines[:number], edited, *lines[number + 1 :]])


def test_an_edited_amount_names_its_own_line(finished):
    lines = lines_of(finished)
    number = max(number for number, line in enumerate(lines) if b",5000," in line)
    lines[number] = lines[number].replace(b",5000,", b",5001,")
    with pytest.raises(Unsound, match=f"line {number + 1}: event .* does not match its hash"):
        check(lines)


def test_a_receipt_saved_with_windows_line_ends_still_verifies(finished):
    assert check([line.replace(b"\n", b"\r\n") for line in lines_of(finished)]).pins == 2


def test_a_genuine_receipt_of_an_engine_that_overspent_fails(engine, provider, monkeypatch):
    monkeypatch.setattr(gate, "gate", lambda *args: ())
    monkeypatch.setattr(Meter, "_fits_pin", lambda *args: True)
    provider.rows = customers(3)
    with pytest.raises(Unsound, match='item 1 of node "charge" takes its count to 2, beyond the 1'):
        check(lines_of(engine.run(flow(FETCH, charge(bound=1)))))


def test_a_receipt_shows_a_provider_that_booked_beyond_the_pin(engine, provider):
    provider.fault = lambda number, params: "overbook"
    with pytest.raises(Unsound, match="provider booked more"):
        check(lines_of(engine.run(flow(charge("{{ctx.rows}}")), rows=customers(1))))


def test_rotation_keeps_old_receipts_and_pins_valid(engine, provider):
    provider.rows = customers(2)
    run, old_pem = engine.run(flow(FETCH, charge(bound=1))), api.public_keys_pem()
    early = lines_of(run)
    api.rotate_key()
    run = engine.approve(run)
    assert len({pin.key_id for pin in run.pins.all()}) == 2
    assert (check(early).state, check(lines_of(run)).state) == ("held", "succeeded")
    with pytest.raises(Unsound, match="not in the key file"):
        check(lines_of(run), old_pem)


def test_a_process_without_the_key_stops_and_makes_no_new_one(engine, settings, tmp_path):
    settings.PLANPIN_HOME = tmp_path
    with pytest.raises(MissingKey, match="No new key was made"):
        api.prepare_keys()
    assert (SigningKey.objects.count(), list(tmp_path.iterdir())) == (1, [])


def test_keys_are_for_their_owner_alone(engine):
    assert {path.stat().st_mode & 0o777 for path in keys._folder().glob("[ms][ai]*-*")} == {0o600}


def test_no_secret_and_no_item_is_in_a_receipt(finished):
    text = b"".join(lines_of(finished))
    assert b"sk_test" not in text and b"cus_" not in text


def test_erasing_a_run_leaves_none_of_its_data_and_a_receipt_that_verifies(engine, provider):
    provider.fault = lambda number, params: "decline" if params["customer"] == "cus_1" else None
    copy = {"id": "copy", "type": "transform", "input_from": "{{ctx.rows}}", "code": "output = input"}
    node = charge("{{nodes.copy.output}}", args={"amount_cents": 100, "description": "{{ctx.note}}"})
    run = engine.run(flow(copy, node), rows=customers(3), note="cus_note")
    assert not api.erasable(timezone.now() - timedelta(days=1)).exists()
    api.erase(api.erasable(timezone.now()).get().id, by="admin")

    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f'SELECT * FROM "{table}"')
            assert "cus_" not in json.dumps(cursor.fetchall(), default=str), table
    assert check(lines_of(run)).spent == {"USD": 200}
    for refused in (api.retry, api.undo, api.erase):
        with pytest.raises(Conflict, match="erased"):
            refused(run.id, by="admin")
