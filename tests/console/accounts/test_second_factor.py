from datetime import timedelta

import pytest
import time_machine
from allauth.mfa.models import Authenticator
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from console.accounts.access import proof_of, step_up_url
from console.accounts.people import add_user, end_sessions, password_link, remove_second_factors
from console.models.audit import AuditEntry
from tests.support.accounts import PASSWORD, choose_password, code_of, give_app, private_mail, sign_in, who


def proof(client):
    return proof_of(client.get(reverse("account")).wsgi_request)


def give_code(client, code):
    return client.post(reverse("mfa_authenticate"), {"code": code})


def test_a_password_alone_no_longer_signs_in(client, approver):
    key = give_app(approver)
    sign_in(client, "approver")
    assert who(client) is None
    give_code(client, code_of(key))
    assert proof(client) == "second_factor"


def test_having_a_factor_is_not_using_it(client, approver):
    sign_in(client, "approver")
    give_app(approver)
    assert proof(client) == "sign_in"


def test_a_factor_proves_nothing_for_the_next_person_in_that_browser(client, approver):
    key = give_app(approver)
    sign_in(client, "approver")
    give_code(client, code_of(key))
    client.force_login(add_user("author", "author@example.com", ["author"]))
    assert proof(client) == "sign_in"


def test_a_code_works_once(client, approver):
    code = code_of(give_app(approver))
    second = Client()
    for each in (client, second):
        sign_in(each, "approver")
        give_code(each, code)
    assert (who(client), who(second)) == ("approver", None)


def test_codes_cannot_be_guessed_at_length(client, approver):
    key = give_app(approver)
    sign_in(client, "approver")
    for _ in range(5):
        give_code(client, code_of(key, periods_ahead=100))
    give_code(client, code_of(key))
    assert who(client) is None


def test_a_password_reset_does_not_pass_by_the_factor(client, approver):
    give_app(approver)
    choose_password(client, password_link(approver))
    sign_in(client, "approver")
    assert who(client) is None


def test_a_password_cannot_remove_or_stand_in_for_a_factor(client, approver):
    sign_in(client, "approver")
    give_app(approver)
    with time_machine.travel(timezone.now() + timedelta(minutes=6)):
        client.post(reverse("account_reauthenticate"), {"password": PASSWORD})
        for page in ("mfa_deactivate_totp", "mfa_generate_recovery_codes", "mfa_add_webauthn"):
            assert client.post(reverse(page)).url.startswith(reverse("mfa_reauthenticate"))
        assert proof(client) == "sign_in"
    assert Authenticator.objects.count() == 1


def test_stepping_up_enrols_then_asks_for_a_code_then_goes_back(client, approver):
    sign_in(client, "approver")
    assert "Add an authenticator app" in client.get(step_up_url("/queue/?page=2")).text
    key = client.get(reverse("mfa_activate_totp")).context["form"].secret
    codes = client.post(reverse("mfa_activate_totp"), {"code": code_of(key)}, follow=True)
    assert f'href="{reverse("step_up")}"' in codes.text
    assert key not in str(list(Authenticator.objects.values()))

    ask = client.get(reverse("step_up")).url
    assert client.post(ask, {"code": code_of(key, periods_ahead=1)}).url == "/queue/?page=2"
    assert proof(client) == "second_factor"


def test_a_new_factor_is_audited_and_its_owner_told(client, approver, settings, django_capture_on_commit_callbacks):
    settings.EMAIL_CONFIGURED = True
    sign_in(client, "approver")
    key = client.get(reverse("mfa_activate_totp")).context["form"].secret
    with django_capture_on_commit_callbacks(execute=True):
        client.post(reverse("mfa_activate_totp"), {"code": code_of(key)})
    assert AuditEntry.objects.first().kind == "second_factor.added"
    assert "authenticator app was added" in private_mail(approver.email)[0]


@pytest.mark.parametrize("elsewhere", ["https://example.com/", "//example.com/", "/\\example.com", "overview"])
def test_stepping_up_leads_only_to_this_console(client, approver, elsewhere):
    key = give_app(approver)
    sign_in(client, "approver")
    give_code(client, code_of(key))
    assert client.get(step_up_url(elsewhere)).url == reverse("account")


def signed_in_with(key, periods_ahead=0):
    client = Client()
    sign_in(client, "approver")
    give_code(client, code_of(key, periods_ahead))
    assert proof(client) == "second_factor"
    return client


def test_a_reset_ends_the_sessions_that_the_factor_vouched_for(approver):
    client = signed_in_with(give_app(approver))
    remove_second_factors(approver)
    assert who(client) is None


def test_removing_a_factor_ends_every_session_but_the_one_that_removed_it(approver):
    key = give_app(approver)
    other, own = signed_in_with(key), signed_in_with(key, 1)
    own.post(reverse("mfa_deactivate_totp"))
    assert (who(other), who(own), Authenticator.objects.count()) == (None, "approver", 0)


def test_a_sign_in_that_waits_for_its_code_ends_with_the_sessions(client, approver):
    key = give_app(approver)
    sign_in(client, "approver")
    end_sessions(approver)
    give_code(client, code_of(key))
    assert who(client) is None
