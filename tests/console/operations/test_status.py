from datetime import timedelta

import pytest
from django.urls import reverse
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from console.models.audit import AuditEntry
from engine.models import Worker
from tests.support.flows import charge, customers, flow, hook
from tests.support.people import people  # noqa: F401

pytestmark = pytest.mark.usefixtures("people")


@pytest.fixture
def visit(client, django_user_model):
    def as_(name):
        client.force_login(django_user_model.objects.get(username=name))
        return client

    return as_


def scrape(client, settings):
    settings.PLANPIN_METRICS_TOKEN = "scraper"
    text = client.get("/metrics", headers={"Authorization": "Bearer scraper"}).text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {" ".join([sample.name, *sample.labels.values()]): sample.value for sample in samples}


def test_every_page_says_when_no_worker_is_alive(visit):
    Worker.objects.create(name="lapsed:1", alive_until=timezone.now() - timedelta(seconds=1))
    assert "No worker" in visit("viewer").get(reverse("runs")).text
    Worker.objects.create(name="alive:2", alive_until=timezone.now() + timedelta(minutes=5))
    page = visit("viewer").get(reverse("status")).text
    assert "No worker" not in page and "alive:2" in page and "lapsed:1" not in page


def test_the_switch_holds_back_every_write_until_it_is_turned_again(visit, engine, provider):
    visit("admin").post(reverse("switch_writes"), {"writes": "stop", "reason": "<b>wrong prices</b>"})
    run = engine.run(flow(charge("{{ctx.rows}}")), rows=customers(3))
    assert provider.calls == 0
    assert "All writes are stopped" in visit("viewer").get(reverse("runs")).text
    assert "&lt;b&gt;wrong prices" in visit("viewer").get(reverse("status")).text

    visit("admin").post(reverse("switch_writes"), {"writes": "resume"})
    assert engine.work_ahead(run).state == "succeeded" and len(provider.charges) == 3
    entries = AuditEntry.objects.filter(kind__startswith="writes.").order_by("id")
    assert [(entry.by, entry.kind) for entry in entries] == [("admin", "writes.stopped"), ("admin", "writes.resumed")]


def test_only_an_admin_who_says_which_way_turns_the_switch(visit, client):
    url = reverse("switch_writes")
    assert client.get(reverse("status")).status_code == client.post(url, {"writes": "stop"}).status_code == 302
    assert visit("author").post(url, {"writes": "stop"}).status_code == 403
    assert visit("admin").get(url).status_code == 405
    assert visit("admin").post(url).status_code == 400
    assert not AuditEntry.objects.filter(kind__startswith="writes.").exists()


def test_the_page_and_the_metrics_show_holds_doubts_and_unsent_mail(visit, engine, provider, settings):
    provider.fault = lambda number, params: "drop"
    run = engine.work_ahead(engine.run(flow(hook(), name="Call the hook"), rows=customers(2)))
    page = visit("viewer").get(reverse("status")).text
    assert reverse("request", args=[engine.hold(run, "unknown_outcome").pk]) in page
    assert "Call the hook</a> has 2 that may or may not have happened" in page

    metrics = scrape(visit("viewer"), settings)
    assert metrics["planpin_unknown_effects"] == 2
    assert metrics["planpin_open_holds unknown_outcome"] == metrics["planpin_runs held"] == 1
    assert metrics["planpin_workers"] == metrics["planpin_runs running"] == 0
    assert metrics["planpin_outbox_waiting"] >= 2


def test_metrics_need_their_own_token(visit, settings):
    client = visit("admin")
    assert client.get("/metrics", headers={"Authorization": "Bearer "}).status_code == 404
    settings.PLANPIN_METRICS_TOKEN = "scraper"
    for header in ("", "Bearer ", "Bearer scrapér", "scraper"):
        assert client.get("/metrics", headers={"Authorization": header}).status_code == 401
