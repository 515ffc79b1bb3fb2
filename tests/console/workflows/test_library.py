import pytest
from jsonschema import Draft202012Validator

from console.models.workflows import WorkflowVersion
from console.web.authoring.editor import STARTER, STARTER_INPUTS
from console.web.authoring.library import changes
from console.workflows.saved import latest_document, read_workflow, save_workflow
from engine import api
from engine.core.errors import Invalid
from tests.support.people import team

EUROS = STARTER.replace("USD", "EUR")


@pytest.fixture
def people(engine, client):
    people = team()
    client.force_login(people.author)
    return people


def test_saving_adds_a_version_only_when_the_text_differs(engine):
    texts = [STARTER, STARTER.replace("\n", "\r\n"), EUROS]
    assert [save_workflow("refunds", text, by="author").number for text in texts] == [1, 1, 2]
    assert (latest_document("refunds")["currency"], latest_document("other\0")) == ("EUR", None)


@pytest.mark.parametrize(("name", "text"), [("", STARTER), ("a\nb", STARTER), ("refunds", "nodes: [{id: a}]")])
def test_a_bad_name_or_workflow_is_not_saved(db, name, text):
    with pytest.raises(Invalid):
        save_workflow(name, text, by="author")
    assert not WorkflowVersion.objects.exists()


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("refund_create", "refund_craete"),
        ("type: effect", "type: effect\n    connection: strpe"),
        ("      amount:", "    amount:"),
        ('"{{ctx.item.amount}}"', '"1.005"'),
    ],
)
def test_a_version_that_cannot_be_planned_does_not_go_live(engine, right, wrong):
    save_workflow("refunds", STARTER, by="author")
    with pytest.raises(Invalid) as refused:
        save_workflow("refunds", STARTER.replace(right, wrong), by="author")
    assert refused.value.problems[0].line and WorkflowVersion.objects.count() == 1


def test_a_workflow_cannot_be_saved_inside_itself(db):
    save_workflow("refunds", "nodes: [{id: a, type: wait, seconds: 1}]", by="author")
    with pytest.raises(Invalid, match="circle"):
        save_workflow("refunds", "nodes: [{id: again, type: subworkflow, workflow: refunds}]", by="author")


def test_a_colleagues_version_is_not_overwritten_unseen(people, client):
    saved = save_workflow("refunds", STARTER, by="author").workflow
    save_workflow("refunds", EUROS, by="second")
    mine = {"do": "save", "name": "refunds", "text": STARTER + "# mine\n", "based_on": 1}
    for address in (f"/workflows/{saved.pk}/edit/", "/workflows/new/"):
        answer = client.post(address, mine)
        assert answer.status_code == 409 and "# mine" in answer.text
    assert client.post(f"/workflows/{saved.pk}/edit/", mine | {"based_on": 2}).status_code == 302
    assert saved.latest.number == 3


def test_the_diff_shows_what_changed_between_any_two_versions(people, client):
    assert [line for line in changes(STARTER, EUROS) if line.change != "same"] == [
        ("removed", 2, None, "currency: USD"),
        ("added", None, 2, "currency: EUR"),
    ]
    for text in (STARTER, EUROS, EUROS + "# <b>\n"):
        address = save_workflow("refunds", text, by="author").workflow.get_absolute_url()
    client.force_login(people.viewer)
    assert "currency: USD" not in client.get(address).text
    page = client.get(address, {"against": 1}).text
    assert "currency: USD" in page and "# &lt;b&gt;" in page
    assert client.get(address, {"version": "9"}).status_code == 404


@pytest.mark.parametrize("sample", [STARTER_INPUTS, ""])
def test_the_editor_puts_a_mistake_at_its_line(people, client, sample):
    def page_with(right, wrong):
        return client.post("/workflows/plan/", {"text": STARTER.replace(right, wrong), "sample": sample}).text

    assert 'data-line="7"' in page_with("type: effect", "type: efect")
    unknown = page_with("refund_create", "refund_creat")
    assert "data-line=" in unknown and "Did you mean stripe.refund_create" in unknown
    assert ("planned with the sample inputs" in unknown) == bool(sample)


def test_the_editor_plans_with_sample_inputs_or_with_unknown_ones(people, client):
    assert "1 refund, $19.99" in client.get("/workflows/new/").text
    unknown = client.post("/workflows/plan/", {"text": STARTER}).text
    assert "An unknown number of refunds" in unknown and "give sample inputs for rows" in unknown
    assert "made during the run" not in unknown


@pytest.mark.parametrize("sample", ["[1, 2]", "payment,amount\npi_1,5.00"])
def test_sample_inputs_with_no_names_are_not_passed_over_in_silence(people, client, sample):
    assert "give each under its name" in client.post("/workflows/plan/", {"text": STARTER, "sample": sample}).text


def test_the_catalog_lists_every_action_with_its_arguments(people, client):
    page = client.get("/catalog/").text
    for action in api.catalog().actions():
        assert action.id in page and all(name in page for name in action.schema.get("properties", ()))
    assert "email.send" not in client.get("/catalog/", {"q": "REFUND"}).text


def test_the_schema_for_download_accepts_a_workflow_and_refuses_a_wrong_one(people, client):
    validator = Draft202012Validator(client.get("/workflows/schema.json").json())
    assert validator.is_valid(read_workflow(STARTER)[0]) and not validator.is_valid({"nodes": 3})
