"""The system's Chromium against a live server.

`open_page(user, phone=, script=, dark=)` gives a page whose relative addresses go to the live server.
`check_page(page)` fails on an axe violation or on a page wider than its window.
A script error or a breach of the content security policy on any page fails the test.
"""

import shutil

import pytest
from axe_playwright_python.sync_playwright import Axe
from django.conf import settings as django_settings
from django.test import Client
from playwright.sync_api import sync_playwright

PHONE = {"width": 360, "height": 740}
DESK = {"width": 1280, "height": 860}
# Chromium would otherwise emulate a graphics card, and start several processes for its own toolbar in each window.
UNUSED = "WebUIOmniboxPopup,WebUIOmniboxAimPopup,PreloadTopChromeWebUI,SpareRendererForSitePerProcess,RenderDocument"
LEAN = ["--disable-gpu", f"--disable-features={UNUSED},HttpsUpgrades,PaintHolding,OptimizationHints,MediaRouter"]
# Without preloading, axe fetches no style sheets of its own, which the policy would refuse.
VIOLATIONS = """async () => {
    const { violations } = await axe.run({ resultTypes: ["violations"], preload: false });
    return violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`));
}"""


@pytest.fixture(scope="module")
def chromium():
    """For a module, not the session: Playwright keeps an event loop running in this thread while it is open."""
    names = ("chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        pytest.skip("needs Chromium on the PATH")
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
        browser = playwright.chromium.launch(executable_path=path, args=LEAN)
        yield browser
        browser.close()


@pytest.fixture
def new_page(chromium):
    """Pages on any server: `new_page(base_url, …)`."""
    contexts, faults = [], []

    def note(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    def make(base_url, *, phone=False, script=True, dark=False, **options):
        context = chromium.new_context(
            base_url=base_url,
            viewport=PHONE if phone else DESK,
            has_touch=phone,
            java_script_enabled=script,
            color_scheme="dark" if dark else "light",
            **options,
        )
        contexts.append(context)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", note)
        return page

    yield make
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def open_page(live_server, transactional_db, settings, new_page):
    settings.PLANPIN_URL = live_server.url
    settings.ALLOWED_HOSTS = [*settings.ALLOWED_HOSTS, "localhost"]

    def make(user=None, **options):
        page = new_page(live_server.url, **options)
        if user is not None:
            client = Client()
            client.force_login(user)
            name = django_settings.SESSION_COOKIE_NAME
            page.context.add_cookies([{"name": name, "value": client.cookies[name].value, "url": live_server.url}])
        return page

    return make


@pytest.fixture(scope="session")
def check_page():
    axe = Axe()

    def check(page):
        if not page.evaluate("'axe' in window"):
            page.evaluate(f"{axe.axe_script}\n;0")
        assert page.evaluate(VIOLATIONS) == [], page.url
        spare = page.evaluate("document.documentElement.clientWidth - document.documentElement.scrollWidth")
        assert spare >= 0, f"{page.url} is {-spare} px wider than its window"

    return check
