"""What the first release stored about people, once it has been migrated."""

from importlib import import_module

from allauth.socialaccount.models import SocialAccount
from django.apps import apps

from console.accounts.identities import identity_key
from console.accounts.people import password_link
from console.accounts.tokens import issue_token
from console.models.accounts import ApiToken, User
from tests.support.accounts import who
from tests.support.people import person

migration = import_module("console.migrations.0003_format_2_data")


def test_only_those_who_were_already_inactive_lose_what_they_held(client, browser_of):
    held = {}
    for name in ("leaver", "stayer"):
        user = person(name, "author")
        issue_token(user, "script")
        browser = browser_of(user)
        held[name] = browser, password_link(user)
    User.objects.filter(username="leaver").update(is_active=False)
    migration.end_access_of_inactive_people(apps, None)
    User.objects.update(is_active=True)
    assert [who(browser) for browser, _ in held.values()] == [None, "stayer"]
    assert [client.get(link).status_code for _, link in held.values()] == [200, 302]  # a live link leads on to its form
    assert ApiToken.objects.get(revoked_at=None).user.username == "stayer"


def test_a_linked_identity_is_bound_to_the_issuer_that_it_last_came_from(approver, monkeypatch):
    monkeypatch.setenv("PLANPIN_OIDC_URL", "https://new.example.com")
    claims = {"id_token": {"iss": "https://old.example.com/", "sub": "1"}}
    SocialAccount.objects.create(user=approver, provider="sso", uid="1", extra_data=claims)
    migration.bind_identities_to_their_issuers(apps, None)
    assert SocialAccount.objects.get().uid == identity_key("https://old.example.com", "1")
