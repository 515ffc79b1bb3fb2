import pytest
from django.test import Client

from console.accounts.people import add_user
from engine import api
from tests.support.accounts import PASSWORD


@pytest.fixture(autouse=True)
def keys(db):
    api.prepare_keys()


@pytest.fixture
def approver():
    return add_user("approver", "approver@example.com", ["approver"], PASSWORD)


@pytest.fixture
def browser_of():
    def make(user):
        client = Client()
        client.force_login(user)
        return client

    return make
