import base64
import json
import uuid
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from engine import api
from engine.models import Attempt, Effect, Run, Step
from tests.support.deciding import charged, overrun, rule
from tests.support.flows import FETCH, charge, customers, flow, hook
from tests.support.manual import examples

KNOWN = flow(charge("{{ctx.rows}}"))
EXPIRY = (timezone.now() + timedelta(days=30)).isoformat()


def submit(calls, count=2, workflow=KNOWN, **more):
    return calls.author.post("runs/", {"workflow": workflow, "inputs": {"rows": customers(count)}, **more}, 201)


def usd(count):
    return {"count": count, "spend": {"USD": count * 5000}}


def test_a_run_is_planned_held_approved_in_part_and_read_back(calls, provider):
    provider.rows = customers(5)
    run = submit(calls, workflow=flow(FETCH, charge(bound=1)))
    assert (run["state"], run["plan"]["count"], run["pins"]) == (
        "awaiting_approval",
        {"kind": "at_most", "value": 1},
        [],
    )
    calls.author.decide(run, status=403)
    assert calls.approver.decide(run)["state"] == "approved"
    assert charged(provider) == []
    (request,) = calls.viewer.every("approvals/?state=open")
    assert (request["kind"], request["node"], request["approved"], request["requested"]) == (
        "overrun",
        "charge",
        usd(1),
        usd(5),
    )
    assert calls.approver.decide(run, limit={"count": 3}, exclude=[0])["size"] == usd(3)
    assert charged(provider) == ["cus_1", "cus_2", "cus_3"]
    done = calls.viewer.get(f"runs/{run['id']}/")
    assert (done["state"], done["spent"], len(done["pins"]), done["open_request"]) == (
        "partial",
        {"USD": 15_000},
        2,
        None,
    )
    effects = calls.viewer.every(f"runs/{run['id']}/effects/?page_size=2")
    assert [effect["state"] for effect in effects] == ["skipped", "succeeded", "succeeded", "succeeded", "skipped"]
    events = calls.viewer.every(f"runs/{run['id']}/events/?page_size=3")
    assert [event["number"] for event in events] == list(range(events[0]["number"], events[-1]["number"] + 1))
    assert events[-1]["kind"] == "run.ended"


def test_a_mistyped_term_is_refused_and_grants_nothing(calls, provider):
    run = submit(calls)
    assert calls.approver.decide(run, status=400, limt={"count": 1})["problems"][0]["place"] == "limt"
    calls.approver.decide(run, status=400, parts={"charge": {"limit": {"count": -1}}})
    calls.approver.decide(run, status=409, digest="0" * 64)
    assert charged(provider) == []


def test_terms_that_are_null_or_only_their_defaults_say_nothing(calls, provider):
    rule(quorum=2)
    run = submit(calls, files=None)
    address = f"approvals/{run['open_request']}/"
    digest = calls.viewer.get(address)["digest"]
    calls.approver.decide(run, limit=None, ceilings=None, outcomes=None, parts=None, comment=None)
    calls.second.decide(run, digest=digest, exclude=[], rest="skip")
    assert charged(provider) == ["cus_0", "cus_1"]


def test_default_terms_sign_a_narrowed_proposal_and_do_not_widen_it(calls, people, provider):
    run = {"id": str(overrun(people, provider, 5).hold.run_id)}
    rule(quorum=2)
    calls.approver.decide(run, limit={"count": 2})
    calls.second.decide(run, exclude=[], rest="skip")
    assert charged(provider) == ["cus_0", "cus_1"]


@pytest.mark.parametrize("index", [0, False, ""])
def test_an_exclude_that_is_not_a_list_is_refused_and_grants_nothing(calls, provider, index):
    calls.approver.decide(submit(calls), status=400, parts={"charge": {"exclude": index}})
    assert charged(provider) == []


def test_a_list_ignores_a_strange_parameter_but_not_a_mistyped_filter(calls):
    submit(calls)
    assert len(calls.viewer.every("approvals/?state=open&format=json&limit=500&_=17")) == 1
    assert '"state"' in calls.viewer.get("approvals/?stat=open", 400)["detail"]


def test_a_token_counts_as_a_sign_in_and_not_as_a_second_factor(calls):
    policy = rule(proof="second_factor")
    run = submit(calls)
    assert calls.approver.decide(run, status=403)["proof"] == "second_factor"
    policy.proof = "sign_in"
    policy.save()
    calls.approver.decide(run)


def test_a_request_shows_its_quorum_and_who_it_waits_for(calls):
    rule(quorum=3)
    run = submit(calls)
    assert calls.approver.decide(run, comment="Fine.")["state"] == "open"
    request = calls.viewer.get(f"approvals/{run['open_request']}/")
    assert (request["quorum"], request["signed_by"], request["decisions"][0]["comment"]) == (3, ["approver"], "Fine.")
    assert "only 2 people" in request["warning"]
    assert [len(caller.every("approvals/?mine=true")) for caller in (calls.author, calls.approver, calls.second)] == [
        0,
        0,
        1,
    ]


def test_the_same_key_gives_the_same_run(calls):
    body, key = {"workflow": flow(FETCH), "inputs": {}}, {"Idempotency-Key": "once"}
    assert calls.author.post("runs/", body, 201, **key)["id"] == calls.author.post("runs/", body, 201, **key)["id"]
    calls.author.post("runs/", body | {"inputs": {"other": 1}}, 409, **key)
    assert Run.with_drafts.count() == 1


@pytest.mark.parametrize("key", ["", "k" * 256, "clé"])
def test_a_key_that_could_not_protect_a_repeat_is_refused(calls, key):
    calls.author.post("runs/", {"workflow": flow(FETCH)}, 400, **{"Idempotency-Key": key})
    assert Run.with_drafts.count() == 0


def test_a_request_names_the_nodes_whose_size_is_unknown(calls):
    submit(calls)
    submit(calls, workflow=flow(FETCH, charge("{{ctx.rows}}"), charge(id="late")))
    sizes = [(request["requested"], request["unknown"]) for request in calls.viewer.every("approvals/")]
    assert sizes == [(usd(2), []), (usd(2), ["late"])]


def test_doubt_that_an_ended_run_left_is_reconciled_and_nothing_is_sent(calls, engine, provider):
    provider.fault = lambda number, params: "drop"
    run = submit(calls, count=1, workflow=flow(hook()))
    address = f"runs/{run['id']}/"
    calls.approver.decide(run)
    engine.work_ahead(Run.objects.get())
    calls.author.post(address + "reconcile/", status=409)
    calls.approver.decide(run, "reject")
    ended = calls.author.post(address + "reconcile/")
    assert ended["ended_at"] and ended["open_request"]
    (effect,) = calls.viewer.every(address + "effects/?state=unknown")
    calls.approver.decide(run, status=400, outcomes={effect["id"]: "resend"})
    calls.approver.decide(run, outcomes={effect["id"]: "happened"})
    engine.work()
    assert (calls.viewer.get(address)["effects"]["succeeded"], provider.calls) == (1, 1)


def test_a_plan_stores_nothing_and_calls_nothing(calls, provider):
    plan = calls.author.post("plans/", {"workflow": flow(FETCH, charge())})
    assert (plan["count"]["kind"], Run.with_drafts.count(), provider.fetches) == ("unknown", 0, 0)


def test_looking_first_asks_once_for_the_exact_list(calls, provider):
    provider.rows = customers(3)
    run = submit(calls, workflow=flow(FETCH, charge()), look_first=True)
    assert charged(provider) == []
    assert calls.approver.decide(run)["size"] == usd(3)
    assert len(charged(provider)) == 3


@pytest.mark.parametrize("verb", ["cancel", "pause", "resume", "reconcile", "retry", "undo"])
def test_a_viewer_cannot_act_on_a_run(calls, verb):
    run = submit(calls)
    calls.viewer.post(f"runs/{run['id']}/{verb}/", status=403)
    assert calls.viewer.get(f"runs/{run['id']}/") == run


def test_pause_resume_retry_and_undo(calls, provider):
    provider.fault = lambda number, params: "decline" if params.get("customer") == "cus_1" else None
    run = submit(calls)
    address = f"runs/{run['id']}/"
    calls.approver.decide(run)
    calls.approver.post(address + "pause/")
    assert charged(provider) == []
    calls.author.post(address + "resume/")
    assert charged(provider) == ["cus_0"]
    provider.fault = lambda number, params: None
    calls.approver.post(address + "retry/", status=403)
    calls.author.post(address + "retry/")
    assert charged(provider) == ["cus_0", "cus_1"]
    effects = calls.viewer.every(address + "effects/")
    assert [effect["state"] for effect in effects] == ["succeeded"] * 2
    assert "failed" in [attempt["outcome"] for attempt in calls.viewer.every(address + "attempts/?page_size=1")]
    undo = calls.author.post(address + "undo/")
    assert (undo["undoes"], undo["state"]) == (run["id"], "running")
    api.work_until_idle()
    assert calls.viewer.get(f"runs/{undo['id']}/")["commands"] == ["cancel"]
    assert [calls.viewer.get(address)[key] for key in ("round", "commands")] == [2, []]


def test_attempts_leave_out_the_calls_inside_an_agents_attempt(calls):
    run = submit(calls)
    step = Step.objects.get(run=run["id"])
    Attempt.objects.create(step=step, effect=Effect.objects.first(), outcome="succeeded")
    Attempt.objects.create(step=step, outcome="rejected")
    assert len(calls.viewer.every(f"runs/{run['id']}/attempts/")) == 2
    Step.objects.update(type="agent")
    assert [attempt["outcome"] for attempt in calls.viewer.every(f"runs/{run['id']}/attempts/")] == ["rejected"]


def test_a_receipt_is_streamed_as_json_lines(calls):
    run = submit(calls)
    calls.approver.decide(run)
    api.work_until_idle()
    response = calls.viewer.client.get(f"/api/v1/runs/{run['id']}/receipt/", headers={"Accept": "application/x-ndjson"})
    lines = b"".join(response.streaming_content).decode().splitlines()
    assert len(lines) > 3 and all(isinstance(json.loads(line), dict) for line in lines)


def test_runs_are_listed_newest_first_by_filter_and_in_a_fixed_number_of_queries(calls):
    def queries(path):
        with CaptureQueriesContext(connection) as captured:
            calls.viewer.get(path)
        return len(captured)

    ids = [submit(calls)["id"]]
    calls.viewer.get("runs/")
    few = [queries(path) for path in ("runs/", "approvals/")]
    ids += [submit(calls)["id"] for _ in range(4)]
    assert [queries(path) for path in ("runs/", "approvals/")] == few
    assert [run["id"] for run in calls.viewer.every("runs/?page_size=2")] == ids[::-1]
    assert [request["run"] for request in calls.viewer.every("approvals/?page_size=2")] == ids
    calls.author.post(f"runs/{ids[1]}/cancel/")
    assert [run["id"] for run in calls.viewer.every("runs/?state=cancelled&submitter=author")] == [ids[1]]
    assert calls.viewer.every("runs/?since=2999-01-01T00:00:00Z") == []


def test_a_table_is_read_from_a_form_or_from_json(calls):
    text = json.dumps(flow(charge("{{ctx.rows}}", args={"amount": "{{ctx.item.amount}}"})))
    assert calls.author.post("workflows/", {"name": "pay", "text": text}, 201)["version"] == 1
    table, options = b'customer,amount\ncus_1,"1,200"\n', {"decimal": "dot"}

    def form(**more):
        return {"workflow": "pay", "rows": SimpleUploadedFile("rows.csv", table), **more}

    assert "row 2" in calls.author.upload("runs/", form(), 400)["detail"]
    run = calls.author.upload("runs/", form(options=json.dumps({"rows": options})))
    assert run["plan"]["spend"]["value"] == {"USD": 120_000}
    as_file = form(workflow=SimpleUploadedFile("pay.json", text.encode()), options=json.dumps({"rows": options}))
    assert calls.author.upload("plans/", as_file, 200)["spend"] == run["plan"]["spend"]
    file = {"name": "rows.csv", "base64": base64.b64encode(table).decode(), "options": options}
    assert calls.author.post("plans/", {"workflow": "pay", "files": {"rows": file}})["spend"] == run["plan"]["spend"]
    calls.author.upload("runs/", form(options=json.dumps({"rows": options}), inputs='{"rows": []}'), 400)


def test_saved_workflows_and_actions_can_be_read(calls):
    for title in ("First", "Second"):
        calls.author.post("workflows/", {"name": "pay", "text": json.dumps(KNOWN | {"title": title})}, 201)
    assert [(saved["version"], saved["title"]) for saved in calls.viewer.every("workflows/")] == [(2, "Second")]
    assert calls.viewer.get("workflows/pay/")["document"]["title"] == "Second"
    actions = {action["id"]: action for action in calls.viewer.every("actions/?page_size=3")}
    assert actions.keys() == {action.id for action in api.catalog().actions()}
    assert actions["stripe.charge_create"]["class"] == "compensable"


def test_a_standing_approval_is_asked_for_signed_used_and_revoked(calls, provider):
    calls.author.post("workflows/", {"name": "pay", "text": json.dumps(KNOWN)}, 201)
    bounds = {"ceilings": {"charge": usd(2)}, "budget": usd(10), "period": "day", "expires_at": EXPIRY}
    body = {"workflow": "pay", "submitters": ["author"], **bounds}
    assert (
        calls.author.post("standing-approvals/", body | {"budget": {"count": -1}}, 400)["problems"][0]["place"]
        == "budget.count"
    )
    standing = calls.author.post("standing-approvals/", body, 201)
    address, yes = f"standing-approvals/{standing['id']}/", {"decision": "approve", "digest": standing["digest"]}
    calls.author.post(address + "decisions/", yes, 403)
    assert calls.approver.post(address + "decisions/", yes, 201)["state"] == "active"
    submit(calls, workflow="pay")
    assert len(charged(provider)) == 2
    assert calls.viewer.get(address)["left"] == usd(8)
    calls.second.post(address + "revoke/")
    assert [each["state"] for each in calls.viewer.every("standing-approvals/")] == ["revoked"]


@pytest.mark.parametrize(
    "value",
    [b"[" * 100_000, b"NaN", b"1e999", b'"\\ud800"', b'"\\u0000"', b'"\xff"', b"9" * 5000, b'{"a": 1, "a": 2}', b""],
    ids=lambda value: repr(value[:12]),
)
def test_a_body_that_cannot_be_kept_exactly_is_a_400(calls, value):
    start = b'{"workflow": ' + json.dumps(flow(FETCH)).encode()
    calls.author.post("runs/", start + b', "inputs": {"x": ' + value + b"}}", 400)
    calls.author.post("runs/", b'{"workflow": ' + value + b"}", 400)
    assert Run.with_drafts.count() == 0


def test_a_large_integer_is_kept_exactly(calls):
    workflow = flow(charge("{{ctx.rows}}", args={"amount_cents": 100, "metadata": {"n": "{{ctx.item}}"}}))
    run = calls.author.post("runs/", {"workflow": workflow, "inputs": {"rows": [2**70 + 1]}}, 201)
    assert str(calls.viewer.every(f"runs/{run['id']}/effects/")[0]["args"]["metadata"]["n"]) == str(2**70 + 1)


def test_a_body_past_the_limit_is_a_400(calls, settings):
    settings.PLANPIN_REQUEST_BYTES = 1000
    refusal = calls.author.post("runs/", {"workflow": KNOWN, "inputs": {"rows": customers(100)}}, 400)
    assert "limit of 1,000 bytes" in refusal["detail"]


def test_every_kind_of_error_has_a_detail(calls, client):
    refused = client.get("/api/v1/runs/")
    assert (refused.status_code, refused["WWW-Authenticate"]) == (401, "Bearer") and "token" in refused.json()["detail"]
    calls.viewer.post("runs/", {"workflow": KNOWN}, 403)
    calls.viewer.post("actions/", status=405)
    for path in ("nothing/", "runs", "runs/7/", f"runs/{uuid.uuid4()}/effects/", "workflows/a%00b/"):
        calls.viewer.get(path, 404)
    for query in ("cursor=forged", "state=draft", "stat=held", "page_size=0", "submitter=%00"):
        calls.viewer.get(f"runs/?{query}", 400)
    for body in (b"[]", b"null", {"workflow": 7}, {"workflow": "unsaved"}, {"workflow": KNOWN, "inputs": []}):
        calls.author.post("runs/", body, 400)
    wrong = flow(FETCH, charge(bound=0), charge(bound=-1) | {"id": "other"})
    problems = calls.author.post("runs/", {"workflow": wrong}, 400)["problems"]
    assert {problem["node"] for problem in problems} == {"charge", "other"}


def test_a_fault_in_planpin_is_answered_in_json_and_its_cause_goes_only_to_the_log(calls, monkeypatch, caplog):
    monkeypatch.setattr(api, "catalog", lambda: {}["a private detail"])
    assert "private" not in calls.viewer.get("actions/", 500)["detail"]
    assert "a private detail" in caplog.text


def test_the_manuals_bodies_submit_a_run_and_grant_its_first_ten(calls, provider):
    submission, decision = map(json.loads, examples("api.md", "json"))
    provider.rows = customers(12)
    text = json.dumps(flow(FETCH, charge(bound=1)))
    calls.author.post("workflows/", {"name": submission["workflow"], "text": text}, 201)
    run = calls.author.post("runs/", submission, 201)
    calls.approver.decide(run)
    assert charged(provider) == []
    calls.approver.decide(run, **{key: value for key, value in decision.items() if key != "digest"})
    assert len(charged(provider)) == 10 and calls.author.get(f"runs/{run['id']}/")["state"] == "held"
