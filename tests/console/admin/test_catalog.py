import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from console.admin.action_form import SECTIONS
from engine import api
from engine.actions.custom.definition import EXAMPLE, Definition
from engine.models import Connection, CustomAction, Module, Runner

CREDIT = {
    "action_id": "billing.credit",
    "method": "POST",
    "path": "/credits",
    "noun": "credit, credits",
    "arguments": json.dumps({"type": "object", "properties": {"cents": {"type": "integer"}}}),
    "price__argument": "cents",
    "price__unit": "minor",
    "price__currency": "USD",
}
OPENAPI = {
    "openapi": "3.1.0",
    "paths": {"/credits": {"get": {"operationId": "listCredits"}, "post": {"operationId": "addCredit"}}},
}
MANIFEST = {"id": "acme/notes", "version": "1.0.0", "commands": [{"id": "notes.add"}]}
HANDLER = b"TOKEN = 'left-in-the-code'\ndef notes_add(inputs, context):\n    return {}\n"


def file_of(document, name="module.json"):
    return SimpleUploadedFile(name, document if isinstance(document, bytes) else json.dumps(document).encode())


def test_an_action_typed_into_the_form_joins_the_catalog_with_its_price(panel):
    panel.save(CustomAction, **CREDIT)
    action = api.catalog().get("billing.credit")
    assert (action.action_class, action.noun) == ("irreversible", ("credit", "credits"))
    assert action.price({"cents": 250}, "EUR").minor == 250
    panel.save(CustomAction.objects.get(), price__unit="major")
    kind, data = panel.trail()[-1]
    assert (kind, data["price"]["to"]["unit"]) == ("custom_action.changed", "major")


def test_the_form_has_a_field_for_every_key_and_changes_nothing_by_itself(panel):
    fields = {name.partition("__")[0] for _, section in SECTIONS for name in section["fields"]}
    assert fields - {"action_id", "action_class"} == set(Definition.model_fields) - {"claimed_class"}
    panel.save(CustomAction.objects.create(action_id="billing.credit", definition=EXAMPLE))
    assert CustomAction.objects.get().definition == EXAMPLE
    assert panel.trail() == []


@pytest.mark.parametrize(
    ("mistake", "field"),
    [
        ({"action_id": "stripe.charge_create"}, "action_id"),
        ({"path": "/credits/{nobody}"}, "path"),
        ({"method": ""}, "method"),
        ({"arguments": "{"}, "arguments"),
        ({"price__unit": ""}, "price__unit"),
        ({"price__currency": ""}, "price__argument"),
        ({"action_class": "compensable"}, "undo"),
    ],
)
def test_a_mistake_in_an_action_is_shown_at_its_field(panel, mistake, field):
    assert list(panel.refusal(CustomAction, **CREDIT | mistake)) == [field]


def test_a_json_box_starts_empty_so_that_its_example_shows_and_keeps_what_was_typed(panel):
    form = panel.client.get(panel.url(CustomAction, "add")).context["adminform"].form
    assert (form["undo"].value(), "credit_void" in str(form["undo"])) == ("", True)
    typed = '{"cents": 1, "cents": 100}'
    form = panel.post(CustomAction, **CREDIT, fixed=typed).context["adminform"].form
    assert (list(form.errors), form["fixed"].value()) == (["fixed"], typed)


def test_an_action_that_is_anothers_undo_stays(panel):
    CustomAction.objects.create(action_id="billing.credit", definition=EXAMPLE)
    void = CustomAction.objects.create(action_id="billing.credit_void", definition={"method": "POST", "path": "/void"})
    assert "undo of billing.credit" in panel.remove(void).text


def test_an_import_adds_only_the_chosen_drafts_and_replaces_none(panel):
    url = panel.url(CustomAction, "import")
    offers = panel.client.post(url, {"provider": "billing", "document": file_of(OPENAPI)}).context["offers"]
    assert [offer[0] for offer in offers] == ["billing.list_credits", "billing.add_credit"]
    assert not CustomAction.objects.exists()
    listing, adding = (offer[2] for offer in offers)
    panel.client.post(url, {"choose": "", "draft": [adding]})
    assert api.catalog().get("billing.add_credit").action_class == "irreversible"
    for spoiler in (adding, "{", "3", '["billing.bad", {}]'):
        page = panel.client.post(url, {"choose": "", "draft": [listing, spoiler]}, follow=True)
        assert "Nothing was added" in page.text
    assert [kind for kind, _ in panel.trail()] == ["custom_action.added"]


def test_an_import_says_why_a_document_is_no_use(panel):
    page = panel.client.post(panel.url(CustomAction, "import"), {"provider": "billing", "document": file_of([])})
    assert "not an OpenAPI 3 document" in page.text


def test_a_module_is_installed_from_its_files_and_can_be_overridden(panel):
    panel.save(Module, manifest_file=file_of(MANIFEST), handler_file=file_of(HANDLER, "handler.py"))
    assert api.catalog().find("notes.add").action_class == "irreversible"
    panel.save(Module.objects.get(), overrides=json.dumps({"notes.add": {"class": "read"}}))
    assert api.catalog().find("notes.add").action_class == "read"
    assert Module.objects.get().handler == HANDLER.decode()
    assert [kind for kind, _ in panel.trail()] == ["module.added", "module.changed"]
    assert "left-in-the-code" not in str(panel.trail())
    assert "already installed" in panel.refusal(Module, manifest_file=file_of(MANIFEST))["__all__"]


@pytest.mark.parametrize(
    "mistake",
    [
        {"manifest_file": b"{"},
        {"manifest_file": MANIFEST | {"id": "acme/other"}},
        {"handler_file": b"def ("},
        {"handler_file": b"\xff\xfe"},
        {"handler_file": b"x = '\0'"},
        {"overrides": '{"notes.gone": {}}'},
    ],
)
def test_a_bad_upload_leaves_the_module_as_it_was(panel, mistake):
    module = Module.objects.create(module_id="acme/notes", manifest=MANIFEST, handler=HANDLER.decode())
    before = Module.objects.values().get()
    assert panel.refusal(module, **{k: file_of(v) if k.endswith("_file") else v for k, v in mistake.items()})
    assert Module.objects.values().get() == before


def test_a_runners_command_is_typed_as_a_line_and_kept_as_a_list(panel):
    panel.save(Runner, name="coder", command="python -c 'print(1); exit()'", environment="HOME, LANG")
    panel.save(Runner.objects.get(), timeout_s=60)
    runner = Runner.objects.get()
    assert (runner.command, runner.environment) == (["python", "-c", "print(1); exit()"], ["HOME", "LANG"])
    assert panel.trail()[0][1]["command"] == runner.command


@pytest.mark.parametrize("variable", ["STRIPE_KEY", "DATABASE_URL", "PLANPIN_HOME", "KEY=value"])
def test_a_runner_is_given_no_secret(panel, variable):
    Connection.objects.create(name="stripe", provider="stripe", base_url="https://example.com", secret_env="STRIPE_KEY")
    assert list(panel.refusal(Runner, name="coder", command="true", environment=variable)) == ["environment"]
