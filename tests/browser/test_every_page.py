"""axe, the content security policy and the width of a phone, on every page of the console."""

from datetime import timedelta

import pytest
from django.urls import reverse
from django.utils import timezone

from console.approvals import deputies, standing
from console.approvals.links import make_link
from console.web.urls import urlpatterns
from tests.support.deciding import approve, rule
from tests.support.holds import Holds, invoices
from tests.support.people import people  # noqa: F401

pytestmark = [pytest.mark.browser, pytest.mark.slow]

KINDS = ("unknown_plan", "checkpoint", "budget", "drift", "failures", "unknown_outcome", "judge", "blocked_task")
DOWNLOADS = {"runs_export", "run_results", "node_results", "run_receipt", "audit_export"}
BUTTONS = {"end_delegation"}
# test_authoring.py and test_questions_search_statements.py check the pages under these.
ELSEWHERE = ("start/", "workflows/", "catalog/", "schedules/", "statements/")


def test_no_page_has_a_violation_in_either_theme(engine, people, open_page, check_page):  # noqa: F811
    holds = Holds(engine, people)
    page = open_page(people.approver)
    people.approver.set_roles(["approver", "author"])
    done = holds.finish(holds.plan(), comment="Checked.")
    requests = {kind: getattr(holds, kind)() for kind in KINDS}
    active, asked = holds.standing("weekly"), holds.standing()
    standing.decide(active.pk, by=people.second, decision="approve", digest=active.digest, via="page", proof="sign_in")
    link = make_link(holds.overrun(), people.approver)
    deputies.name(people.approver, people.second, timezone.now(), timezone.now() + timedelta(days=7))
    rule(quorum=2)
    narrowed = holds.plan(invoices(900, 1000, 1100, 1200, 90_000), name="A" * 120)
    approve(narrowed, people.second, comment="Not the last.", parts={"charge": {"exclude": [4]}})

    pages = [
        *((name,) for name in ("overview", "queue", "runs", "audit", "standing_list", "standing_new", "deputy")),
        ("search",),
        *(("request", request.pk) for request in (*requests.values(), narrowed, done.holds.get())),
        *(("standing", each.pk) for each in (active, asked)),
        ("run", done.pk),
        ("run", requests["failures"].hold.run_id),
        ("run_items", requests["failures"].hold.run_id, 0),
        ("run_action", done.pk, "undo"),
        ("link", "unknown"),
    ]
    assert {name for name, *_ in pages} | DOWNLOADS | BUTTONS == {
        route.name for route in urlpatterns if not str(route.pattern).startswith(ELSEWHERE)
    }
    urls = [reverse(name, args=args) for name, *args in pages]
    page.route("**/htmx-*.js", lambda route: route.fulfill(body=""))  # no poll redraws a page while axe reads it
    for url in [*urls, link, reverse("standing_new") + "?workflow=monthly", "/nowhere/"]:
        assert page.goto(url).status == (404 if url in ("/nowhere/", "/l/unknown/") else 200), url
        page.evaluate("document.querySelectorAll('main details').forEach((part) => { part.open = true })")
        for width, scheme in ((1280, "light"), (360, "dark")):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            check_page(page)
