import copy
import json
from pathlib import Path

import pytest
import schemathesis
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from engine.models import HoldKind
from tests.support.flows import charge, customers, flow
from tests.support.holds import Holds

CHECKED_IN = Path(__file__).parents[3] / "docs/openapi.json"
RELEASED = Path(__file__).with_name("released.json")
OPTIONAL = {"in": "query", "name": "more", "schema": {"type": "integer", "minimum": 1}}
CHECKS = [not_a_server_error, status_code_conformance, response_schema_conformance]
_PROSE = ("description", "summary", "tags", "title")
_BOUNDS = ("enum", "format", "pattern", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")


def promises(document):
    """What a client may rely on, and what it is obliged to do, each as a set of places with their values."""
    offered, demanded = set(), set()

    def walk(node, place, sent):
        if isinstance(node, dict) and "$ref" in node:
            node = document["components"]["schemas"][node["$ref"].rpartition("/")[2]]
        if sent and isinstance(node, dict) and "oneOf" in node:
            node = node["oneOf"][0]  # a further form that a client may send breaks none
        if isinstance(node, list):
            for each in node:
                walk(each, f"{place}/{each.get('name', '')}" if isinstance(each, dict) else place, sent)
        elif not isinstance(node, dict):
            offered.add(f"{place} = {node}")
        else:
            for key, value in node.items():
                here = f"{place}/{key}"
                bounds = key in _BOUNDS or (key == "additionalProperties" and value is False)
                if sent and bounds and not place.endswith("/properties"):
                    demanded.add(f"{here} = given")
                if place.endswith("/properties") or key not in ("required", "nullable", *_PROSE):
                    walk(value, here, sent or key in ("requestBody", "parameters"))
                elif key not in _PROSE and value:
                    # Being required burdens the side that sends a value; being nullable, the side that reads it.
                    burden = demanded if sent == (key == "required") else offered
                    burden.update(f"{here} = {each}" for each in (value if isinstance(value, list) else [value]))

    walk(document["paths"], "", False)
    return offered, demanded


def breaks(old, new):
    (was_offered, was_demanded), (offered, demanded) = promises(old), promises(new)

    def existed(demand):
        owner = demand.partition(" = ")[0].rpartition("/")[0]
        return owner.rpartition("/")[0].endswith("/parameters") or any(
            each.startswith(owner + "/") for each in was_offered
        )

    calls = [f"/{path}/{method}/" for path, methods in old["paths"].items() for method in methods]
    added = [demand for demand in demanded - was_demanded if demand.startswith(tuple(calls)) and existed(demand)]
    return sorted([*(f"gone: {each}" for each in was_offered - offered), *(f"new: {each}" for each in added)])


def test_the_checked_in_document_is_the_one_served(client, db, tmp_path):
    call_command("spectacular", "--validate", "--fail-on-warn", "--file", tmp_path / "schema.yaml")
    stale = "Run: python manage.py spectacular --format openapi-json --file docs/openapi.json"
    assert client.get("/api/v1/schema/").json() == json.loads(CHECKED_IN.read_text()), stale


def test_no_client_of_the_last_release_breaks():
    assert breaks(json.loads(RELEASED.read_text()), json.loads(CHECKED_IN.read_text())) == []


@pytest.mark.parametrize(
    ("change", "breaking"),
    [
        (lambda paths, shapes: paths.pop("/api/v1/plans/"), True),
        (lambda paths, shapes: shapes["Run"]["properties"].pop("spent"), True),
        (lambda paths, shapes: shapes["Run"]["properties"]["title"].update(type="integer"), True),
        (lambda paths, shapes: shapes["Run"]["properties"]["error"].update(nullable=True), True),
        (lambda paths, shapes: shapes["Run"]["required"].remove("error"), True),
        (lambda paths, shapes: shapes["SubmissionBody"]["required"].append("inputs"), True),
        (lambda paths, shapes: paths["/api/v1/runs/"]["get"]["parameters"][0].update(required=True), True),
        (lambda paths, shapes: shapes["DecisionBody"]["properties"]["comment"].update(maxLength=10), True),
        (lambda paths, shapes: shapes["WorkflowBody"]["properties"]["name"].update(enum=["only"]), True),
        (lambda paths, shapes: shapes["DecisionBody"]["properties"]["decision"]["enum"].remove("reject"), True),
        (lambda paths, shapes: shapes["DecisionBody"]["properties"]["decision"]["enum"].append("abstain"), False),
        (lambda paths, shapes: shapes["WorkflowBody"]["properties"].update(note={"maxLength": 10}), False),
        (lambda paths, shapes: paths["/api/v1/runs/"]["get"]["parameters"].append(OPTIONAL), False),
        (lambda paths, shapes: shapes["Run"]["properties"].update(more={"type": "string", "nullable": True}), False),
        (lambda paths, shapes: paths.update({"/api/v1/more/": paths["/api/v1/runs/{run_id}/"]}), False),
    ],
)
def test_the_comparison_tells_a_break_from_an_addition(change, breaking):
    old = json.loads(RELEASED.read_text())
    new = copy.deepcopy(old)
    change(new["paths"], new["components"]["schemas"])
    assert bool(breaks(old, new)) == breaking


@pytest.fixture(scope="module")
def schema(django_db_setup, django_db_blocker):
    with django_db_blocker.unblock():
        return schemathesis.openapi.from_wsgi("/api/v1/schema/", get_wsgi_application())


@pytest.mark.parametrize("kind", [*HoldKind.values, "unknown_plan"])
def test_all_that_is_read_of_a_held_run_is_as_the_document_describes(calls, engine, people, schema, kind):
    request = getattr(Holds(engine, people), kind)()
    real = {"run_id": str(request.hold.run_id), "request_id": str(request.pk)}
    statuses = []
    reads = schema.include(method="GET", path_regex="^/api/v1/(runs|approvals)/")
    reads = reads.exclude(operation_id="read_output")  # it needs a node that has finished
    reads = reads.exclude(operation_id="list_items")  # it needs an each
    for operation in (found.ok() for found in reads.get_all_operations()):
        case = operation.Case(path_parameters={name: real[name] for name in real if name in operation.path})
        answer = case.call_and_validate(headers={"Authorization": f"Bearer {calls.viewer.token}"}, checks=CHECKS)
        statuses.append(answer.status_code)
    assert statuses == [200] * 10


def test_generated_calls_get_the_answers_that_the_document_describes(calls, engine, people, schema):
    people.second.set_roles(["author", "approver", "admin"])
    run = calls.author.post("runs/", {"workflow": flow(charge("{{ctx.rows}}")), "inputs": {"rows": customers(2)}}, 201)
    real = {"run_id": run["id"], "request_id": run["open_request"]}
    real |= {"standing_id": str(Holds(engine, people).standing("monthly").pk), "name": "monthly"}
    operations = sorted((found.ok() for found in schema.get_all_operations()), key=lambda each: each.method)
    for operation in operations:

        @settings(
            max_examples=6,
            derandomize=True,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(operation.as_strategy(), st.booleans())
        def call(case, made_up):
            if not made_up and case.path_parameters:
                case.path_parameters = {name: real.get(name, value) for name, value in case.path_parameters.items()}
            case.call_and_validate(headers={"Authorization": f"Bearer {calls.second.token}"}, checks=CHECKS)

        call()
