"""A node's output through the API, and the tools that the catalog shows."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from console.models.teams import Team
from engine import api
from engine.core.data import dumps
from engine.store import outputs
from tests.support.flows import FETCH, charge, customers, flow

KEYS = st.text("ab", min_size=1, max_size=3)
VALUES = st.recursive(
    st.none() | st.integers(0, 99) | st.text("xyz", max_size=60),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(KEYS, inner),
)


def whole(value, path=""):
    """Read a value as a client would, a part at a time."""
    part = api.part_of(value, path)
    found = type(part.output)() if part.length is not None else part.output
    while part.length is not None:
        assert len(dumps(part.output)) < 4 * outputs.PART_CHARACTERS
        found = found | part.output if isinstance(found, dict) else found + part.output
        for inner in part.too_large:
            key = inner.rpartition(".")[2]
            found[int(key) if isinstance(found, list) else key] = whole(value, inner)
        if part.next_offset is None:
            break
        part = api.part_of(value, path, part.next_offset)
    return found


@given(VALUES)
def test_the_parts_of_an_output_add_up_to_the_whole(value):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(outputs, "PART_CHARACTERS", 30)
        assert whole(value) == value


def test_a_key_with_dots_can_be_read_by_its_path():
    assert api.part_of({"@odata": 1, "@odata.rows": [{"a": 2}]}, "@odata.rows.0.a").output == 2


def test_an_output_is_given_once_its_node_has_finished_and_until_it_is_erased(engine, calls):
    engine.provider.rows = customers(2)
    run = engine.submit(flow(FETCH, charge("{{nodes.fetch.rows}}", for_each_max_size=2)))
    address = f"runs/{run.id}/output/?node="
    assert "has not finished" in calls.viewer.get(address + "fetch", 409)["detail"]
    engine.approve(run)
    assert len(calls.viewer.get(address + "fetch")["output"]["rows"]) == 2
    assert calls.viewer.get(address + "charge&offset=1")["length"] == 2
    calls.viewer.get(address + "fetch&path=rows.2", 400)
    calls.viewer.get(address + "other", 404)
    api.erase(run.id, by="admin")
    assert "erased" in calls.viewer.get(address + "fetch", 409)["detail"]


def test_the_tools_of_a_teams_server_are_listed_only_for_that_team(calls, people, desk):
    Team.objects.create(name="support").members.add(people.author)
    desk.connect(team="support")
    seen = [{action["id"] for action in caller.every("actions/")} for caller in (calls.author, calls.viewer)]
    assert seen[0] - seen[1] == {"desk.close", "desk.credit", "desk.tickets"}
