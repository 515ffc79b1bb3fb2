import pytest

from console.admin import site
from console.admin.readonly import OfRun, ReadOnly
from console.models.approvals import ApprovalRequest, Deadlines, Decision
from console.models.workflows import SavedWorkflow
from engine.models import Effect, Installation, PolicyRule, Run
from tests.support.flows import FETCH, charge, customers, flow

CHARGE = flow(charge("{{ctx.rows}}"))


def decide(panel, run, decision="approve", **data):
    request = ApprovalRequest.objects.get(hold__run=run)
    return panel.press(request, "decide", **{"decision": decision, "digest": request.digest} | data)


@pytest.fixture
def approver(engine, panel):
    panel.user.set_roles(["admin", "approver"])
    return panel


def test_an_admin_who_is_an_approver_decides_through_the_panel(engine, approver):
    run = engine.submit(CHARGE, rows=customers(2))
    assert "Approve 2 charges, $100.00" in approver.open(ApprovalRequest.objects.get()).text
    decide(approver, run)
    assert engine.work(run).state == "succeeded"
    assert len(engine.provider.charges) == 2
    assert Decision.objects.get().via == "admin"


def test_the_panels_button_never_words_an_unknown_size_as_nothing(engine, approver):
    engine.submit(flow(FETCH, charge()))
    pages = approver.open(ApprovalRequest.objects.get()).text + approver.open(ApprovalRequest).text
    assert "Approve the start, with no writes yet" in pages and "0 charges" not in pages


def test_the_requester_cannot_approve_in_the_panel(engine, approver):
    run = engine.submit(CHARGE, submitter="admin", rows=customers(2))
    assert "their own work" in decide(approver, run)
    assert engine.work(run).state == "awaiting_approval"
    assert engine.provider.charges == []


def test_being_an_admin_is_not_being_an_approver(engine, panel):
    assert "approver role" in decide(panel, engine.submit(CHARGE, rows=customers(1)))
    assert not Decision.objects.exists()


def test_the_panel_keeps_to_the_digest_and_the_proof(engine, approver):
    PolicyRule.objects.create(name="all", when="true", proof="second_factor")
    run = engine.submit(CHARGE, rows=customers(1))
    assert "digest is not that of this request" in decide(approver, run, digest="0" * 64)
    assert "with a second factor before you approve" in decide(approver, run)
    assert not Decision.objects.exists()


def test_records_can_be_read_but_not_added_changed_or_removed(engine, approver):
    run = engine.submit(CHARGE, rows=[{"customer": "<script>alert(1)</script>"}])
    decide(approver, run)
    engine.work(run)
    read = set()
    for model, pages in site._registry.items():
        if not isinstance(pages, ReadOnly):
            continue
        assert approver.client.post(approver.url(model, "add")).status_code == 403
        for row in model.objects.all()[:3]:
            assert "<script>alert" not in approver.open(model).text + approver.open(row).text
            assert approver.client.post(approver.url(row, "change")).status_code == 403
            assert approver.remove(row).status_code == 403
            read.add(model.__name__)
        if isinstance(pages, OfRun):
            assert approver.open(model, q=run.pk).context["cl"].result_count == model.objects.count() > 0
            assert approver.open(model, q="no id").context["cl"].result_count == 0
    assert read >= {"Run", "Pin", "Hold", "Decision", "Effect", "Attempt", "Event", "AuditEntry", "SigningKey"}


def test_an_effect_shows_its_id_and_its_price_in_major_units(engine, panel):
    engine.submit(CHARGE, rows=customers(1))
    effect = Effect.objects.get()
    assert panel.open(effect).context["facts"][:2] == [("Id", effect.key), ("Price", "$50.00")]


def test_a_run_is_found_by_the_short_id_that_lists_show_and_its_times_name_their_zone(engine, panel):
    run, _ = (engine.submit(CHARGE, rows=customers(1)) for _ in range(2))
    page = panel.open(Run, q=run.pk.hex[:8])
    assert list(page.context["cl"].result_list) == [run]
    assert "UTC</time>" in page.text


def test_a_long_list_is_not_counted_to_its_end(engine, panel, monkeypatch, django_assert_max_num_queries):
    monkeypatch.setattr("console.admin.base.COUNTED", 60)
    engine.submit(CHARGE, rows=customers(70))
    with django_assert_max_num_queries(8):
        assert "These are the newest 60" in panel.open(Effect).text


def test_the_switch_stops_all_writes_and_a_stale_form_does_not_undo_it(engine, approver):
    run = engine.submit(CHARGE, rows=customers(2))
    decide(approver, run)
    installation = Installation.get()
    approver.press(installation, "stop")
    approver.save(installation, pin_lifetime_hours=24, halted=False)
    engine.work(run)
    assert engine.provider.charges == []
    approver.press(installation, "go_on")
    assert engine.work_ahead(run).state == "succeeded"
    assert [kind for kind, _ in approver.trail()] == ["writes.stopped", "installation.changed", "writes.resumed"]


def test_turning_solo_on_and_moving_a_deadline_are_audited(panel):
    panel.save(Installation.get(), solo=True)
    panel.save(Deadlines.get(), expire_after_hours=96)
    assert [data for _, data in panel.trail()] == [
        {"solo": {"from": False, "to": True}},
        {"expire_after_hours": {"from": 72, "to": 96}},
    ]


def test_saving_a_workflow_checks_it_and_adds_a_version(panel):
    text = "name: %s\nnodes:\n- {id: a, type: transform, code: 'output = 1'}\n"
    assert list(panel.refusal(SavedWorkflow, name="sum", text="nodes: 3")) == ["text"]
    panel.save(SavedWorkflow, name="sum", text=text % "One")
    saved = SavedWorkflow.objects.get()
    panel.save(saved, text=text % "Two")
    assert "while you were editing" in panel.refusal(saved, text=text % "Three", based_on=1)["__all__"]
    assert list(saved.versions.values_list("title", "saved_by")) == [("One", "admin"), ("Two", "admin")]
    assert "2, saved by admin" in panel.open(SavedWorkflow).text
