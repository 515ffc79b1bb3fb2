import threading

import pytest
from django.db.utils import ConnectionHandler

from console.config import backends, sqlite_write_lock
from tests.support.services import eventually


@pytest.mark.parametrize("write", ["INSERT INTO turns VALUES ('waiter')", "BEGIN IMMEDIATE"])
def test_a_waiting_writer_goes_before_the_next_transaction_of_a_busy_one(tmp_path, django_db_blocker, write):
    databases = ConnectionHandler({"default": backends.database("", tmp_path)})

    def wait_and_write():
        with databases["default"].cursor() as cursor:
            cursor.execute(write)
            if write == "BEGIN IMMEDIATE":
                cursor.execute("INSERT INTO turns VALUES ('waiter')")
                cursor.execute("COMMIT")
        databases.close_all()

    with django_db_blocker.unblock(), databases["default"].cursor() as busy:
        busy.execute("CREATE TABLE turns (who)")
        busy.execute("BEGIN IMMEDIATE")
        busy.execute("INSERT INTO turns VALUES ('busy')")
        waiter = threading.Thread(target=wait_and_write)
        waiter.start()
        eventually(sqlite_write_lock._turn.locked, "the other thread to wait")
        busy.execute("COMMIT")
        busy.execute("INSERT INTO turns VALUES ('busy')")
        waiter.join()
        assert [who for (who,) in busy.execute("SELECT who FROM turns ORDER BY rowid")] == ["busy", "waiter", "busy"]
    databases.close_all()
