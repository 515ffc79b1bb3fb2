"""Against a real OpenID Connect server, built on Authlib, on loopback."""

import runpy
import socket
from contextlib import contextmanager
from datetime import timedelta
from urllib.parse import parse_qs, urlsplit

import oidc_provider_mock
import pytest
import time_machine
import urllib3
from django.test import Client
from django.urls import reverse

from console.accounts.identities import identity_in, verified_address
from console.accounts.people import unlink_sign_on
from console.config import account_settings
from console.models.accounts import User
from console.models.audit import AuditEntry
from tests.support.accounts import give_app, sign_in, who

START = "/account/sso/start/"
CLAIMS = {"email": "Approver@example.com", "email_verified": True}


@contextmanager
def provider_running():
    with pytest.MonkeyPatch.context() as patch, oidc_provider_mock.run_server_in_thread() as server:
        patch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
        yield f"http://127.0.0.1:{server.server_port}"


@pytest.fixture(scope="module")
def issuer():
    with provider_running() as url:
        yield url


@pytest.fixture
def configure(monkeypatch, settings):
    """Sets the variables that an operator would, and reads the settings again."""

    def from_environment(url):
        for name, value in {"URL": url, "CLIENT_ID": "planpin", "CLIENT_SECRET": "secret", "NAME": "Work"}.items():
            monkeypatch.setenv(f"PLANPIN_OIDC_{name}", value)
        read = runpy.run_path(account_settings.__file__)
        settings.SOCIALACCOUNT_PROVIDERS, settings.SSO_NAME = read["SOCIALACCOUNT_PROVIDERS"], read["SSO_NAME"]

    return from_environment


@pytest.fixture
def vouch(issuer, configure):
    """Takes a browser to the provider as `subject`, and returns the address that it is sent back to."""
    configure(issuer)

    def go(client, subject="1", query="", issuer=issuer, **claims):
        configure(issuer)
        claims = {name: value for name, value in (CLAIMS | claims).items() if value is not None}
        urllib3.request("PUT", f"{issuer}/users/{subject}", json=claims)
        there = client.post(START + query).url
        assert parse_qs(urlsplit(there).query)["code_challenge_method"] == ["S256"]
        answer = urllib3.PoolManager().request(
            "POST", there, fields={"sub": subject}, encode_multipart=False, redirect=False
        )
        assert answer.status == 302, answer.data
        return answer.headers["Location"]

    return go


def test_a_verified_address_opens_its_account_and_leaves_the_password(client, approver, vouch):
    assert "Sign in with Work" in client.get(reverse("account_login")).text
    assert client.get(vouch(client, query="?next=/runs/")).url == "/runs/"
    assert who(client) == "approver"
    assert AuditEntry.objects.first().kind == "sign_on.linked"
    other = Client()
    sign_in(other, "approver")
    assert who(other) == "approver"


@pytest.mark.parametrize("verified", [False, "false", None])
def test_an_unverified_address_takes_no_account(client, approver, vouch, verified):
    assert "has not verified" in client.get(vouch(client, email_verified=verified)).text
    assert who(client) is None


@pytest.mark.parametrize(("vouched", "address"), [(True, "a@example.com"), ("1", "a@example.com"), (False, None)])
def test_entras_word_on_the_domain_verifies_the_address_in_the_same_token(vouched, address):
    answer = {"userinfo": {"email": "other@example.com"}, "id_token": {"email": "a@example.com", "xms_edov": vouched}}
    assert verified_address(answer) == address


def test_user_info_about_someone_else_names_nobody():
    assert identity_in({"id_token": {"iss": "https://example.com", "sub": "1"}, "userinfo": {"sub": "2"}}) is None


def test_there_is_no_sign_up(client, approver, vouch):
    page = client.get(vouch(client, email="stranger@example.com", preferred_username="approver"))
    assert page.status_code == 403
    assert who(client) is None
    assert User.objects.count() == 1


def test_an_account_stays_with_the_first_identity(client, approver, vouch):
    client.get(vouch(client, "1"))
    heir, renamed = Client(), Client()
    heir.get(vouch(heir, "2"))
    renamed.get(vouch(renamed, "1", email="renamed@example.com"))
    assert (who(heir), who(renamed)) == (None, "approver")


def test_another_issuers_subject_of_the_same_name_is_another_person(client, approver, vouch):
    client.get(vouch(client))
    with provider_running() as other:
        namesake = Client()
        assert namesake.get(vouch(namesake, issuer=other, email="stranger@example.com")).status_code == 403
        assert "another identity" in namesake.get(vouch(namesake, issuer=other)).text and who(namesake) is None
        unlink_sign_on(approver)
        namesake.get(vouch(namesake, issuer=other))
    assert (who(namesake), who(client)) == ("approver", None)


def test_with_no_word_on_the_address_a_person_links_their_identity_from_inside(client, approver, vouch):
    assert "link single sign-on on your account page" in client.get(vouch(client, email_verified=None)).text
    sign_in(client, "approver")
    assert reverse("link_sign_on") in client.get(reverse("account")).text
    assert 'name="process" value="connect"' in client.get(reverse("link_sign_on")).text
    assert client.get(vouch(client, query="?process=connect", email_verified=None)).url == reverse("account")
    later, other = Client(), Client()
    later.get(vouch(later, email_verified=None))
    other.get(vouch(other, "2", email_verified=None))
    assert (who(later), who(other)) == ("approver", None)
    assert client.get(vouch(client, "2", query="?process=connect")).status_code == 403


def test_linking_asks_for_the_password_again_after_a_while(client, approver, vouch):
    sign_in(client, "approver")
    with time_machine.travel(timedelta(minutes=10)):
        assert client.get(reverse("link_sign_on")).url.startswith(reverse("account_reauthenticate"))


def test_a_session_that_was_found_open_cannot_attach_an_identity(approver, browser_of, vouch):
    client = browser_of(approver)
    assert client.get(vouch(client, query="?process=connect", email="stranger@example.com")).status_code == 403
    assert not approver.socialaccount_set.exists()


def test_an_answer_is_good_only_in_the_browser_that_asked(client, approver, vouch):
    other = Client()
    other.get(vouch(client))
    assert who(other) is None


def test_an_account_that_is_off_stays_shut(client, approver, vouch):
    client.get(vouch(client))
    User.objects.update(is_active=False)
    again = Client()
    assert again.get(vouch(again)).url == reverse("account_inactive")


def test_the_second_factor_is_still_asked_for(client, approver, vouch):
    give_app(approver)
    assert client.get(vouch(client)).url == reverse("mfa_authenticate")
    assert who(client) is None


def test_someone_with_no_password_confirms_through_the_provider(approver, browser_of, vouch):
    approver.set_unusable_password()
    approver.save()
    client = browser_of(approver)
    confirm = client.get(reverse("mfa_activate_totp"), follow=True)
    assert "Sign in with Work" in confirm.text
    back = client.get(vouch(client, query="?" + confirm.request["QUERY_STRING"]), follow=True)
    assert "Scan this" in back.text


def test_a_provider_that_is_down_gives_a_page(client, configure):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        configure(f"http://127.0.0.1:{unheard.getsockname()[1]}")
        page = client.post(START)
    assert page.status_code == 502
    assert "did not answer" in page.text
