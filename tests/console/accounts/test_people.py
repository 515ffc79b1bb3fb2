import pytest
from django.urls import reverse

from console.accounts.people import add_user, change_email, password_link, remove_second_factors
from console.models.accounts import User
from console.models.audit import AuditEntry
from engine.core.errors import Conflict, Invalid
from tests.support.accounts import PASSWORD, choose_password, give_app, link_in, private_mail, sign_in, who


def test_any_role_may_view_and_no_other_role_is_implied():
    admin = add_user("admin", "admin@example.com", ["admin"])
    assert [admin.has_role(role) for role in ("viewer", "author", "approver", "admin")] == [True, False, False, True]
    assert list(User.objects.with_role("viewer")) == [admin]
    assert not User.objects.with_role("approver").exists()


def test_an_account_that_is_off_has_no_role(approver, browser_of):
    client = browser_of(approver)
    User.objects.update(is_active=False)
    assert not User.objects.with_role("approver").exists()
    assert who(client) is None
    sign_in(client, "approver")
    assert who(client) is None


@pytest.mark.parametrize(
    ("name", "email", "role", "error", "cause"),
    [
        ("Approver", "new@example.com", "author", Conflict, "already a user"),
        ("new", "APPROVER@example.com", "author", Invalid, "Another account"),
        ("command line", "new@example.com", "author", Invalid, "username"),
        ("new\n", "new@example.com", "author", Invalid, "username"),
        ("new", "nowhere", "author", Invalid, "email"),
        ("new", "new@example.com", "boss", Invalid, 'no role "boss"'),
    ],
)
def test_a_bad_user_is_refused_with_the_cause(approver, name, email, role, error, cause):
    with pytest.raises(error, match=cause):
        add_user(name, email, [role])
    assert User.objects.count() == 1


def test_a_new_user_is_in_the_audit_trail_without_the_password(approver):
    entry = AuditEntry.objects.get()
    assert (entry.by, entry.kind, entry.subject) == ("command line", "user.added", "approver")
    assert entry.data["is_approver"] is True
    assert approver.password not in str(entry.data)


@pytest.mark.parametrize("login", ["approver", "Approver@Example.com"])
def test_people_sign_in_by_name_or_address(client, approver, login):
    sign_in(client, login)
    assert who(client) == "approver"


def test_guessing_locks_a_name_whatever_the_address_or_host(client, approver):
    for number in range(5):
        sign_in(client, "approver", "wrong", REMOTE_ADDR=f"192.0.2.{number}", HTTP_HOST=f"localhost:{9000 + number}")
    assert "Too many failed" in sign_in(client, "approver").text
    assert who(client) is None


def test_a_reset_link_works_once_and_ignores_the_host_header(client, approver, settings):
    settings.EMAIL_CONFIGURED = True
    client.post(reverse("account_reset_password"), {"email": approver.email}, HTTP_HOST="localhost:6666")
    link = link_in(private_mail(approver.email)[0])
    assert link.startswith(settings.PLANPIN_URL + "/")
    choose_password(client, link, "quite another long phrase")
    assert "has been used" in client.get(link, follow=True).text
    sign_in(client, "approver", PASSWORD)
    assert who(client) is None
    sign_in(client, "approver", "quite another long phrase")
    assert who(client) == "approver"


def test_a_reset_does_not_say_who_has_an_account(client, approver, settings):
    settings.EMAIL_CONFIGURED = True
    known, unknown = (
        client.post(reverse("account_reset_password"), {"email": email}, follow=True)
        for email in (approver.email, "nobody@example.com")
    )
    assert known.text == unknown.text
    assert private_mail("nobody@example.com") == []


def test_with_no_mail_the_reset_page_says_what_to_do(client):
    assert "planpin user link" in client.get(reverse("account_reset_password")).text


def test_a_new_password_ends_other_sessions(client, approver, browser_of):
    elsewhere = browser_of(approver)
    choose_password(client, password_link(approver), "quite another long phrase")
    assert who(elsewhere) is None


def test_a_changed_address_takes_nothing_with_it(client, approver):
    link = password_link(approver)
    change_email(approver, "New@example.com")
    assert "has been used" in client.get(link, follow=True).text
    sign_in(client, "approver@example.com")
    assert who(client) is None
    sign_in(client, "new@example.com")
    assert who(client) == "approver"


def test_a_lost_second_factor_can_be_removed(client, approver):
    give_app(approver)
    remove_second_factors(approver)
    sign_in(client, "approver")
    assert who(client) == "approver"
    assert AuditEntry.objects.first().kind == "second_factor.reset"
