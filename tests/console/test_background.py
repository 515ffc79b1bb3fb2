import threading
import uuid

import pytest

from console.process import wakeups
from console.process.periodic import PeriodicJobs
from tests.support.services import eventually


def test_a_broker_that_hangs_never_holds_up_the_caller():
    release, sent = threading.Event(), []
    publisher = wakeups.Publisher(lambda run_id: (release.wait(), sent.append(run_id)))
    for number in range(wakeups.BACKLOG * 2):
        publisher.wake(number)
    assert sent == []
    release.set()
    eventually(lambda: len(sent) >= wakeups.BACKLOG)


def test_nudges_go_on_after_the_broker_has_failed(caplog):
    lost, sent = [uuid.uuid4(), uuid.uuid4()], []

    def send(run_id):
        if run_id in lost:
            raise ConnectionError("refused")
        sent.append(run_id)

    publisher, later = wakeups.Publisher(send), uuid.uuid4()
    for run_id in [*lost, later]:
        publisher.wake(run_id)
    eventually(lambda: sent == [later])
    assert caplog.text.count("does not answer") == 1


@pytest.mark.django_db
def test_a_chore_that_fails_or_hangs_is_logged_once_and_delays_no_other(caplog):
    release, tries = threading.Event(), []

    def failing():
        tries.append(1)
        raise RuntimeError("broken")

    jobs = PeriodicJobs([release.wait, failing], interval_s=0.01)
    jobs.start()
    eventually(lambda: len(tries) >= 3)
    release.set()
    jobs.stop()
    assert [record.levelname for record in caplog.records] == ["ERROR"]
