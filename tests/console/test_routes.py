"""Every route against every kind of visitor.

A new route fails `test_every_route_is_in_the_table` until it has a line in ROUTES that says who may GET it and who may
POST to it. A new name in braces needs a value in `world`.
"""

import re
from collections import defaultdict
from datetime import timedelta
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest
from django.db import connection, transaction
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import URLResolver, get_resolver, reverse
from django.utils import timezone
from django.utils.regex_helper import normalize

from console.accounts.tokens import issue_token
from console.approvals import standing
from console.approvals.links import make_link
from console.models.accounts import ROLES, User
from console.models.approvals import ApprovalRequest
from console.models.schedules import Schedule
from console.runs import commands
from console.schedules import managing
from console.web.request_page import seal_of
from console.workflows.saved import save_workflow
from engine import api
from engine.core.data import dumps
from engine.core.sizes import Size
from engine.models import Budget, Connection, Installation
from tests.support.deciding import open_request, reject
from tests.support.flows import charge, customers, flow
from tests.support.people import owning, person

# The visitor `author` owns the run, the schedule and the standing approval. `roleless` is signed in and has no role.
AUTHOR, APPROVER, ADMIN, MEMBERS = {"author"}, {"approver"}, {"admin"}, set(ROLES)
ANYONE = MEMBERS | {"roleless", "anonymous"}
NO = None  # the route does not take that method
BOOKKEEPING = re.compile(r'[A-Z ]+"(console_cacheentry|console_apitoken" SET "last_used_at)"')

ROUTES = {
    # Signing in
    "/setup/{token}/": (ANYONE, ANYONE),
    "/account/sign-in/": (ANYONE, ANYONE),
    "/account/sign-in/second-factor/": (ANYONE, ANYONE),
    "/account/sign-out/": (ANYONE, ANYONE),
    "/account/inactive/": (ANYONE, NO),
    "/account/reset/": (ANYONE, ANYONE),
    "/account/reset/sent/": (ANYONE, NO),
    "/account/reset/done/": (ANYONE, NO),
    "/account/reset/{uidb36}-{key}/": (ANYONE, ANYONE),
    "/account/sign-on/cancelled/": (ANYONE, NO),
    "/account/{provider_id}/start/": (ANYONE, ANYONE),
    "/account/{provider_id}/callback/": (ANYONE, ANYONE),
    # One's own account
    "/account/": (MEMBERS, MEMBERS),
    "/account/tokens/{token_id}/revoke/": (NO, MEMBERS),
    "/account/password/": (MEMBERS, MEMBERS),
    "/account/password/first/": (MEMBERS, MEMBERS),
    "/account/confirm/password/": (MEMBERS, MEMBERS),
    "/account/confirm/code/": (MEMBERS, MEMBERS),
    "/account/confirm/passkey/": (MEMBERS, MEMBERS),
    "/account/sign-on/link/": (MEMBERS, MEMBERS),
    "/account/second-factor/": (MEMBERS, MEMBERS),
    "/account/app/add/": (MEMBERS, MEMBERS),
    "/account/app/remove/": (MEMBERS, MEMBERS),
    "/account/passkeys/add/": (MEMBERS, MEMBERS),
    "/account/passkeys/{pk}/remove/": (MEMBERS, MEMBERS),
    "/account/recovery-codes/": (MEMBERS, NO),
    "/account/recovery-codes/new/": (MEMBERS, MEMBERS),
    "/account/slack/": (APPROVER, APPROVER),
    "/slack/": (NO, set()),  # only Slack's signature opens it
    # Requests and runs
    "/": (MEMBERS, NO),
    "/queue/": (MEMBERS, NO),
    "/queue/{request_id}/": (MEMBERS, APPROVER),
    "/l/{token}/": (ANYONE, ANYONE),
    "/runs/": (MEMBERS, NO),
    "/runs/export/": (MEMBERS, NO),
    "/runs/{run_id}/": (MEMBERS, NO),
    "/runs/{run_id}/nodes/{position}/": (MEMBERS, NO),
    "/runs/{run_id}/nodes/{position}/results/": (MEMBERS, NO),
    "/runs/{run_id}/results/": (MEMBERS, NO),
    "/runs/{run_id}/receipt/": (MEMBERS, NO),
    "/runs/{run_id}/do/{verb}/": (AUTHOR | APPROVER | ADMIN, AUTHOR | APPROVER | ADMIN),
    "/search/": (MEMBERS, NO),
    "/statements/": (MEMBERS, NO),
    "/statements/{connection}/": (MEMBERS, AUTHOR | APPROVER | ADMIN),
    "/standing/": (MEMBERS, NO),
    "/standing/new/": (AUTHOR, AUTHOR),
    "/standing/{standing_id}/": (MEMBERS, APPROVER),
    "/deputy/": (APPROVER, APPROVER),
    "/deputy/{delegation_id}/end/": (NO, APPROVER),
    "/audit/": (MEMBERS, NO),
    "/audit/export/": (MEMBERS, NO),
    # Authoring
    "/start/": (AUTHOR, AUTHOR),
    "/start/{workflow_id}/": (AUTHOR, AUTHOR),
    "/workflows/": (MEMBERS, NO),
    "/workflows/schema.json": (MEMBERS, NO),
    "/workflows/new/": (AUTHOR, AUTHOR),
    "/workflows/plan/": (NO, AUTHOR),
    "/workflows/{workflow_id}/": (MEMBERS, NO),
    "/workflows/{workflow_id}/edit/": (AUTHOR, AUTHOR),
    "/catalog/": (MEMBERS, NO),
    "/schedules/": (MEMBERS, NO),
    "/schedules/new/{workflow_id}/": (AUTHOR, AUTHOR),
    "/schedules/{schedule_id}/": (MEMBERS, NO),
    "/schedules/{schedule_id}/edit/": (AUTHOR, AUTHOR),
    "/schedules/{schedule_id}/{verb}/": (NO, AUTHOR | APPROVER | ADMIN),
    # Operations. /metrics has a token of its own, and /practice/ answers only in the demo.
    "/healthz": (ANYONE, ANYONE),
    "/metrics": (set(), NO),
    "/status/": (MEMBERS, NO),
    "/status/writes/": (NO, ADMIN),
    "/practice/": (NO, NO),
    "/practice/mailbox/": (NO, NO),
    "/practice/samples/{name}": (NO, NO),
    "/practice/sign-in/": (NO, NO),
    # The API
    "/api/v1/": (NO, NO),
    "/api/v1/schema/": (ANYONE, NO),
    "/api/v1/plans/": (NO, AUTHOR),
    "/api/v1/runs/": (MEMBERS, AUTHOR),
    "/api/v1/runs/{run_id}/": (MEMBERS, NO),
    "/api/v1/runs/{run_id}/cancel/": (NO, AUTHOR | APPROVER | ADMIN),
    "/api/v1/runs/{run_id}/pause/": (NO, AUTHOR | APPROVER | ADMIN),
    "/api/v1/runs/{run_id}/resume/": (NO, AUTHOR | APPROVER | ADMIN),
    "/api/v1/runs/{run_id}/reconcile/": (NO, AUTHOR | APPROVER | ADMIN),
    "/api/v1/runs/{run_id}/retry/": (NO, AUTHOR | ADMIN),
    "/api/v1/runs/{run_id}/undo/": (NO, AUTHOR),
    "/api/v1/runs/{run_id}/gateway/": (NO, AUTHOR),
    "/api/v1/runs/{run_id}/finish/": (NO, AUTHOR),
    "/api/v1/runs/{run_id}/effects/": (MEMBERS, NO),
    "/api/v1/runs/{run_id}/items/": (MEMBERS, NO),
    "/api/v1/runs/{run_id}/events/": (MEMBERS, NO),
    "/api/v1/runs/{run_id}/attempts/": (MEMBERS, NO),
    "/api/v1/runs/{run_id}/output/": (MEMBERS, NO),
    "/api/v1/runs/{run_id}/receipt/": (MEMBERS, NO),
    "/api/v1/effects/": (MEMBERS, NO),
    "/api/v1/approvals/": (MEMBERS, NO),
    "/api/v1/approvals/{request_id}/": (MEMBERS, NO),
    "/api/v1/approvals/{request_id}/items.csv": (MEMBERS, NO),
    "/api/v1/approvals/{request_id}/decisions/": (NO, APPROVER),
    "/api/v1/approvals/{request_id}/comments/": (MEMBERS, AUTHOR | APPROVER),
    "/api/v1/standing-approvals/": (MEMBERS, AUTHOR),
    "/api/v1/standing-approvals/{standing_id}/": (MEMBERS, NO),
    "/api/v1/standing-approvals/{standing_id}/decisions/": (NO, APPROVER),
    "/api/v1/standing-approvals/{standing_id}/revoke/": (NO, AUTHOR | APPROVER | ADMIN),
    "/api/v1/workflows/": (MEMBERS, AUTHOR),
    "/api/v1/workflows/{name}/": (MEMBERS, NO),
    "/api/v1/schedules/": (MEMBERS, AUTHOR),
    "/api/v1/schedules/{schedule_id}/": (MEMBERS, AUTHOR),
    "/api/v1/schedules/{schedule_id}/pause/": (NO, AUTHOR | APPROVER | ADMIN),
    "/api/v1/schedules/{schedule_id}/resume/": (NO, AUTHOR),
    "/api/v1/schedules/{schedule_id}/delete/": (NO, AUTHOR | ADMIN),
    "/api/v1/actions/": (MEMBERS, NO),
}


# What each narrowed token may do in the API. A route that is not here must refuse them all.
# `submit` is the author's own, `one workflow` is theirs for "pay", and `elsewhere` is theirs for another workflow.
# `colleague` has the scope submit and every role, but the run is not theirs.
SUBMITTERS = {"submit", "one workflow", "elsewhere", "colleague"}
OWN_RUN = {"read", "submit", "one workflow"}
NARROWED = {
    "POST plans/": {"read", "submit", "colleague", "save"},
    "GET runs/": {"read", *SUBMITTERS},
    "POST runs/": {"submit", "colleague"},
    **{
        f"GET runs/{{run_id}}/{part}": OWN_RUN
        for part in ("", "effects/", "items/", "events/", "attempts/", "output/", "receipt/")
    },
    **{f"POST runs/{{run_id}}/{verb}/": {"submit"} for verb in commands.VERBS},
    **{f"POST runs/{{run_id}}/{verb}/": {"submit", "one workflow"} for verb in ("gateway", "finish")},
    "GET effects/": {"read", *SUBMITTERS},
    "GET approvals/": {"read", "decide"},
    "GET approvals/{request_id}/": OWN_RUN | {"decide"},
    "GET approvals/{request_id}/items.csv": OWN_RUN | {"decide"},
    "POST approvals/{request_id}/decisions/": {"decide"},
    "GET approvals/{request_id}/comments/": OWN_RUN | {"decide"},
    "POST approvals/{request_id}/comments/": {"decide", "submit", "one workflow"},
    "GET standing-approvals/": {"read", "decide"},
    "POST standing-approvals/": {"save"},
    "GET standing-approvals/{standing_id}/": {"read", "decide"},
    "POST standing-approvals/{standing_id}/decisions/": {"decide"},
    "POST standing-approvals/{standing_id}/revoke/": {"decide"},
    "GET workflows/": {"read", "save", *SUBMITTERS},
    "POST workflows/": {"save"},
    "GET workflows/{name}/": {"read", "save", *SUBMITTERS} - {"elsewhere"},
    **{f"GET schedules/{part}": {"read"} for part in ("", "{schedule_id}/")},
    **{f"POST schedules/{{schedule_id}}/{verb}/": {"save"} for verb in ("pause", "delete")},
    "GET actions/": {"read", "save", "submit", "colleague"},
}


def mounted(patterns=None, prefix="/"):
    """Each route, written as in ROUTES, with its view."""
    for entry in get_resolver().url_patterns if patterns is None else patterns:
        route = prefix + re.sub(r"%\((\w+)\)s", r"{\1}", normalize(entry.pattern.regex.pattern)[0][0])
        if isinstance(entry, URLResolver):
            yield from mounted(entry.url_patterns, route)
        else:
            yield route, entry.callback


def is_api(route):
    return route.startswith("/api/")


def is_admin(route):
    """The admin panel needs no lines in the table: one rule covers every page of it, new ones too."""
    return route.startswith("/admin/")


@pytest.fixture
def world(db, settings, provider):
    settings.PLANPIN_METRICS_TOKEN = "for the metrics alone"
    api.prepare_keys()
    Installation.get()
    Connection.objects.create(name="stripe", provider="stripe", base_url=provider.url)
    people = {role: person(role, role, password="a password") for role in ROLES} | {"roleless": person("roleless")}
    author = people["author"]
    saved = save_workflow("pay", dumps(flow(charge("{{ctx.rows}}"))), by="author").workflow
    run = commands.start(author, "pay", {"rows": customers(1)})
    request, size = ApprovalRequest.objects.get(), Size(1, {"USD": 5000})
    signed = standing.request(
        author,
        "pay",
        submitters=["author"],
        ceilings={"charge": size},
        budget=size,
        period="day",
        expires_at=timezone.now() + timedelta(days=1),
    )
    schedule = Schedule.objects.create(name="daily", workflow=saved, cron="0 9 * * *", time_zone="UTC", owner=author)
    values = {
        "run_id": run.pk,
        "request_id": request.pk,
        "standing_id": signed.pk,
        "schedule_id": schedule.pk,
        "workflow_id": saved.pk,
        "name": saved.name,
        "token": make_link(request, people["approver"]).split("/")[-2],
        "verb": "pause",
        "connection": "stripe",
        "provider_id": "sso",
        **dict.fromkeys(("position", "token_id", "delegation_id", "pk", "uidb36", "key"), 0),
        "object_id": people["viewer"].pk,
    }
    tokens = {name: issue_token(user, "test") for name, user in people.items()}
    return SimpleNamespace(values=values, tokens=tokens, digest=request.digest, standing_digest=signed.digest)


def client_of(visitor, **options):
    client = Client(**options)
    if visitor != "anonymous":
        client.force_login(User.objects.get(username=visitor))
    return client


def visit(world, client, method, route, token=None):
    """The answer, and the statements that changed anything. All is rolled back, the visitor's cookies too."""
    body = {"decision": "approve", "digest": world.standing_digest if "standing" in route else world.digest}
    options = {"headers": {"Authorization": f"Bearer {token}"} if token else {}}
    if method == "POST":
        form = {"data": body | {"offer": seal_of(api.Terms())}}
        options |= {"data": body, "content_type": "application/json"} if is_api(route) else form
    cookies = {name: cookie.value for name, cookie in client.cookies.items()}
    connection.queries_log.clear()
    with transaction.atomic(), CaptureQueriesContext(connection) as queries:
        answer = getattr(client, method.lower())(route.format(**world.values), **options)
        writes = [query["sql"] for query in queries if query["sql"].startswith(("INSERT", "UPDATE", "DELETE"))]
        transaction.set_rollback(True)
    client.cookies.clear()
    client.cookies.load(cookies)
    return answer, [sql for sql in writes if not BOOKKEEPING.match(sql)]


def refuses(answer):
    to_sign_in = answer.get("Location", "").startswith(reverse("account_login") + "?next=")
    return answer.status_code in (401, 403) or to_sign_in


def test_every_route_is_in_the_table():
    assert {route for route, _ in mounted() if not is_admin(route)} == set(ROUTES)


def test_every_view_says_whom_it_is_for():
    assert [route for route, view in mounted() if not hasattr(view, "required_role")] == []


@pytest.mark.parametrize("visitor", sorted(ANYONE))
def test_each_route_lets_in_exactly_those_whom_the_table_names(world, visitor):
    client, wrong = client_of(visitor), []
    for route, audiences in ROUTES.items():
        token = world.tokens.get(visitor) if is_api(route) or route == "/metrics" else None
        for method, audience in zip(("GET", "POST"), audiences, strict=True):
            answer, writes = visit(world, client, method, route, token)
            if audience is NO:
                right = (refuses(answer) or answer.status_code in (404, 405)) and not writes
            elif visitor in audience:
                right = not refuses(answer) and answer.status_code != 405 and answer.status_code < 500
            else:
                right = refuses(answer) and not writes
            if not right:
                wrong.append(f"{method} {route}: {answer.status_code}, with {len(writes)} writes")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("visitor", sorted(ANYONE - ADMIN))
def test_no_page_of_the_admin_panel_opens_to_anyone_else(world, visitor):
    client = client_of(visitor)
    for route in (route for route, _ in mounted() if is_admin(route)):
        for method in ("GET", "POST"):
            answer, writes = visit(world, client, method, route, world.tokens["admin"])
            assert refuses(answer) and not writes, f"{method} {route}"


def test_a_person_of_another_team_finds_no_trace_of_its_work_on_any_route(world):
    """The same visits are made as a member first, so that a mark which no page shows cannot pass for hidden."""
    author, approver = User.objects.get(username="author"), User.objects.get(username="approver")
    team = owning("stripe", "billing", author, approver)
    decided = commands.start(author, flow(charge("{{ctx.rows}}"), name="Private title"), {"rows": customers(2)})
    reject(open_request(decided), approver, "Private reason")
    schedule = Schedule.objects.get()
    schedule.name, schedule.inputs = "Private schedule", {"rows": customers(1)}
    managing.save(schedule, by=author)
    Budget.objects.create(name="Private budget", scope="connection", target="stripe", period="day", limit=9)
    ids = ("run_id", "request_id", "standing_id", "schedule_id")
    marks = {str(world.values[name])[:8] for name in ids} | {"cus_0"}
    marks |= {f"Private {thing}" for thing in ("title", "reason", "schedule", "budget")}
    outsider = person("outsider", "viewer", "author", "approver")
    owning("elsewhere", "support", outsider)
    client, token = client_of("outsider"), issue_token(outsider, "test")

    def visits():
        for route, audiences in ROUTES.items():
            for method, audience in zip(("GET", "POST"), audiences, strict=True):
                if audience and route != "/l/{token}/":  # the link is a member's own
                    answer, writes = visit(world, client, method, route, token if is_api(route) else None)
                    text = answer.getvalue().decode().replace(route.format(**world.values), "")
                    yield f"{method} {route}", answer.status_code, writes, {mark for mark in marks if mark in text}

    team.members.add(outsider)
    assert set().union(*(found for *_, found in visits())) == marks
    team.members.remove(outsider)
    for where, status, writes, found in visits():
        assert not found, where
        if any(f"{{{name}}}" in where for name in ids):
            assert (status, writes) == (404, []), where
    assert client.get(reverse("status")).context["open_holds"] == client.get(reverse("overview")).context["open"] == 0
    assert "Private title" not in client.get(reverse("runs"), {"q": "Private"}).text


def test_a_narrowed_token_opens_exactly_the_routes_of_its_scope(world):
    author, colleague = User.objects.get(username="author"), person("colleague", *ROLES)
    save_workflow("other", dumps(flow(charge("{{ctx.rows}}"))), by="author")
    tokens = {scope: issue_token(colleague, scope, scopes=[scope]) for scope in ("read", "save", "decide")} | {
        "submit": issue_token(author, "test", scopes=["submit"]),
        "colleague": issue_token(colleague, "test", scopes=["submit"]),
        "one workflow": issue_token(author, "test", workflows=["pay"]),
        "elsewhere": issue_token(author, "test", workflows=["other"]),
    }
    opened = defaultdict(set)
    for route, audiences in ROUTES.items():
        for method, audience in zip(("GET", "POST"), audiences, strict=True):
            for name, token in tokens.items() if is_api(route) and audience and audience != ANYONE else ():
                answer, writes = visit(world, Client(), method, route, token)
                assert answer.status_code < 500
                if answer.status_code != 403 or writes:
                    opened[f"{method} {route.removeprefix('/api/v1/')}"].add(name)
    assert opened == NARROWED


def test_a_session_opens_no_api_route_and_a_token_no_page(world):
    signed_in, anonymous = client_of("author"), client_of("anonymous")
    for route, (readers, posters) in ROUTES.items():
        client, token = (signed_in, None) if is_api(route) else (anonymous, world.tokens["author"])
        for method, audience in (("GET", readers), ("POST", posters)):
            if audience and audience != ANYONE:
                assert refuses(visit(world, client, method, route, token)[0]), f"{method} {route}"


def test_no_form_can_be_posted_from_another_site(world):
    """A mailed link is its own proof, and the health check changes nothing."""
    User.objects.get(username="admin").set_roles(ROLES)
    client = client_of("admin", enforce_csrf_checks=True)
    for route, _ in mounted():
        if not is_api(route) and route not in ("/l/{token}/", "/healthz"):
            answer, writes = visit(world, client, "POST", route)
            assert answer.status_code in (403, 405) and not writes, route


class Inline(HTMLParser):
    """Finds what a strict content security policy would refuse."""

    def __init__(self, html):
        super().__init__()
        self.found = []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        given = defaultdict(str, {name: value or "" for name, value in attrs})
        inline = tag == "script" and not given["src"] and given["type"] != "application/json"
        foreign = tag in ("script", "link") and "//" in given["src"] + given["href"]
        handlers = [name for name, _ in attrs if name == "style" or name.startswith(("on", "hx-on"))]
        if inline or foreign or handlers or tag == "style" or given["href"].startswith("javascript:"):
            self.found.append(self.get_starttag_text())


def test_the_search_for_inline_script_finds_it():
    samples = ["<script>1</script>", "<a onclick=x>", "<p style=x>", "<style>", "<script src=//example.com></script>"]
    assert [len(Inline(sample).found) for sample in samples] == [1] * len(samples)


def test_every_page_has_the_strict_policy_and_no_inline_script(world):
    User.objects.get(username="admin").set_roles(ROLES)
    visits = [(client_of("admin"), dict(mounted())), (client_of("anonymous"), ["/account/sign-in/", "/nowhere/"])]
    pages = 0
    for client, routes in visits:
        for route in routes:
            answer, _ = visit(world, client, "GET", route)
            if route == "/healthz":
                continue
            policy = answer["Content-Security-Policy"]
            assert "default-src 'self'" in policy and "frame-ancestors 'none'" in policy, route
            assert "unsafe" not in policy and "*" not in policy, route
            if answer["Content-Type"].startswith("text/html") and answer.content:
                assert Inline(answer.text).found == [], route
                pages += answer.status_code == 200
    assert pages > 60
