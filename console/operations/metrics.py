"""Prometheus metrics. Each is read from the database, so one scrape of any server covers every worker."""

import secrets
from collections.abc import Iterator
from datetime import datetime

from django.conf import settings
from django.http import Http404, HttpRequest, HttpResponse
from django.utils import timezone
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from console.accounts.access import public
from console.operations.state import State


class StateCollector(Collector):
    def collect(self) -> Iterator[GaugeMetricFamily]:
        state = State.read()
        for name, meaning, value in (
            ("workers", "Workers that are alive.", len(state.workers)),
            ("writes_stopped", "1 while an admin has stopped all writes.", state.writes_stopped),
            ("oldest_due_run_seconds", "How long a due run has waited for a worker.", _age(state.oldest_due_at)),
            ("oldest_hold_seconds", "How long the oldest hold has waited for a person.", _age(state.oldest_hold_at)),
            ("unknown_effects", "Effects that may or may not have happened.", state.unknown_effects),
            ("outbox_waiting", "Messages not yet sent.", state.messages_waiting),
            ("outbox_failed", "Messages that were given up on.", state.messages_failed),
            ("oldest_message_seconds", "How long the oldest unsent message has waited.", _age(state.oldest_message_at)),
        ):
            yield GaugeMetricFamily(f"planpin_{name}", meaning, value)
        yield _by("state", "planpin_runs", "Runs that have not ended.", state.runs)
        yield _by("kind", "planpin_open_holds", "Holds that wait for a person.", state.holds)


def _by(label: str, name: str, meaning: str, counts: dict[str, int]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family


def _age(since: datetime | None) -> float:
    return max(0, (timezone.now() - since).total_seconds()) if since else 0


@public
@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    if not settings.PLANPIN_METRICS_TOKEN:
        raise Http404
    expected = f"Bearer {settings.PLANPIN_METRICS_TOKEN}"
    if not secrets.compare_digest(request.headers.get("Authorization", "").encode(), expected.encode()):
        text = "Send PLANPIN_METRICS_TOKEN as a bearer token.\n"
        return HttpResponse(text, status=401, content_type="text/plain", headers={"WWW-Authenticate": "Bearer"})
    return HttpResponse(generate_latest(StateCollector()), content_type=CONTENT_TYPE_PLAIN_0_0_4)
