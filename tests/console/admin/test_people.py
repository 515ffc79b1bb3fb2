import pytest
from django.contrib.auth.models import Group
from django.test import Client

from console.accounts.people import mail_password_link, password_link
from console.accounts.tokens import issue_token
from console.approvals.links import make_link, open_link
from console.models.accounts import ApiToken, User
from console.models.approvals import ApprovalRequest
from console.models.outbox import Message
from console.runs import commands
from engine.models import Connection, PolicyRule
from tests.support.accounts import choose_password, link_in, private_mail, sign_in, who
from tests.support.flows import charge, customers, flow
from tests.support.people import person

NEWCOMER = {"username": "newcomer", "email": "Newcomer@example.com", "is_approver": True}


def test_the_panel_signs_in_through_the_console(client, panel):
    for path in ("/admin/", "/admin/login/"):
        assert client.post(path, {"username": "admin", "password": "x"}).url == f"/account/sign-in/?next={path}"


def test_an_invitation_is_mailed_and_no_admin_can_read_it(panel, client, settings):
    settings.EMAIL_CONFIGURED = True
    panel.save(User, **NEWCOMER)
    link = link_in(private_mail("newcomer@example.com")[0])
    message = Message.objects.get()
    for page in (panel.open(User), panel.open(Message), panel.open(message)):
        assert link.split("/")[-2] not in page.text
        assert message.content["text"] not in page.text
    choose_password(client, link)
    sign_in(client, "newcomer")
    assert who(client) == "newcomer"


def test_with_no_mail_an_invitation_is_shown_once_and_that_is_audited(panel, client):
    choose_password(client, panel.post(User, **NEWCOMER).context["link"])
    sign_in(client, "newcomer")
    assert who(client) == "newcomer"
    assert [kind for kind, _ in panel.trail()] == ["user.added", "invitation.shown"]
    assert "/account/reset/" not in panel.press(User.objects.get(username="newcomer"), "mail_link")


def test_an_admin_cannot_take_a_colleagues_address_name_or_password(panel):
    colleague = person("approver", "approver", password="their own password")
    before = User.objects.values().get(pk=colleague.pk)
    panel.save(colleague, email="mine@example.com", username="mine", password="mine")
    assert User.objects.values().get(pk=colleague.pk) == before
    assert colleague.password not in panel.open(colleague).text


@pytest.mark.parametrize("taken", [{"username": "ADMIN"}, {"email": "Admin@example.com"}, {"is_approver": False}])
def test_a_taken_name_or_address_or_no_role_is_refused(panel, taken):
    assert panel.refusal(User, **NEWCOMER | taken)


@pytest.mark.parametrize(("model", "column"), [(User, "password"), (ApiToken, "token_hash"), (Message, "content")])
def test_a_list_cannot_be_filtered_to_spell_out_a_secret(panel, model, column):
    assert panel.open(model, **{f"{column}__startswith": "a"}).status_code == 400


def test_changes_to_roles_and_groups_are_audited(panel):
    colleague, finance = person("author", "author"), Group.objects.create(name="finance")
    panel.save(colleague, is_approver=True, groups=[finance.pk])
    changes = {"is_approver": {"from": False, "to": True}, "groups": {"from": [], "to": ["finance"]}}
    assert panel.trail() == [("user.changed", changes)]


def test_members_changed_from_the_groups_side_are_audited(panel):
    panel.save(Group, name="finance", members=[person("approver", "approver").pk])
    panel.remove(Group.objects.get())
    assert [kind for kind, _ in panel.trail()] == ["group.added", "user.changed", "user.changed", "group.removed"]


def test_a_group_that_a_rule_names_stays(panel):
    finance = Group.objects.create(name="finance")
    PolicyRule.objects.create(name="large", when="true", group="finance")
    assert "asks for this group" in panel.remove(finance).text
    panel.save(finance, name="interns")
    assert Group.objects.get().name == "finance"


@pytest.mark.parametrize("change", [{"is_active": False}, {"is_admin": False, "is_viewer": True}])
def test_the_last_admin_stays(panel, change):
    assert "only admin" in panel.refusal(panel.user, **change)["__all__"]
    person("second", "admin")
    panel.save(panel.user, **change)


def test_a_user_is_turned_off_and_never_removed(panel):
    colleague = person("approver", "approver")
    issue_token(colleague, "laptop")
    assert panel.remove(colleague).status_code == 403
    panel.save(colleague, is_active=False)
    assert ApiToken.objects.get().revoked_at


def test_an_admin_can_revoke_a_token_but_not_read_or_make_one(panel):
    issue_token(person("approver", "approver"), "laptop")
    token = ApiToken.objects.get()
    assert token.token_hash not in panel.open(ApiToken).text + panel.open(token).text
    assert panel.client.post(panel.url(ApiToken, "add")).status_code == 403
    panel.press(token, "revoke")
    assert ApiToken.objects.get().revoked_at
    assert panel.trail() == [("token.revoked", {"name": "laptop"})]


def test_an_id_too_long_for_the_database_is_refused_at_its_field(panel):
    assert "valid choice" in panel.refusal(User, **NEWCOMER, groups=["9" * 30])["groups"]
    assert "valid choice" in panel.refusal(Group, name="finance", members=["9" * 30])["members"]
    assert panel.trail() == []


def test_turning_someone_on_again_revives_nothing_that_they_held(panel, client, settings):
    settings.EMAIL_CONFIGURED = True
    leaver = person("leaver", "approver", password="their own password")
    Connection.objects.create(name="stripe", provider="stripe", base_url="https://example.com")
    commands.start(person("author", "author"), flow(charge("{{ctx.rows}}")), {"rows": customers(1)})
    client.force_login(leaver)
    token, link = issue_token(leaver, "script"), password_link(leaver)
    approval = make_link(ApprovalRequest.objects.get(), leaver).split("/")[-2]
    mail_password_link(leaver)

    def still_work():
        answer = Client().get("/api/v1/runs/", headers={"Authorization": f"Bearer {token}"})
        opened = Client().get(link).status_code == 302
        return [who(client), answer.status_code == 200, opened, open_link(approval), private_mail(leaver.email)]

    assert all(still_work())
    panel.save(leaver, is_active=False)
    panel.save(leaver, is_active=True)
    assert not any(still_work())
    leaver.refresh_from_db()
    choose_password(client, password_link(leaver))
    sign_in(client, "leaver")
    assert who(client) == "leaver"
