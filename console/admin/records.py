"""Read-only lists of what has happened. Each is ordered by an index, so it opens at once however long it is."""

from typing import Any
from uuid import UUID

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse

from console.admin.panel import site
from console.admin.readonly import OfRun, ReadOnly
from console.models.audit import AuditEntry
from console.models.outbox import Message
from engine.core.money import format_money
from engine.models import Attempt, Effect, Event, Hold, Pin, Run, Step


@admin.register(Run, site=site)
class Runs(OfRun):
    about = "Every run, newest first."
    run_path = "pk"
    list_display = ["title", "state", "submitter", "created_at", "ended_at"]
    list_filter = ["state"]
    ordering = ["-created_at"]
    shown = [
        *("id", "state", "error", "submitter", "workflow_name", "workflow_digest", "inputs_digest", "estimate"),
        *("undoes", "standing", "created_at", "ended_at", "event_count", "chain_head"),
    ]

    def more_about(self, request: HttpRequest, row: Run) -> dict[str, Any]:
        lists = [pages for pages in site._registry.values() if isinstance(pages, OfRun) and pages is not self]
        links = [(f"{pages.url()}?q={row.pk}", pages.heading) for pages in lists]
        return {"links": [(reverse("run", args=[row.pk]), "Open in the console"), *links]}


@admin.register(Hold, site=site)
class Holds(OfRun):
    about = "Each time that a run stopped for a person."
    list_display = ["kind", "run", "state", "opened_at", "closed_at"]
    list_filter = ["state"]
    list_select_related = ["run"]
    ordering = ["-opened_at"]
    heavy = ("document",)
    shown = ["id", "run", "step", "kind", "state", "opened_at", "closed_at", "closed_by", "digest", "document"]


@admin.register(Pin, site=site)
class Pins(OfRun):
    about = "The signed allowances of each run."
    list_display = ["__str__", "run", "key_id"]
    list_select_related = ["run"]
    ordering = ["-id"]
    heavy = ("document",)
    shown = ["run", "number", "digest", "key_id", "signature", "document"]


@admin.register(Event, site=site)
class Events(OfRun):
    about = "The hash-chained history of each run."
    list_display = ["kind", "run", "number", "at"]
    list_select_related = ["run"]
    ordering = ["-id"]
    run_ordering = ("-number",)
    heavy = ("data",)
    shown = ["run", "number", "kind", "at", "hash", "data"]


class OfStep(OfRun):
    list_select_related = ["step__run"]

    def of_run(self, rows: QuerySet[Any], run_id: UUID) -> QuerySet[Any]:
        # Through a join, the database would sort all of the run's rows to find the first page.
        return rows.filter(step__in=list(Step.objects.filter(run=run_id).values_list("pk", flat=True)))

    def run(self, row: Effect | Attempt) -> Run:
        return row.step.run

    def more_about(self, request: HttpRequest, row: Effect | Attempt) -> dict[str, Any]:
        return {"links": [(reverse("admin:engine_run_change", args=[row.step.run_id]), "Its run")]}


@admin.register(Effect, site=site)
class Effects(OfStep):
    about = "Each call, with its arguments and its result."
    list_display = ["__str__", "run", "recipient", "price", "state"]
    ordering = ["-step_id", "-index", "-generation"]
    heavy = ("args", "result", "step__output")
    shown = ["step", "index", "generation", "action", "recipient", "state", "sent_at", "error", "args", "result"]

    def facts(self, row: Effect) -> list[tuple[str, str]]:
        return [("Id", row.key), ("Price", self.price(row) or self.empty_value_display), *super().facts(row)]

    def price(self, effect: Effect) -> str:
        return format_money(effect.amount, effect.currency) if effect.currency else ""


@admin.register(Attempt, site=site)
class Attempts(OfStep):
    about = "Each try at a call or a step."
    list_display = ["outcome", "run", "step", "at"]
    ordering = ["-id"]
    run_ordering = ("-step_id", "-effect_id", "-id")
    heavy = ("data", "step__output")
    shown = ["step", "effect", "outcome", "at", "error", "data"]


@admin.register(Message, site=site)
class Outbox(ReadOnly):
    label = "Outbox"
    about = "Mail and chat, waiting or sent. What a message says is not shown: it may hold someone's link."
    list_display = ["__str__", "state", "created_at", "tries", "error"]
    list_filter = ["state"]
    list_select_related = ["user", "channel"]
    ordering = ["-created_at"]
    heavy = ("content",)
    shown = ["kind", "user", "address", "channel", "request", "state", "created_at", "due_at", "tries", "error"]


@admin.register(AuditEntry, site=site)
class AuditTrail(ReadOnly):
    label = "Audit trail"
    about = "Who changed people, rules and connections, and when."
    list_display = ["kind", "subject", "by", "at"]
    search_fields = ["subject__exact", "by__exact", "kind__startswith"]
    search_help_text = "A name, or a kind such as connection"
    heavy = ("data",)
    shown = ["at", "by", "kind", "subject", "data"]
