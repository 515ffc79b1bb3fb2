import threading
from contextlib import contextmanager

import pytest

from engine.store import crash_points
from engine.worker.dispatch import dispatcher
from tests.support.engine import wait_for


class Died(BaseException):
    """No handler in the engine catches it, and an open transaction is rolled back: to the database it is a kill."""


@pytest.fixture
def dying(monkeypatch):
    """`with dying(when) as death:` ends all the worker's threads at the first crash point that `when` likes."""
    monkeypatch.setattr(dispatcher, "_NAP_S", 0.1)
    hook = threading.excepthook
    monkeypatch.setattr(threading, "excepthook", lambda failure: failure.exc_type is Died or hook(failure))

    @contextmanager
    def at(when):
        death = []

        def reach(point):
            if death or when(point):
                death.append(point)
                raise Died

        crash_points.on_reach = reach
        try:
            yield death
        except Died:
            pass
        finally:
            wait_for(lambda: not any(thread.name == "planpin-sender" for thread in threading.enumerate()))
            crash_points.on_reach = None

    return at
