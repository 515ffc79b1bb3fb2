"""Settings of the installation as a whole, and the switch that stops all writes."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from console.admin.base import Audited
from console.admin.forms import JsonBox, RowForm, group_choices
from console.admin.panel import site
from console.admin.readonly import ReadOnly
from console.models.approvals import Deadlines
from console.operations.switch import set_writes_stopped
from engine.core.data import Json
from engine.models import Installation, SigningKey


class SingleRow(Audited):
    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_delete_permission = has_add_permission

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        return self.model.objects.get_or_create(id=1)[0]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return redirect(self.url("change", 1))

    def response_change(self, request: HttpRequest, obj: Any) -> HttpResponse:
        messages.success(request, f"The {self.heading.lower()} are saved.")
        return self.changelist_view(request)


class InstallationForm(RowForm):
    pin_lifetime_hours = forms.IntegerField(
        label="Pin lifetime, in hours",
        help_text="A run that still has writes to send after this long asks again.",
    )
    base_currency = forms.CharField(
        max_length=3,
        help_text="The currency of total and largest in rules. If you change it, review those and the rates.",
    )
    rates = JsonBox(4, 'One unit of each other currency in the base currency, as in {"EUR": "1.10"}.')

    def clean_rates(self) -> Any:
        return {} if self.cleaned_data["rates"] is None else self.cleaned_data["rates"]


@admin.register(Installation, site=site)
class Settings(SingleRow):
    label = "Settings"
    about = "Team or solo, how long a pin lasts, exchange rates, and the switch that stops all writes."
    form = InstallationForm
    # The switch is not a field, or saving a form that was opened earlier would throw it back.
    fields = ["solo", "pin_lifetime_hours", "base_currency", "rates"]
    verbs = {"stop": "Stop all writes", "go_on": "Let writes go on"}

    def stored_state(self, row: Installation) -> Json:
        return {name: value for name, value in super().stored_state(row).items() if name in self.fields}

    def store(self, row: Installation, form: Any) -> None:
        row.save(update_fields=form.changed_data)

    def verbs_for(self, row: Installation) -> list[str]:
        return ["go_on" if row.halted else "stop"]

    def stop(self, request: HttpRequest, installation: Installation) -> str:
        set_writes_stopped(True, by=request.user.get_username())
        return "No new write will leave. Calls that were already sent are followed to their end."

    def go_on(self, request: HttpRequest, installation: Installation) -> str:
        set_writes_stopped(False, by=request.user.get_username())
        return "Writes may go on."


class DeadlinesForm(RowForm):
    escalate_to = forms.ChoiceField(
        required=False, choices=lambda: group_choices("The admins"), help_text="Who hears of a request left waiting."
    )


@admin.register(Deadlines, site=site)
class RequestDeadlines(SingleRow):
    about = "When a waiting request reminds, escalates and expires."
    form = DeadlinesForm


@admin.register(SigningKey, site=site)
class SigningKeys(ReadOnly):
    about = "The public keys that verify pins and receipts. The newest signs."
    list_display = ["key_id", "created_at"]
    ordering = ["-id"]
    shown = ["key_id", "created_at", "public_pem"]
