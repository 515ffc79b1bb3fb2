import pytest
from django.urls import reverse

from console.approvals.links import make_link
from console.slack.offers import offer_of
from engine.core.errors import Invalid
from tests.support.deciding import approve, charged, planned, reread, rule
from tests.support.scriptless import Page


@pytest.fixture
def again(engine, people, provider, settings):
    """A request for three charges, of which the first has just been sent."""
    settings.PLANPIN_REPEAT_DAYS = 7
    approve(planned(people.author, 1), people.approver)
    charged(provider)
    return planned(people.author, 3)


def test_a_mailed_link_posted_as_it_stands_skips_them(again, people, provider, client):
    page = Page(client, make_link(again, people.approver))
    assert (page.values("repeats"), page.offer) == (["skip"], "Approve 2 charges, $100.00")
    page.approve()
    assert charged(provider) == ["cus_0", "cus_1", "cus_2"]


def test_choosing_to_send_them_changes_the_button_first(again, people, provider, visit):
    page = Page(visit(people.approver), reverse("request", args=[again.pk])).fill({"repeats": "send"}).approve()
    assert reread(again).is_open and page.offer == "Approve 3 charges, $150.00"
    page.approve()
    assert charged(provider) == ["cus_0", "cus_0", "cus_1", "cus_2"]


@pytest.mark.parametrize("terms", [{}, {"repeats": "yes"}, {"repeats": ["send"]}])
def test_an_approval_needs_a_word_on_them(again, people, terms):
    with pytest.raises(Invalid, match="repeats"):
        approve(again, people.approver, **terms)
    assert reread(again).is_open and not offer_of(again).text


def test_a_second_signers_word_keeps_the_other_terms(again, people, provider):
    rule(quorum=2)
    approve(again, people.approver, repeats="skip", parts={"charge": {"exclude": [2]}})
    with pytest.raises(Invalid, match="repeats"):
        approve(reread(again), people.second)
    approve(reread(again), people.second, repeats="skip")
    assert charged(provider) == ["cus_0", "cus_1"]
