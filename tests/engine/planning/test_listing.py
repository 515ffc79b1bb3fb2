"""A marketplace listing and its module, in every form that RailCall's dialect has, planned as they stand."""

import json
import re

from engine.actions.catalog import load_catalog
from engine.actions.modules import ModuleSource
from tests.support.plans import figures, planned

WRITE = {"mode": "write_requires_approval"}
MODULE = {
    "id": "harbour/billing-desk",
    "version": "2.10.1",
    "provider": "desk",
    "auth": {"type": "api_key", "vault_provider": "desk"},
    "allowed_destinations": [{"provider": "desk", "hosts": ["api.desk.example", "*.files.example"]}],
    "commands": [
        {"id": "desk.invoice.list", "mode": "read", "input_schema": {"amount_cents": {"type": "number"}}},
        {"name": "desk.health", "side_effects": "none", "input_schema": {}},
        {"id": "desk.note.draft", "provider": "ai", "mode": "read_only", "input_schema": {"topic": {}}},
        {
            "id": "desk.credit.add",
            "risk": "low",
            "input_schema": {"type": {"type": "string", "required": True}, "amount": {"type": "number"}},
            **WRITE,
        },
        {
            "id": "stripe.charge_create",
            "side_effects": "external",
            "irreversible": True,
            "input_schema": {"type": "object", "properties": {"lines": {"type": "array"}}, "required": ["lines"]},
        },
        {"id": "notify", "input_schema": {"text": {"type": "string", "required": True}}, **WRITE},
    ],
}
PREPARE = r"""
# Functions and comprehensions read these.
MASK = (1 << 80) - 1
seen = set()

def clean(text):
    return re.sub(r"\s+", " ", str(text).strip().lower().replace("_", " "))

def is_new(name):
    if name in seen:
        return False
    seen.add(name)
    return True

rows, totals = [], dict()
for place, row in enumerate(list(input["rows"])):
    name = clean(row.get("name", ""))
    if not re.match(r"^[a-z ]+$", name) or name.startswith("test"):
        continue
    elif not isinstance(row["owed"], (int, float)):
        break
    elif is_new(name):
        rows.append({"type": "-".join(name.split()), "amount": round(float(row["owed"]), 2), "place": place})
    else:
        pass
mark, left = 1, 90
while left:
    mark = ((mark << 1 | 1) ^ (mark >> 3) & ~4) & MASK
    left -= 1
for name, owed in zip([row["type"] for row in rows], (row["amount"] for row in rows)):
    totals[name] = int(owed * 100) if bool(owed) else 0
first, *others = sorted(totals.items(), key=len)
output = {
    "rows": rows[:10],
    "n": len(rows),
    "cents": sum(cents for _, cents in totals.items()),
    "mark": str(mark % 2**70 // 3 + ord("a")),
    "text": json.dumps({key: value for key, value in totals.items()}, sort_keys=True, separators=(",", ":")),
    "steps": [step for step in range(0, 6, 2)],
}
"""
CONTEXT = {
    "rows": [{"name": " North_Yard ", "owed": 12.5}, {"name": "test", "owed": 1}, {"name": "Pier", "owed": 30.25}],
    "mode": "live",
    "dry_run": "false",
    "channel": "",
}


def effect(node_id, action_id, args, **more):
    return {"id": node_id, "type": "effect", "action_id": action_id, "args": args, **more}


NODES = [
    {"id": "health", "type": "effect", "provider": "desk", "verb": "health", "action_class": "read", "args": {}},
    effect("open", "desk.invoice.list", {"amount_cents": 5, "undeclared": 1}, retry={"max": 3, "backoff_s": 2}),
    {"id": "prepare", "type": "transform", "input_from": {"rows": "{{ctx.rows}}"}, "code": PREPARE, "label": "Tidy"},
    {"id": "count", "type": "transform", "input_from": "{{nodes.prepare.n}}", "code": "output = input"},
    {"id": "both", "type": "merge", "inputs": ["prepare", "count"], "code": "output = input['count']['output'] * 100"},
    effect(
        "credit",
        "desk_credit_add",
        "{{ctx.item}}",
        provider="desk",
        for_each="{{nodes.prepare.rows}}",
        for_each_max_size=10,
        cond={"ctx": "mode", "eq": "live"},
        approval="require_human",
        risk="high",
        branch="main",
    ),
    effect(
        "fees",
        "stripe_charge_create",
        {"lines": [{"fee": {"cost_cents": "{{nodes.both.output}}"}}, {"total_cents": "250"}], "max_amount_cents": 9},
        action_class="external_send",
        cond="{{nodes.open._.count}} == 0",
    ),
    effect("optional", "billing-desk_notify", {"text": "Sent {{nodes.prepare.n}}"}, cond="{{ctx.channel}}"),
    effect("under", "billing-desk_notify", {"text": "{{nodes.optional.message.id}}"}, parent="optional"),
    effect("draft", "ai_note_draft", {"topic": "{{nodes.under.id}}", "results": "{{nodes.credit.items}}"}),
    {
        "id": "triage",
        "type": "agent",
        "model": "primary",
        "system": 'Dry run: {{ctx.dry_run}}. Answer like {"late": [{"id": 1}]}.',
        "input_from": "{{nodes.open}}",
        "tools": ["harbour-billing-desk_desk_invoice_list", "harbour-billing-desk_notify"],
        "disposition": "airlock",
        "retry": {"max": 1, "backoff_s": 2},
        "budget": {"max_steps": 4, "max_tool_calls": 2, "max_spend_cents": 0, "timeout_s": 60},
    },
    effect(
        "chase",
        "notify",
        {"text": "Invoice {{ctx.item.id}} is late"},
        for_each="{{nodes.triage.output.late}}",
        for_each_max_size=5,
        parent="fees",
    ),
]
LISTING = {
    "id": "harbour/month-end",
    "kind": "workflow",
    "status": "published",
    "title": "Month end",
    "trigger": {"type": "manual"},
    "approval": "require_human",
    "providers": ["desk"],
    "irreversible": True,
    "outputs": ["credit"],
    "nodes": [{"id": "box", "type": "trigger"}, {"label": "no type"}],
    "steps": [{"name": "Credit"}],
    "canvas_spec": {"nodes": []},
    "context": {"mode": "test"},
    "context_schema": {"channel": {"type": "string", "required": True}, "dry_run": {"type": "boolean"}},
    "module_dependency": {"id": "harbour/billing-desk", "minimum_version": "2.9.0"},
    "capabilities": {"max_spend_cents": 900_000, "egress_hosts": []},
    "engine_spec": {
        "id": "harbour/month-end",
        "version": "1.0.0",
        "context": CONTEXT,
        "capabilities": {
            "max_spend_cents": 50_000,
            "providers": ["desk", "ai", "stripe", "billing-desk"],
            "allow_irreversible": True,
        },
        "nodes": NODES,
        "edges": [{"from": "start", "to": "nowhere"}],
    },
}
CATALOG = load_catalog(modules=[ModuleSource(MODULE)])
FREE = ("exact", {})


def test_a_listing_plans_unchanged():
    plan = planned(LISTING, catalog=CATALOG).plan
    assert {node.id: (node.action_class, *figures(node)) for node in plan.nodes} == {
        "health": ("read", ("exact", 1), FREE),
        "open": ("read", ("exact", 1), FREE),
        "credit": ("irreversible", ("exact", 2), ("exact", {"USD": 4275})),
        "fees": ("irreversible", ("at_most", 1), ("at_most", {"USD": 450})),
        "optional": ("irreversible", ("exact", 0), FREE),
        "under": ("irreversible", ("exact", 0), FREE),
        "draft": ("read", ("exact", 1), FREE),
        "triage": ("irreversible", ("at_most", 2), ("at_most", {})),
        "chase": ("irreversible", ("at_most", 5), FREE),
    }
    assert (plan.decision, plan.max_spend) == ("require_human", 50_000)
    assert plan.hosts == ("*.files.example", "api.desk.example")
    assert plan.node("fees").action == "harbour/billing-desk:stripe.charge_create"
    assert (plan.node("chase").hangs_on, plan.node("credit").asks, plan.node("triage").asks) == (("fees",), True, True)


def test_its_python_gives_what_cpython_gives():
    names = {"input": {"rows": CONTEXT["rows"]}, "json": json, "re": re}
    exec(PREPARE, names)
    assert planned(LISTING, catalog=CATALOG).outputs["prepare"] == names["output"]
