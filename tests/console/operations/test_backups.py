import io
import sqlite3
import tarfile
from contextlib import ExitStack, closing

import pytest

from console.config import backends
from console.config.backends import SQLITE_FILE
from console.operations.backups import back_up, restore
from console.operations.dumps import SqliteDumps, dumps_for
from engine.core.errors import Conflict, Invalid
from tests.support.flows import charge, customers, flow
from tests.support.services import Planpin, Postgres, eventually

LET_WRITES_GO_ON = "from engine import api; api.set_halted(False)"


@pytest.mark.processes
@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgres", marks=[pytest.mark.postgres, pytest.mark.slow])])
def test_a_backup_from_the_middle_of_a_run_restores_with_its_keys_and_charges_nobody_twice(kind, tmp_path, provider):
    with ExitStack() as stack:
        server = stack.enter_context(Postgres()) if kind == "postgres" else None
        old, new = (
            stack.enter_context(Planpin(tmp_path / name, DATABASE_URL=server.new_database() if server else ""))
            for name in ("old", "new")
        )
        author, approver = old.add_user("author", "author"), old.add_user("approver", "approver")
        details = ["--provider=stripe", f"--base-url={provider.url}", "--secret-stdin", "--concurrency=2"]
        old.run("connection", "add", "stripe", *details, stdin="sk_test_practice")
        running, archive = old.serve(), tmp_path / "backup.tar.gz"

        provider.fault = lambda number, params: "429" if number > 5 else None
        body = {"workflow": flow(charge("{{ctx.rows}}")), "inputs": {"rows": customers(20)}}
        run_id = old.api("POST", "runs/", author, body)[1]["id"]
        old.approve(run_id, approver)
        eventually(lambda: len(provider.charges) == 5)
        old.run("backup", archive)
        provider.fault = lambda number, params: None
        assert old.settled(run_id, author)["state"] == "succeeded"
        running.kill()

        assert "overwrites nothing" in old.run("restore", archive, status=1).stderr
        # Only the first step of the command, as if it were killed there: writes must be stopped even so.
        restore(new.home, dumps_for(backends.database(new.env["DATABASE_URL"], new.home)), archive)
        new.serve(PLANPIN_METRICS_TOKEN="scraper")
        metrics = new.request("GET", "/metrics", headers={"Authorization": "Bearer scraper"}).data.decode()
        assert "planpin_writes_stopped 1" in metrics
        assert new.api("GET", f"runs/{run_id}/", author)[1]["effects"]["succeeded"] <= 5

        new.manage("shell", "--command", LET_WRITES_GO_ON)
        run = new.settled(run_id, author)
        assert (run["state"], run["spent"]) == ("succeeded", {"USD": 100_000})
        assert len(provider.charges) == len({made["customer"] for made in provider.charges}) == 20


@pytest.mark.processes
def test_a_backup_of_nothing_leaves_nothing_in_the_way_of_a_restore(tmp_path):
    old, new, archive = Planpin(tmp_path / "old"), Planpin(tmp_path / "new"), tmp_path / "backup.tar.gz"
    with old:
        keys = old.set_up("key", "show")
    old.run("backup", archive)
    assert "no installation" in new.run("backup", tmp_path / "other.tar.gz", status=1).stderr
    assert "All writes are stopped" in new.run("restore", archive).stdout
    assert str(archive) in (new.home / "planpin.backups").read_text(), "runners must be kept from it"
    assert new.run("key", "show").stdout == keys


@pytest.fixture
def archive(tmp_path):
    home = tmp_path / "home"
    (home / "keys").mkdir(parents=True)
    (home / "keys/master").write_text("a key")
    with closing(sqlite3.connect(home / SQLITE_FILE)) as database:
        database.execute("CREATE TABLE engine_installation AS SELECT false AS halted")
    back_up(home, SqliteDumps(home / SQLITE_FILE), tmp_path / "backup.tar.gz")
    return tmp_path / "backup.tar.gz"


def restore_into(home, archive):
    return restore(home, SqliteDumps(home / SQLITE_FILE), archive)


def test_the_archive_and_what_it_restores_are_private(archive, tmp_path):
    restore_into(tmp_path / "new", archive)
    files = [archive, tmp_path / "new/keys/master", tmp_path / "new" / SQLITE_FILE]
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}


def test_a_backup_overwrites_nothing_and_stays_out_of_the_data_folder(archive, tmp_path):
    home = tmp_path / "home"
    with pytest.raises(Conflict):
        back_up(home, SqliteDumps(home / SQLITE_FILE), archive)
    with pytest.raises(Invalid):
        back_up(home, SqliteDumps(home / SQLITE_FILE), home / "backup.tar.gz")


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-4], lambda data: data[:200], lambda data: data[:-8] + bytes(8), lambda data: b"text"],
    ids=["end cut", "most cut", "wrong checksum", "no archive"],
)
def test_a_damaged_archive_restores_nothing(archive, tmp_path, damage):
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(Invalid, match="not a whole Planpin backup"):
        restore_into(tmp_path / "new", archive)
    assert list((tmp_path / "new").iterdir()) == []


def test_an_archive_writes_only_inside_the_data_folder(tmp_path):
    with tarfile.open(tmp_path / "odd.tar.gz", "w:gz") as odd:
        odd.addfile(tarfile.TarInfo("../../outside"), io.BytesIO())
    with pytest.raises(Invalid):
        restore_into(tmp_path / "new", tmp_path / "odd.tar.gz")
    assert not (tmp_path / "outside").exists()


def test_a_restore_never_replaces_another_key(archive, tmp_path):
    (tmp_path / "new/keys").mkdir(parents=True)
    (tmp_path / "new/keys/master").write_text("another")
    with pytest.raises(Conflict):
        restore_into(tmp_path / "new", archive)
    assert (tmp_path / "new/keys/master").read_text() == "another"
    assert not (tmp_path / "new" / SQLITE_FILE).exists()
