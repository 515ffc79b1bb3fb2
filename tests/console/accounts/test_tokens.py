from datetime import timedelta

import pytest
import time_machine
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from console.accounts.people import add_user
from console.accounts.tokens import issue_token
from console.api.scopes import SCOPES
from console.models.accounts import ApiToken, User
from console.models.audit import AuditEntry
from console.runs import commands
from console.workflows.saved import save_workflow
from engine.core.data import dumps
from engine.core.errors import Invalid
from engine.models import Connection, Run
from tests.support.flows import charge, customers, flow
from tests.support.people import person

PAY = flow(charge("{{ctx.rows}}"))


def call(client, token):
    return client.get("/api/v1/approvals/", headers={"Authorization": f"Bearer {token}"}).status_code


def test_a_token_is_shown_once_and_stored_nowhere(client, approver, browser_of):
    own = browser_of(approver)
    page = own.post(reverse("account"), {"name": "laptop"})
    token = page.context["new_token"]
    assert token in page.text
    assert "no-store" in page["Cache-Control"]
    assert call(client, token) == 200
    assert token not in own.get(reverse("account")).text
    assert token not in str([*ApiToken.objects.values(), *AuditEntry.objects.values(), dict(own.session)])


def test_a_revoked_token_stops_working(client, approver, browser_of):
    token = issue_token(approver, "laptop")
    browser_of(approver).post(reverse("revoke_token", args=[ApiToken.objects.get().pk]))
    assert call(client, token) == 401


def test_nobody_revokes_a_colleagues_token_from_their_own_page(client, approver, browser_of):
    token = issue_token(approver, "laptop")
    other = browser_of(add_user("viewer", "viewer@example.com", ["viewer"]))
    assert other.post(reverse("revoke_token", args=[ApiToken.objects.get().pk])).status_code == 404
    assert call(client, token) == 200


def test_a_token_stops_with_its_account(client, approver):
    token = issue_token(approver, "laptop")
    User.objects.update(is_active=False)
    assert call(client, token) == 401


@pytest.mark.parametrize("token", ["", "planpin_", "é\xff", "a b c"])
def test_a_malformed_token_is_refused(client, token):
    assert call(client, token) == 401


def test_the_stored_hash_is_not_a_token(client, approver):
    issue_token(approver, "laptop")
    assert call(client, ApiToken.objects.get().token_hash) == 401


@pytest.fixture
def author():
    Connection.objects.create(name="stripe", provider="stripe", base_url="https://example.com")
    for name in ("pay", "other"):
        save_workflow(name, dumps(PAY), by="author")
    return person("author", "author")


def test_a_token_for_one_workflow_starts_and_lists_that_alone(client, author, browser_of):
    page = browser_of(author).post(reverse("account"), {"name": "agent", "workflows": ["pay"]})
    assert "May start pay and follow those runs" in page.text
    headers, inputs = {"Authorization": f"Bearer {page.context['new_token']}"}, {"rows": customers(1)}

    def start(body, **options):
        return client.post("/api/v1/runs/", body, headers=headers, **options).status_code

    bodies = [*({"workflow": each, "inputs": inputs} for each in ("pay", "other", PAY | {"name": "pay"}, ["pay"])), []]
    assert [start(body, content_type="application/json") for body in bodies] == [201, 403, 403, 403, 403]
    parts = ["pay", "other", ["other", "pay"], SimpleUploadedFile("pay", dumps(PAY).encode())]
    assert [start({"workflow": part, "inputs": dumps(inputs)}) for part in parts] == [201, 403, 400, 403]
    own = {str(run.pk) for run in Run.objects.all()}
    commands.start(author, "other", inputs)
    commands.start(author, PAY | {"name": "pay"}, inputs)
    commands.start(person("colleague", "author"), "pay", inputs)
    assert {run["id"] for run in client.get("/api/v1/runs/", headers=headers).json()["results"]} == own
    assert [each["name"] for each in client.get("/api/v1/workflows/", headers=headers).json()["results"]] == ["pay"]


def test_a_call_that_declares_no_scope_is_refused_to_a_narrowed_token(client, approver, monkeypatch):
    monkeypatch.delitem(SCOPES, "list_approvals")
    assert call(client, issue_token(approver, "narrow", scopes=["read", "submit", "save", "decide"])) == 403
    assert call(client, issue_token(approver, "whole")) == 200


def test_a_scope_gives_nothing_beyond_its_owners_roles(client, approver):
    headers = {"Authorization": f"Bearer {issue_token(approver, 'script', scopes=['save'])}"}
    assert "author role" in client.post("/api/v1/workflows/", headers=headers).json()["detail"]


def test_a_token_stops_when_it_expires(client, approver):
    token = issue_token(approver, "laptop", days=2)
    for hours, status in ((47, 200), (48, 401)):
        with time_machine.travel(timedelta(hours=hours, seconds=1)):
            assert call(client, token) == status


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({"scopes": ["write"]}, 'no scope "write"'),
        ({"workflows": ["pya"]}, 'saved as "pya"'),
        ({"workflows": ["pay"], "scopes": ["read"]}, "has the scope submit"),
        ({"workflows": ["pay"], "scopes": ["submit", "save"]}, "has the scope submit"),
        ({"days": 0}, "from 1 to"),
        ({"days": 10**12}, "from 1 to"),
    ],
)
def test_a_limit_that_would_mislead_makes_no_token(author, limits, cause):
    with pytest.raises(Invalid, match=cause):
        issue_token(author, "script", **limits)
    assert not ApiToken.objects.exists()
