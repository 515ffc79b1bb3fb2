from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone

from console.accounts.tokens import issue_token, revoke_tokens
from console.models.accounts import User
from console.models.teams import Ownership, Team
from tests.support.programs import HOOKS, Started, program

LOSSES = {
    "token revoked": lambda user: revoke_tokens(user.tokens.all(), by="admin"),
    "token expired": lambda user: user.tokens.update(expires_at=timezone.now() - timedelta(seconds=1)),
    "person turned off": lambda user: User.objects.update(is_active=False),
    "role taken": lambda user: user.set_roles(["approver"]),
    "outside the team": lambda user: Ownership.objects.create(connection="crm", team=Team.objects.create(name="Sales")),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_programs_key_has_no_power_that_its_token_has_lost(engine, provider, loss):
    user = User.objects.create(username="author")
    user.set_roles(["author"])
    run, headers = engine.run(program(HOOKS)), {"Authorization": f"Bearer {issue_token(user, 'exec')}"}
    key = Client().post(f"/api/v1/runs/{run.id}/gateway/", headers=headers).json()["key"]
    assert Started(run, key).post("/crm/hook", {}).outcome == "sent"
    LOSSES[loss](user)
    script = Started(run, key)
    assert [script.post("/crm/hook", {}).status, script.call("GET", "/crm/hook").status] == [401, 401]
    assert provider.calls == 1
