from html.parser import HTMLParser

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from console.approvals import standing
from console.models.workflows import SavedWorkflow
from console.workflows.saved import save_workflow
from engine.core.data import dumps
from engine.models import Run
from tests.support.flows import FETCH, charge, customers, flow
from tests.support.holds import Holds
from tests.support.people import team

PER_ROW = flow(charge("{{ctx.rows}}", args={"amount": "{{ctx.item.amount}}"}))


class Form(HTMLParser):
    """A page, and the inputs that a browser would post back from it."""

    def __init__(self, client, answer):
        super().__init__()
        self.client, self.answer, self.text, self.fields = client, answer, answer.text, {}
        self.feed(self.text)

    def handle_starttag(self, tag, attributes):
        found = dict(attributes)
        if tag == "input" and found.get("type") not in ("file", "checkbox"):
            self.fields[found["name"]] = found.get("value", "")

    def post(self, do, changes=None):
        answer = self.client.post(self.answer.request["PATH_INFO"], self.fields | {"do": do} | (changes or {}))
        return Form(self.client, answer)

    def upload(self, content):
        return self.post("check", {"file.rows": SimpleUploadedFile("may.csv", content.encode())})


@pytest.fixture
def people(engine, client):
    people = team()
    client.force_login(people.author)
    return people


@pytest.fixture
def form_for(people, client):
    def form_for(document):
        saved = save_workflow("billing", dumps(document), by="author").workflow
        return Form(client, client.get(f"/start/{saved.pk}/"))

    return form_for


def test_the_table_and_the_plan_are_shown_before_there_is_a_run(form_for, engine):
    page = form_for(PER_ROW).upload("May\nCustomer;Amount\ncus_0;$1.200,50\ncus_1;$8,29\n")
    for shown in ("2 charges, $1,208.79", "Sum of amount", "The header is row 2"):
        assert shown in page.text
    assert not Run.objects.exists()
    assert page.post("start").answer.url == f"/runs/{Run.objects.get(workflow_name='billing').pk}/"
    engine.approve(Run.objects.get())
    assert sorted(made["amount"] for made in engine.provider.charges) == [829, 120_050]


def test_a_double_click_makes_one_run_and_a_new_visit_another(form_for):
    page = form_for(PER_ROW).upload("customer,amount\ncus_0,5.00\n")
    assert page.post("start").answer.url == page.post("start").answer.url
    again = form_for(PER_ROW).upload("customer,amount\ncus_0,5.00\n")
    assert Run.objects.count() == 1 and "already used" in again.text
    again.post("start")
    assert Run.objects.count() == 2


def test_what_was_not_shown_is_not_submitted(form_for):
    page = form_for(PER_ROW).upload("customer,amount\ncus_0,5.00\ncus_1,6.00\n")
    page = page.post("start", {"skip_rows.rows": "2"})
    assert "Not submitted" in page.text and "1 charge, $6.00" in page.text
    form_for(flow(charge("{{ctx.rows}}")))
    page = page.post("start")
    assert "Not submitted" in page.text and "1 charge, $50.00" in page.text and not Run.objects.exists()


def test_a_doubt_is_settled_without_uploading_again(form_for):
    page = form_for(PER_ROW).upload("customer;amount\ncus_0;1,200\nTotal;1,200\n")
    assert page.answer.status_code == 400 and 'value="start"' not in page.text
    assert "may.csv, row 2, amount" in page.text and "may.csv, row 3" in page.text and "--decimal" not in page.text
    assert "1 charge, $1,200.00" in page.post("check", {"decimal.rows": "dot", "skip_rows.rows": "3"}).text


def test_rows_skipped_in_one_file_are_not_skipped_in_the_next(form_for):
    page = form_for(PER_ROW).upload("customer,amount\ncus_0,5.00\nTotal,5.00\n").post("check", {"skip_rows.rows": "3"})
    assert "2 charges, $11.00" in page.upload("customer,amount\ncus_0,5.00\ncus_1,6.00\n").text


def test_rows_that_cannot_be_priced_are_all_named(form_for):
    amounts = ["1.005", "-1", "0", "", "TRUE", "NaN", "€8.29", "5.00"]
    page = form_for(PER_ROW).upload("customer,amount\n" + "".join(f"cus_0,{amount}\n" for amount in amounts))
    assert [row for row in range(1, 10) if f"may.csv, row {row}" in page.text] == [2, 3, 4, 5, 6, 7, 8]
    assert 'value="start"' not in page.text


def test_a_cell_stays_text_in_the_page_and_the_request(form_for, engine):
    note = "{{ctx.secret}} <script>x</script> =1+1"
    node = charge("{{ctx.rows}}", args={"amount_cents": 100, "description": "{{ctx.item.note}}"})
    page = form_for(flow(node, context={"secret": "hidden"})).upload(f"customer,note\ncus_0,{note}\n")
    assert "<script>x" not in page.text and "&lt;script&gt;x" in page.text
    page.post("start")
    engine.approve(Run.objects.get())
    assert engine.provider.charges[0]["description"] == note


def test_each_input_arrives_as_the_type_that_the_workflow_declares(form_for):
    schema = {"zip": {"type": "string"}, "limit": {"type": "integer"}, "size": {"enum": [1, 2]}}
    context = {"dry": "false", "live": False, "tags": ["a"], "kept": "as it is"}
    node = {"id": "t", "type": "transform", "input_from": "{{ctx.price}}", "code": "output = input"}
    typed = {"zip": "007", "limit": "12", "size": "2", "dry": "true", "live": "true", "tags": "[1]", "price": "19.90"}
    page = form_for(flow(node, context=context, context_schema=schema))
    assert "not a number" in page.post("check", {"text.limit": "1,200"}).text
    fields = {f"text.{key}": text for key, text in typed.items()}
    page.post("check", fields).post("start", fields)
    expected = typed | {"limit": 12, "size": 2, "live": True, "tags": [1], "kept": "as it is"}
    assert Run.objects.get().source.inputs == expected


def test_a_cleared_number_is_an_error_and_not_its_default(form_for):
    page = form_for(
        flow(charge("{{ctx.rows}}", args={"amount_cents": "{{ctx.fee}}"}), context={"fee": 900, "rows": []})
    )
    cleared = page.post("check").post("start", {"text.fee": " "})
    assert cleared.answer.status_code == 400 and "Enter a number" in cleared.text and not Run.objects.exists()


def test_a_pasted_workflow_can_look_first(people, client, engine):
    engine.provider.rows = customers(3)
    pasted = {"text": dumps(flow(FETCH, charge()))}
    page = Form(client, client.post("/start/", pasted))
    assert "An unknown number of charges" in page.text and not engine.provider.fetches
    page.post("start", pasted | {"look_first": "on"})
    assert engine.hold(engine.work(Run.objects.get())).document["requested"]["count"] == 3


@pytest.mark.parametrize("text", ["", "nodes: [", "nodes: 3", "a\0b"])
def test_a_pasted_workflow_that_cannot_be_read_comes_back_with_the_cause(people, client, text):
    answer = client.post("/start/", {"text": text})
    assert answer.status_code == 400 and "cannot be read" in answer.text


def test_a_file_that_comes_back_cut_short_is_not_read(form_for):
    page = form_for(PER_ROW).upload("customer,amount\ncus_0,5.00\n")
    assert "Choose it again" in page.post("start", {"carried.rows": page.fields["carried.rows"][:-8]}).text


def test_only_authors_start_runs(people, client):
    client.force_login(people.approver)
    assert client.post("/start/", {"text": dumps(PER_ROW)}).status_code == 403


def test_the_page_says_when_a_standing_approval_would_start_the_run_with_nobody_asked(people, client, engine):
    engine.provider.rows = customers(2)
    asked = Holds(engine, people).standing()
    page = Form(client, client.get(f"/start/{SavedWorkflow.objects.get().pk}/"))
    assert "Submit for approval" in page.text
    standing.decide(asked.pk, by=people.approver, decision="approve", digest=asked.digest, via="page", proof="sign_in")
    page = page.post("start")
    assert not Run.objects.exists() and "It starts at once, with nobody asked" in page.text
    assert "Submit for approval" not in page.text and "Look first" not in page.text
    page.post("start")
    engine.work(Run.objects.get())
    assert len(engine.provider.charges) == 2


def test_a_pasted_workflow_with_no_plan_can_be_mended_on_the_page(people, client):
    text = dumps(PER_ROW)
    page = Form(client, client.post("/start/", {"text": text.replace("charge_create", "charge_creat")}))
    upload = SimpleUploadedFile("may.csv", b"customer,amount\ncus_0,5.00\n")
    page = page.post("check", {"text": text.replace("charge_create", "charge_creat"), "file.rows": upload})
    assert '<textarea id="text"' in page.text and 'data-line="1"' in page.text
    assert "1 charge, $5.00" in page.post("check", {"text": text}).text
