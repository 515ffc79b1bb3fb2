import socket

import pytest

from engine.worker.dispatch import dispatcher


@pytest.fixture
def no_naps(monkeypatch):
    """Every wait becomes a due time on the run, which a test can move the clock to."""
    monkeypatch.setattr(dispatcher, "_NAP_S", 0.1)


@pytest.fixture
def closed_port():
    """Ours, and refusing connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]
