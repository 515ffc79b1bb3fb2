"""No form of the panel saves over a change that it did not show."""

import pytest
from django.contrib.auth.models import Group

from console.admin.base import Audited
from console.admin.panel import site
from console.audit import trail
from console.models.accounts import User
from console.models.approvals import Deadlines
from console.models.outbox import Channel
from engine import api
from engine.models import Budget, Connection, CustomAction, Installation, Module, PolicyRule, Runner
from tests.support.people import person

MANIFEST = {"id": "desk", "version": "1", "commands": [{"name": "desk.read", "mode": "read"}]}
# A row to make, and what someone else then changes.
CASES = {
    Budget: ({"name": "b", "scope": "submitter", "target": "admin", "period": "day", "limit": 9}, {"limit": 1}),
    Channel: ({"name": "c", "kind": "webhook"}, {"encrypted_url": "another"}),
    Connection: ({"name": "c", "provider": "http", "base_url": "https://example.com"}, {"encrypted_secret": "new"}),
    CustomAction: ({"action_id": "a.b", "definition": {"method": "GET", "path": "/"}}, {"definition": {"path": "/x"}}),
    Deadlines: ({"id": 1}, {"escalate_to": "finance"}),
    Installation: ({"id": 1}, {"solo": True}),
    Module: ({"module_id": "desk", "manifest": MANIFEST}, {"handler": "# new"}),
    PolicyRule: ({"name": "r", "when": "true", "decision": "block"}, {"enabled": False}),
    Runner: ({"name": "r", "command": ["true"], "trusted": True}, {"trusted": False}),
    User: ({"username": "leaver", "email": "leaver@example.com", "is_author": True}, {"is_active": False}),
}


def version_in(page):
    version = page.context["adminform"].form["row_version"].value()
    assert f'name="row_version" value="{version}"' in page.text
    return version


def test_every_kind_of_row_that_can_be_edited_has_the_check(panel):
    """Saved workflows count their versions themselves."""
    editable = [pages for pages in site._registry.values() if type(pages).form.__module__.startswith("console.")]
    assert [pages.opts.model_name for pages in editable if not isinstance(pages, Audited)] == ["savedworkflow"]


@pytest.mark.parametrize("model", CASES, ids=lambda model: model.__name__)
def test_a_form_opened_before_a_change_saves_nothing(panel, model):
    fields, change = CASES[model]
    row = model.objects.filter(id=fields.get("id")).first() or model.objects.create(**fields)
    opened = version_in(panel.open(row))
    model.objects.filter(pk=row.pk).update(**change)
    changed = trail.facts_of(row)
    refused = panel.post(row, row_version=opened)
    assert "changed after you opened it" in refused.text and trail.facts_of(row) == changed
    assert version_in(refused) == opened, "pressing Save again must not get it through"


def test_a_form_that_does_not_say_what_it_showed_saves_nothing(panel):
    """A page that was opened before an upgrade is one."""
    assert panel.refusal(Installation.get(), row_version=None, solo=True) and not Installation.get().solo


def test_a_stale_group_does_not_bring_back_a_member(panel):
    member = person("approver", "approver", groups=["finance"])
    group = Group.objects.get()
    opened = version_in(panel.open(group))
    panel.save(member, groups=[])
    assert panel.refusal(group, row_version=opened, members=[member.pk]) and not group.user_set.exists()


def test_what_a_form_does_not_write_leaves_it_fresh(panel):
    opened = version_in(panel.open(Installation.get()))
    api.set_halted(True)
    panel.save(Installation.get(), row_version=opened, solo=True)
    assert Installation.get().solo and Installation.get().halted
