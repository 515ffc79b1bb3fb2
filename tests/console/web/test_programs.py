import re

from django.urls import reverse

from tests.support.engine import names
from tests.support.people import person
from tests.support.programs import Started, charges, program


def test_the_pages_show_a_programs_calls_and_offer_room_for_more(engine, client):
    person("author", "author")
    client.force_login(person("approver", "approver"))
    script = Started(run := engine.run(program(charges(1, 5000))))
    [script.charge(name) for name in names(2)]
    page = client.get(reverse("run", args=[run.pk])).text
    assert "cus_0" in page and "1 of the program's writes was refused" in page and "Output of" not in page
    page = client.get(reverse("request", args=[engine.hold(run).pk])).text
    assert "cus_1" in page and 'name="amount-1-USD"' in page and "Approve 1 charge, $50.00" in page


def test_a_rehearsed_list_has_flags_like_any_other(engine, client):
    person("author", "author")
    client.force_login(person("approver", "approver"))
    script = Started(engine.work(engine.submit(program(rehearse=True, writes=["stripe"]))))
    [script.charge(name) for name in (*names(3), "cus_0")]
    hold = engine.hold(engine.work(script.finish()), "plan")
    assert "same_recipient" in [flag["kind"] for flag in hold.findings["flags"]]
    page = client.get(reverse("request", args=[hold.pk])).text
    rows = b"".join(client.get(re.search(r'href="([^"]+)"[^>]*>Download as CSV', page)[1])).splitlines()
    assert "cus_2" in page and len(rows) == 5 and b"cus_2" in rows[3]


def test_a_rehearsals_request_names_its_connection_once_and_only_the_actions_listed(engine, client):
    person("author", "author")
    client.force_login(person("approver", "approver"))
    script = Started(engine.work(engine.submit(program(rehearse=True, writes=["stripe"]))))
    script.charge("cus_0")
    hold = engine.hold(engine.work(script.finish()), "plan")
    page = client.get(reverse("request", args=[hold.pk])).text
    assert ">through Stripe<" in page and "stripe.charge_create on stripe" in page and "http.DELETE" not in page
