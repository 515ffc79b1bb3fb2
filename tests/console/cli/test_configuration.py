import json
import sys
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from console.configuration.files import to_yaml
from console.models.audit import AuditEntry
from console.models.outbox import Channel
from console.models.schedules import Schedule
from console.schedules import managing
from engine import api
from engine.actions.custom.definition import EXAMPLE
from engine.models import Budget, Connection, PolicyRule
from engine.workflow.reader import read_document
from tests.support import mcp_server
from tests.support.flows import charge, customers, flow
from tests.support.manual import examples
from tests.support.people import people, person  # noqa: F401

SECRETS = {"CHAT_URL": "https://chat.example.com/hidden-path", "CHAT_SECRET": "a-signing-secret-for-tests"}
STRIPE = {"provider": "stripe", "base_url": "https://stripe.example.com", "secret_env": "STRIPE_KEY", "team": "billing"}
CRM = {"provider": "http", "base_url": "https://crm.example.com", "options": {"headers": {"X-Api-Key": "hidden-key"}}}
MONTHLY = {"workflow": "outer", "owner": "author", "cron": "0 9 1 * *", "time_zone": "UTC"}
WHOLE = {
    "budgets": {
        "monthly": {"connection": "stripe", "limit": 250.5, "currency": "usd", "period": "month"},
        "each": {"connection": "stripe", "per": "recipient", "limit": "100.00", "currency": "USD", "period": "30d"},
        "daily": {"submitter": "author", "count": 0, "period": "day"},
    },
    "rules": {"large": {"when": "total > 100000", "quorum": 2, "group": "finance"}},
    "settings": {"rates": {"EUR": 1.1}},
    "teams": {"billing": {"members": ["author", "approver"]}},
    "groups": {"finance": {"members": ["approver", "second"]}},
    "actions": {"billing.credit": EXAMPLE},
    "connections": {"stripe": STRIPE, "crm": CRM},
    "runners": {"script": {"command": [sys.executable, "-V"], "class": "read", "trusted": True}},
    "channels": {"hook": {"kind": "webhook", "url_env": "CHAT_URL", "secret_env": "CHAT_SECRET", "team": "billing"}},
    "workflows": {"outer": "outer.yaml", "inner": "inner.yaml"},
    "schedules": {"monthly": MONTHLY | {"inputs": {"rows": customers(2)}}},
}
ENTRIES = sum(map(len, WHOLE.values()))


@pytest.fixture
def apply(planpin, people, monkeypatch):  # noqa: F811
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)
    inner = {"id": "inner", "type": "subworkflow", "workflow": "inner", "inputs": {"rows": "{{ctx.rows}}"}}
    Path("conf").mkdir()
    Path("conf/outer.yaml").write_text("# Zoë's\n" + to_yaml(flow(inner)), encoding="utf-8")
    Path("conf/inner.yaml").write_text(to_yaml(flow(charge("{{ctx.rows}}"))))

    def run(config, *flags, status=0):
        Path("conf/planpin.yaml").write_text(config if isinstance(config, str) else to_yaml(config), encoding="utf-8")
        return planpin("apply", "conf/planpin.yaml", *flags, status=status)

    return run


def audited():
    return list(AuditEntry.objects.filter(by="command line").exclude(kind__startswith="user.").order_by("id"))


def test_each_change_is_printed_and_audited_once_and_applying_again_changes_nothing(apply, planpin):
    empty, dry = planpin("export").out, apply(WHOLE, "--dry-run").out
    assert planpin("export").out == empty and not audited()
    said = apply(WHOLE).out
    assert said.splitlines()[:-1] == dry.splitlines()[:-1]
    assert len(audited()) == ENTRIES == sum(line.startswith(("Add ", "Change ")) for line in said.splitlines())
    exported = planpin("export").out
    assert apply(WHOLE, "--prune").out == apply(exported, "--prune").out == "Nothing to change.\n"
    assert len(audited()) == ENTRIES
    assert Budget.objects.get(name="monthly").limit == 25_050
    assert api.decrypt_secret(Channel.objects.get().encrypted_url) == SECRETS["CHAT_URL"]
    for secret in ("hidden-path", "hidden-key", SECRETS["CHAT_SECRET"]):
        assert secret not in said + exported + str([entry.data for entry in audited()])
    validator = jsonschema.Draft202012Validator(json.loads(planpin("schema", "--configuration").out))
    validator.validate(WHOLE)
    validator.validate(read_document(exported.encode(), "export.yaml"))
    assert not validator.is_valid({"rules": {"large": {"when": "true", "qourum": 2}}})


def test_a_slack_channel_is_carried_without_its_token(apply, planpin, monkeypatch):
    monkeypatch.setenv("CHAT_URL", "slack://xoxb-hidden/C100")
    said = apply({"channels": {"chat": {"kind": "slack", "url_env": "CHAT_URL", "secret_env": "CHAT_SECRET"}}}).out
    exported = planpin("export").out
    assert "kind: slack" in exported and "hidden" not in said + exported
    assert apply(exported).out == "Nothing to change.\n"
    assert api.decrypt_secret(Channel.objects.get().encrypted_url) == "slack://xoxb-hidden/C100"


def test_a_change_shows_as_a_diff_and_what_an_entry_leaves_out_goes_back_to_its_default(apply):
    apply(WHOLE)
    said = apply({"rules": {"large": {"when": "total > 5000", "quorum": 2}}}).out
    assert said.startswith('Change the rule "large"\n  - when: total > 100000\n  + when: total > 5000\n')
    assert "  - group: finance\n" in said and audited()[-1].data["group"] == {"from": "finance", "to": ""}


def test_a_teams_connection_becomes_everybodys_only_if_the_file_says_so(apply):
    apply(WHOLE)
    silent = {key: value for key, value in STRIPE.items() if key != "team"}
    assert "team: null" in apply({"connections": {"stripe": silent}}, status=2).err
    assert "  - team: billing\n" in apply({"connections": {"stripe": silent | {"team": None}}}).out
    assert apply({"connections": {"stripe": silent}}).out == "Nothing to change.\n"


def test_prune_removes_only_from_the_sections_that_the_file_has(apply, planpin):
    empty = read_document(planpin("export").out.encode(), "export.yaml")
    apply(WHOLE)
    assert apply("rules:\n").out == "Nothing to change.\n"
    assert apply("rules:\n", "--prune").out.startswith('Remove the rule "large"')
    assert Budget.objects.count() == len(WHOLE["budgets"])
    apply(empty, "--prune")
    assert read_document(planpin("export").out.encode(), "export.yaml") == empty
    assert len(audited()) == 2 * ENTRIES


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"teams": {}}, 'The connection "stripe" belongs to this team'),
        ({"groups": {}}, 'The rule "large" asks for this group'),
        ({"workflows": {"outer": "outer.yaml"}}, '"outer" includes it'),
        ({"workflows": {"inner": "inner.yaml"}}, 'The schedule "monthly" runs it'),
        ({"connections": {"crm": CRM}}, "budgets.monthly: These changes would break it"),
    ],
)
def test_prune_keeps_what_something_else_needs(apply, config, cause):
    apply(WHOLE)
    assert cause in apply(config, "--prune", status=2).err


MISTAKES = [
    ("rule:\n  a: {}", "4: rule: there is no such key. Did you mean"),
    ("rules:\n  a:\n    when: 'true'\n    qourum: 2", '7: rules.a.qourum: there is no such key. Did you mean "quorum"'),
    ("rules:\n  a:\n    when: 'true'\n    quorum: 101", "7: rules.a.quorum: A quorum is 100"),
    ("rules:\n  a:\n    when: cuont > 1", "6: rules.a.when: "),
    ("rules:\n  a: {when: 'true'}\n  a: {when: 'false'}", "line 6: the key"),
    ("rules:\n  a: {when: true}", "5: rules.a.when: it must be text. Put quotes"),
    ("rules: [a]", "4: rules: it must be an object"),
    ("settings:\n  pin_lifetime_hours: 0", "5: settings.pin_lifetime_hours: Give 1 to"),
    ("settings:\n  rates: {EUR: free}", "5: settings.rates: "),
    (
        "groups:\n  a:\n    members:\n      - admin\n      - autor",
        '8: groups.a.members.1: There is no user "autor". Did',
    ),
    (
        "connections:\n  a:\n    provider: http\n    base_url: https://a.example\n    secret: sk_hidden",
        "8: connections.a.secret",
    ),
    ("connections:\n  a: {provider: http, base_url: 'https://a.example', secret_env: sk_hidden}", "a.secret_env: Give"),
    (
        "connections:\n  a: {provider: http, base_url: 'https://a.example', team: b}",
        "5: connections.a.team: There is no",
    ),
    ("connections:\n  a b: {provider: http, base_url: 'https://a.example'}", "5: connections.a b: Enter a valid"),
    ("actions:\n  a.b:\n    method: POST\n    path: /{who}", "7: actions.a.b.path: {who} is not an argument"),
    ("runners:\n  a: {command: [./nowhere]}", '5: runners.a.command: There is no program "./nowhere"'),
    ("runners:\n  a: {command: [sh], environment: [KEY=sk_hidden]}", "5: runners.a.environment: Give names alone"),
    ("channels:\n  a: {kind: apprise}", "5: channels.a: A new channel needs its address"),
    ("channels:\n  a: {kind: apprise, url_env: sk_hidden}", "5: channels.a.url_env: No variable"),
    ("workflows:\n  a: absent.yaml", "5: workflows.a: conf/absent.yaml cannot be read"),
    ("workflows:\n  a: outer.yaml", "5: workflows.a: conf/outer.yaml:"),
    ("schedules:\n  a: {workflow: b, owner: author, cron: x, time_zone: UTC}", "5: schedules.a.workflow: No workflow"),
    (
        "budgets:\n  a:\n    count: 1\n    connection: strpie\n    period: day",
        '7: budgets.a.connection: There is no connection "strpie"',
    ),
    (
        "budgets:\n  a: {submitter: author, limit: 5, period: day}",
        "5: budgets.a: A budget has either limit and currency",
    ),
    ("budgets:\n  a: {count: 5, period: day}", "5: budgets.a: A budget names exactly one"),
    ("budgets:\n  a: {submitter: author, count: -1, period: day}", "5: budgets.a.count: "),
    ("budgets:\n  a: {submitter: author, count: 1, period: week}", "5: budgets.a.period: "),
    (
        "budgets:\n  a: {submitter: author, limit: 1.005, currency: USD, period: day}",
        "a.limit: 1.005 has three decimals",
    ),
    ("#" * (5 << 20), "larger than the limit of 5 MB"),
]


def test_a_mistake_is_named_by_file_line_and_cause_and_nothing_changes(apply, planpin):
    before = planpin("export").out
    for text, cause in MISTAKES:
        said = apply(f"teams:\n  fine:\n    members: [author]\n{text}\n", status=2).err
        assert said.startswith("conf/planpin.yaml") and cause in said and "sk_hidden" not in said, said
    assert planpin("export").out == before and not audited()


def test_a_stored_secret_is_kept_and_follows_no_new_address(apply, planpin):
    crm = CRM | {"options": {"headers": {"X-Api-Key": "(kept)"}}}
    apply({"connections": {"crm": CRM}})
    assert "No value of" in apply({"connections": {"crm": crm | {"base_url": "https://b.example"}}}, status=2).err
    Connection.objects.update(encrypted_secret=api.encrypt_secret("stored"))
    apply({"connections": {"crm": crm | {"concurrency": 2}}})
    stored = Connection.objects.get()
    assert (api.endpoint(stored).secret, stored.options, stored.concurrency) == ("stored", CRM["options"], 2)
    assert "does not follow" in apply({"connections": {"crm": CRM | {"base_url": "https://b.example"}}}, status=2).err


def test_a_schedule_that_someone_paused_stays_paused_unless_the_file_says_otherwise(apply, people):  # noqa: F811
    apply(WHOLE)
    managing.act(Schedule.objects.get(), "pause", by=people.approver)
    assert apply(WHOLE).out == "Nothing to change.\n"
    monthly = WHOLE["schedules"]["monthly"]
    apply({"schedules": {"monthly": monthly | {"paused": False}}})
    assert Schedule.objects.get().next_at
    people.second.set_roles(["author"])
    assert "second is not a member" in apply({"schedules": {"monthly": monthly | {"owner": "second"}}}, status=2).err


def test_what_a_budget_counts_cannot_be_changed_under_it(apply):
    apply(WHOLE)
    daily = WHOLE["budgets"]["daily"]
    apply({"budgets": {"daily": daily | {"count": 7}}})
    assert "period: It cannot be changed" in apply({"budgets": {"daily": daily | {"period": "month"}}}, status=2).err


def test_an_export_of_rows_that_could_not_be_saved_today_applies(apply, planpin):
    PolicyRule.objects.create(name="old", when="cuont > 1")
    for limit in (1, 2):
        Budget.objects.create(name="twin", scope="connection", target="gone", period="day", limit=limit)
    assert apply(planpin("export").out, "--prune").out == "Nothing to change.\n"


def test_the_manuals_example_applies(apply):
    person("billing-author", "author")
    person("billing-approver", "approver")
    Path("conf/billing.yaml").write_text(to_yaml(flow(charge("{{ctx.rows}}"), context={"rows": customers(1)})))
    assert "Applied" in apply(examples("configuration.md", "yaml")[0]).out


TEXTS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0")) | st.from_regex(r"\A[-0-9.e \n]+\Z")


@given(st.dictionaries(TEXTS, TEXTS | st.floats(allow_nan=False, allow_infinity=False) | st.none(), min_size=1))
def test_what_is_written_reads_back_the_same(value):
    assert read_document(to_yaml(value).encode(), "export.yaml") == value


def test_one_file_adds_an_mcp_server_and_a_workflow_that_calls_its_tools(apply, planpin, desk, monkeypatch):
    server = {
        "provider": "mcp",
        "base_url": desk.url,
        "secret_env": "DESK_KEY",
        "options": {"tools": mcp_server.SETTINGS},
    }
    node = {"id": "pay", "type": "effect", "action_id": "desk.credit", "args": {"customer": "c1", "cents": 5}}
    config = {"connections": {"desk": server}, "workflows": {"pay": {"text": to_yaml(flow(node))}}}
    assert "DESK_KEY is not set here" in apply(config, status=2).err
    monkeypatch.setenv("DESK_KEY", mcp_server.SECRET)
    mistyped = server | {"options": {"tools": {"credits": {"class": "read"}}}}
    assert 'Did you mean "credit"?' in apply({"connections": {"desk": mistyped}}, status=2).err
    assert "tickets" in apply(config, "--dry-run").out and api.catalog().get("desk.credit") is None
    apply(config)
    assert api.catalog().get("desk.credit").unit_is_stated
    assert apply(planpin("export").out).out == "Nothing to change.\n"


def test_an_mcp_server_that_cannot_be_read_yet_is_added_and_read_later(planpin, transactional_db, desk, monkeypatch):
    monkeypatch.setenv("DESK_KEY", "a-wrong-key")
    adding = ("connection", "add", "desk", "--provider", "mcp", "--base-url", desk.url, "--secret-env", "DESK_KEY")
    assert "answered 401" in planpin(*adding).err
    monkeypatch.setenv("DESK_KEY", mcp_server.SECRET)
    assert planpin("connection", "test", "desk").out == "Tools that desk lists: 3.\n"
    assert planpin("connection", "refresh", "desk").out == "Tools added: close, credit, tickets.\n"
