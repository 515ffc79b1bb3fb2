import pytest
from django.urls import reverse

from console.accounts.people import add_user
from console.accounts.tokens import issue_token
from console.models.accounts import ApiToken, User
from console.models.audit import AuditEntry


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
