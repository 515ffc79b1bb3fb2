from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from console.approvals import eligibility, standing
from console.approvals.links import make_link, open_link
from console.approvals.periodic import run_due
from console.delivery.outbox import deliver_due
from console.errors import Forbidden
from console.models.approvals import Deadlines
from console.models.outbox import Channel, Message
from console.models.schedules import Schedule
from console.operations.connections import add_connection
from console.runs import commands
from console.schedules import managing
from console.schedules.firing import fire_due
from console.teams.access import visible
from console.teams.ownership import set_owner
from console.workflows.saved import save_workflow
from engine import api
from engine.core.data import dumps
from engine.core.sizes import Size
from engine.models import Connection, Run
from tests.support.deciding import approve, charged, open_request, planned, reject, reread, rule
from tests.support.flows import FETCH, charge, customers, flow, hook
from tests.support.people import owning, person

pytestmark = pytest.mark.usefixtures("engine")

PAY = flow(charge("{{ctx.rows}}"))


@pytest.fixture
def billing(people):
    """`second`, `viewer` and `admin` are outside it."""
    return owning("stripe", "billing", people.author, people.approver)


@pytest.fixture
def outsider(people):
    return person("outsider", "author", "approver")


def sees(user):
    return visible(Run.objects.all(), user).count()


def readers(smtp):
    run_due()
    deliver_due()
    return {letter["To"].partition("@")[0] for letter in smtp.letters}


def test_an_outsider_cannot_use_the_connection_even_through_a_saved_workflow(billing, outsider):
    save_workflow("pay", dumps(PAY), by="author")
    inside = flow({"id": "inner", "type": "subworkflow", "workflow": "pay", "inputs": {"rows": "{{ctx.rows}}"}})
    for workflow in (PAY, "pay", inside):
        with pytest.raises(Forbidden, match='"stripe" belongs to the team billing, and outsider is not a member'):
            commands.start(outsider, workflow, {"rows": customers(1)})
    with pytest.raises(Forbidden):
        commands.plan(outsider, PAY, {"rows": customers(1)})
    assert not Run.with_drafts.exists()
    commands.start(outsider, flow(hook()), {"rows": customers(1)})
    assert sees(outsider) == 1


def test_reading_through_a_connection_is_using_it(people, outsider):
    owning("crm", "support")
    with pytest.raises(Forbidden):
        commands.start(outsider, flow(FETCH), {})


def test_an_admin_sees_a_teams_run_but_neither_decides_nor_undoes_it(people, billing, provider):
    people.admin.set_roles(["admin", "author", "approver"])
    request = planned(people.author)
    assert (sees(people.admin), sees(people.second), sees(people.approver)) == (1, 0, 1)
    assert not eligibility.waiting_for(people.admin)
    with pytest.raises(Forbidden, match="Only members of the team billing"):
        approve(request, people.admin)
    approve(request, people.approver)
    assert len(charged(provider)) == 2
    with pytest.raises(Forbidden):
        commands.act(people.admin, request.hold.run, "undo")
    commands.act(people.author, request.hold.run, "undo")
    assert (sees(people.approver), sees(people.second)) == (2, 0)


def test_a_run_on_two_teams_connections_is_for_those_in_both(people, billing):
    owning("crm", "support", people.author, people.second)
    run = commands.start(people.author, flow(charge("{{ctx.rows}}"), hook()), {"rows": customers(1)})
    assert (sees(people.author), sees(people.approver), sees(people.second)) == (1, 0, 0)
    assert "nobody may decide" in eligibility.shortfall(open_request(run))


def test_past_runs_follow_their_connection_and_stay_hidden_once_it_or_the_team_is_removed(people):
    planned(people.author)
    assert sees(people.second) == 1
    team = owning("stripe", "billing", people.approver)
    assert (sees(people.approver), sees(people.second)) == (1, 0)
    Connection.objects.filter(name="stripe").delete()
    assert (sees(people.approver), sees(people.second)) == (1, 0)
    team.delete()
    assert (sees(people.approver), sees(people.admin)) == (0, 1)
    set_owner("stripe", None)
    assert sees(people.second) == 1


def test_a_quorum_that_the_team_cannot_meet_is_reported_and_a_new_member_is_asked(people, billing, smtp):
    rule(quorum=2)
    request = planned(people.author)
    assert eligibility.shortfall(request).endswith("An admin can add approvers to the team billing.")
    assert readers(smtp) == {"approver", "author", "admin"}
    billing.members.add(people.second)
    assert "second" in readers(smtp) and eligibility.shortfall(request) is None


def test_someone_who_leaves_loses_their_signature_their_link_and_their_mail(people, billing, smtp):
    billing.members.add(people.second)
    rule(quorum=2)
    request = planned(people.author)
    token = make_link(request, people.second).split("/")[-2]
    approve(request, people.second)
    assert open_link(token)
    billing.members.remove(people.second)
    assert open_link(token) is None and eligibility.signatures(reread(request)) == []
    reject(reread(request), people.approver)
    assert readers(smtp) == {"author"}


def test_escalation_passes_over_a_group_outside_the_team(people, billing, smtp):
    person("manager", "viewer", groups=["managers"])
    Deadlines.objects.create(escalate_to="managers")
    planned(people.author)
    with time_machine.travel(timezone.now() + timedelta(hours=49)):
        assert readers(smtp) == {"approver", "author", "admin"}


def test_a_channel_hears_only_of_its_own_teams_runs(people, billing):
    for name, team in {"all": None, "billing": billing, "other": owning("elsewhere", "other")}.items():
        Channel.objects.create(name=name, kind="webhook", team=team)
    posts = Message.objects.exclude(channel=None)
    reject(planned(people.author), people.approver)
    assert set(posts.values_list("channel__name", flat=True)) == {"billing"}
    posts.delete()
    commands.start(people.author, flow(hook()), {"rows": customers(1)})
    assert set(posts.values_list("channel__name", flat=True)) == {"all"}


def test_a_standing_approval_is_asked_for_used_and_signed_by_members_alone(people, billing, outsider, smtp):
    save_workflow("pay", dumps(PAY), by="author")
    size, expiry = Size(1, {"USD": 5000}), timezone.now() + timedelta(days=1)
    terms = {"ceilings": {"charge": size}, "budget": size, "period": "day", "expires_at": expiry}
    for requester, submitter in ((outsider, "author"), (people.author, "outsider")):
        with pytest.raises(Forbidden, match="outsider is not a member"):
            standing.request(requester, "pay", submitters=[submitter], **terms)
    asked = standing.request(people.author, "pay", submitters=["author"], **terms)
    assert readers(smtp) == {"approver"}
    with pytest.raises(Forbidden):
        standing.decide(asked.pk, by=outsider, decision="approve", digest=asked.digest, via="page", proof="sign_in")


def test_a_schedule_submits_nothing_once_its_owner_has_left(people, billing):
    saved = save_workflow("pay", dumps(PAY), by="author").workflow
    schedule = Schedule(name="daily", workflow=saved, owner=people.author, cron="0 9 * * *", time_zone="UTC")
    schedule.inputs = {"rows": customers(1)}
    managing.save(schedule, by=people.author)
    billing.members.remove(people.author)
    with time_machine.travel(schedule.next_at):
        fire_due()
    assert "author is not a member" in schedule.firings.get().error and not Run.objects.exists()


def test_an_outsider_cannot_edit_a_workflow_into_or_out_of_a_teams_connection(billing, outsider):
    save_workflow("pay", dumps(PAY), by="author")
    save_workflow("tell", dumps(flow(hook())), by="outsider")
    for name, document in (("pay", flow(hook())), ("tell", PAY)):
        with pytest.raises(Forbidden):
            save_workflow(name, dumps(document), by="outsider")


def test_a_request_is_not_compared_with_another_teams_run_of_the_same_title(people, billing, outsider):
    first = planned(people.author)
    approve(first, people.approver)
    api.work_until_idle()
    assert commands.start(outsider, flow(hook()), {"rows": customers(1)}).open_hold.findings["last_run"] is None
    assert planned(people.author, 3).hold.findings["last_run"]["id"] == str(first.hold.run_id)


def test_an_outsider_cannot_edit_what_a_teams_workflow_includes(billing, outsider):
    rows = {"id": "rows", "type": "transform", "code": "output = []"}
    save_workflow("rows", dumps(flow(rows)), by="author")
    inner = {"id": "inner", "type": "subworkflow", "workflow": "rows"}
    save_workflow("pay", dumps(flow(inner, charge("{{nodes.inner.output}}"))), by="author")
    with pytest.raises(Forbidden):
        save_workflow("rows", dumps(flow(rows | {"code": "output = [{'customer': 'cus_0'}]"})), by="outsider")


def test_a_new_connection_does_not_open_the_runs_of_a_removed_one_of_its_name(people, billing):
    planned(people.author)
    Connection.objects.filter(name="stripe").delete()
    add_connection("stripe", "stripe", "https://stripe.example.com", by="admin")
    assert sees(people.second) == 0
