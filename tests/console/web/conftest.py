import pytest
from django.test import Client

from tests.support.holds import Holds
from tests.support.people import people  # noqa: F401


@pytest.fixture
def holds(engine, people):  # noqa: F811
    return Holds(engine, people)


@pytest.fixture
def visit():
    """`visit(user)` is a client that checks CSRF tokens as a server does. With no user it is a stranger."""

    def client_for(user=None):
        client = Client(enforce_csrf_checks=True)
        if user:
            client.force_login(user)
        return client

    return client_for
