import json

import pytest
from django.test import Client

from console.accounts.tokens import issue_token
from tests.support.people import people  # noqa: F401


class Caller:
    """One user's calls. Each requires the status that it names, and that an error has a text `detail`."""

    def __init__(self, user):
        self.token = issue_token(user, "tests")
        self.client = Client(headers={"Authorization": f"Bearer {self.token}"}, enforce_csrf_checks=True)

    def get(self, path, status=200):
        return self._read(self.client.get(self._address(path)), status)

    def post(self, path, body=None, status=200, **headers):
        data = body if isinstance(body, bytes) else json.dumps({} if body is None else body)
        return self._read(self.client.post(self._address(path), data, "application/json", headers=headers), status)

    def upload(self, path, parts, status=201):
        return self._read(self.client.post(self._address(path), parts), status)

    def every(self, path):
        found = []
        while path:
            page = self.get(path)
            found, path = found + page["results"], page["next"]
        return found

    def decide(self, run, decision="approve", status=201, **terms):
        request = self.get(f"approvals/{self.get('runs/' + run['id'] + '/')['open_request']}/")
        body = {"decision": decision, "digest": request["digest"]} | terms
        return self.post(f"approvals/{request['id']}/decisions/", body, status)

    def _address(self, path):
        return path if path.startswith("http") else f"/api/v1/{path}"

    def _read(self, response, status):
        assert response.status_code == status, response.content
        assert status < 400 or isinstance(response.json()["detail"], str)
        return response.json()


@pytest.fixture
def calls(engine, people):  # noqa: F811
    return type(people)(**{name: Caller(user) for name, user in vars(people).items()})
