import pytest

from console.accounts.people import password_link
from console.accounts.setup import setup_link
from engine import api
from engine.models import Installation
from tests.support.accounts import PASSWORD, code_of
from tests.support.people import person

pytestmark = [pytest.mark.browser, pytest.mark.slow]


@pytest.fixture(autouse=True)
def keys(transactional_db):
    api.prepare_keys()


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name)).first.click()


def sign_in(page):
    page.goto("/account/")
    page.get_by_label("Username or e-mail address").fill("approver")
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Sign in")


def test_setting_up_on_a_phone(open_page, check_page):
    page = open_page(phone=True)
    page.goto(setup_link())
    page.get_by_label("Username").fill("owner")
    page.get_by_label("E-mail address").fill("owner@example.com")
    page.get_by_label("Password").fill("short")
    page.get_by_label("Only me").check()
    press(page, "Set up Planpin")
    check_page(page)
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Set up Planpin")
    assert page.locator("h1").inner_text() == "Admin panel"
    assert Installation.get().solo


def test_from_an_invitation_to_an_authenticator_app_and_a_token(open_page, check_page):
    page = open_page(dark=True)
    page.goto(password_link(person("approver", "approver")))
    check_page(page)
    for box in page.locator("input[type=password]").all():
        box.fill(PASSWORD)
    press(page, "Save the password")
    press(page, "Sign in")
    check_page(page)
    sign_in(page)
    press(page, "Add an authenticator app")
    check_page(page)
    page.locator("[name=code]").fill(code_of(page.locator("#key").inner_text()))
    press(page, "Add the app")
    assert page.locator(".codes li").count() == 10
    check_page(page)
    press(page, "Continue")
    page.get_by_label("What is the token for?").fill("laptop")
    press(page, "Make a token")
    assert page.locator("#new-token").inner_text().startswith("planpin_")
    check_page(page)


def test_a_passkey_is_added_steps_a_session_up_and_guards_the_next_sign_in(open_page, check_page):
    person("approver", "approver", password=PASSWORD)
    page = open_page()
    devtools = page.context.new_cdp_session(page)
    devtools.send("WebAuthn.enable")
    device = {"protocol": "ctap2", "transport": "internal", "hasUserVerification": True, "isUserVerified": True}
    devtools.send("WebAuthn.addVirtualAuthenticator", {"options": device})
    sign_in(page)

    page.goto("/account/second-factor/?next=/queue/")
    check_page(page)
    press(page, "Add a passkey")
    check_page(page)
    press(page, "Add the passkey")
    press(page, "Continue")
    check_page(page)
    press(page, "Use a passkey")
    assert page.url.endswith("/queue/")

    page.context.clear_cookies()
    sign_in(page)
    check_page(page)
    press(page, "Use a passkey")
    assert page.locator("h1").inner_text() == "Your account"
    press(page, "Remove")
    press(page, "Remove the passkey")
    assert "You have none" in page.locator("main").inner_text()
