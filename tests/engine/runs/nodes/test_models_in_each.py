"""A model inside an `each` is asked once for each item, and no more often than was approved."""

import pytest

from engine.core.errors import Invalid
from tests.support.autonomy import draft, says
from tests.support.flows import FETCH, customers, dunning, flow, hook, stage

ASK = draft(prompt="Greet {{ctx.item.customer}}.", input_from={"row": "{{ctx.item}}"})
SEND = stage(hook(), body={"text": "{{nodes.draft.text}}"})


def test_each_item_has_its_own_answer_and_half_an_answer_fails_only_its_item(engine, provider, model):
    def answer(request):
        asked = request["messages"][0]["content"]
        return says(f'{{"text": "{asked[6:11]}"}}', finish="length" if "cus_1" in asked else "stop")

    provider.model = answer
    run = engine.run(flow(dunning(nodes=[ASK, SEND])), rows=customers(3))
    assert run.stored("plan")["nodes"][0]["model_calls"] == 3
    assert (run.state, sorted(body["text"] for body in provider.hooks)) == ("partial", ["cus_0", "cus_2"])


def test_a_list_beyond_its_bound_holds_before_the_model_is_asked(engine, provider, model):
    provider.rows = customers(3)
    with pytest.raises(Invalid, match='"dun/draft": nothing bounds its calls'):
        engine.submit(flow(FETCH, dunning("{{nodes.fetch.rows}}", nodes=[ASK])))
    run = engine.submit(flow(FETCH, dunning("{{nodes.fetch.rows}}", nodes=[ASK], for_each_max_size=2)))
    run = engine.approve(run) if run.open_hold else engine.work(run)
    assert (engine.hold(run).kind, model.asked) == ("overrun", [])
    assert (engine.approve(run).state, len(model.asked)) == ("succeeded", 3)
