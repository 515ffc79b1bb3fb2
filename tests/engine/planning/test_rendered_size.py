import pytest

from engine.core import limits
from engine.core.errors import Invalid
from engine.tables.memory_cap import call_capped
from tests.support.flows import flow, hook
from tests.support.plans import plan_of

BIG = {"text": "x" * 2**20, "numbers": list(range(150_000)), "rows": list(range(20_000))}


@pytest.mark.processes
@pytest.mark.parametrize(
    ("nodes", "limit"),
    [
        ([hook(body={"note": "Dear {{ctx.text}}"})], "4 GB"),
        ([hook(["{{ctx.numbers}}"] * 20_000, body="{{ctx.item}}")], "4 GB"),
        ([hook(None, id=f"n{n}", body="Dear {{ctx.text}}") for n in range(4500)], "4 GB"),
        ([hook([{"a": "{{ctx.text}}"}], body=["Dear {{ctx.item.a}}"] * 4000)], "256 MB"),
    ],
)
def test_arguments_past_the_limit_are_refused_within_a_cap_on_memory(nodes, limit):
    with pytest.raises(Invalid, match=f"limit of {limit}"):
        call_capped(plan_of, flow(*nodes), BIG)


def test_the_limit_is_for_the_whole_run(monkeypatch):
    monkeypatch.setattr(limits, "RUN_ARGUMENT_BYTES", 15_000)
    first, second = (hook(list(range(10)), id=name, body="x" * 1000) for name in "ab")
    assert plan_of(flow(first, second | {"cond": False})).count.value == 10
    with pytest.raises(Invalid, match='node "b", args'):
        plan_of(flow(first, second))
