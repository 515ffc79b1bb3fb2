"""Custom HTTP actions: a form for one, and an import of many from an OpenAPI document."""

import json
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path

from console.admin.action_form import SECTIONS, ActionForm
from console.admin.base import Audited
from console.admin.forms import uploaded
from console.admin.panel import site
from console.audit import trail
from console.models.validation import problems_shown
from console.operations.catalog import reasons_to_keep_action
from engine.actions.custom.definition import read_definition
from engine.actions.custom.openapi import draft_actions
from engine.core.errors import Invalid
from engine.models import CustomAction
from engine.workflow.reader import read_document


class ImportForm(forms.Form):
    provider = forms.CharField(help_text="A short name for the service, such as billing. Each action's id starts so.")
    document = forms.FileField(help_text="OpenAPI 3, as JSON or YAML.")


@admin.register(CustomAction, site=site)
class CustomActions(Audited):
    about = "Calls to any HTTP API, described with no Python."
    form = ActionForm
    fieldsets = SECTIONS
    fixed = ("action_id",)
    list_display = ["action_id", "call", "to_review"]
    ordering = ["action_id"]
    search_fields = ["action_id"]
    search_help_text = "Id"
    change_list_template = "admin/action_list.html"

    def call(self, action: CustomAction) -> str:
        return f"{action.definition.get('method')} {action.definition.get('path')}"

    def to_review(self, action: CustomAction) -> str:
        try:
            return " ".join(read_definition(action.action_id, action.definition).open_points)
        except Invalid as error:
            return str(error)

    def reasons_to_keep(self, row: CustomAction) -> list[str]:
        return reasons_to_keep_action(row)

    def get_urls(self) -> list[URLPattern]:
        importing = path("import/", site.admin_view(self.import_view), name="engine_customaction_import")
        return [importing, *super().get_urls()]

    def import_view(self, request: HttpRequest) -> HttpResponse:
        """Take an OpenAPI document, then a choice among its drafts. They travel in the form, and are checked again."""
        if "choose" in request.POST:
            try:
                count = _add_drafts(request.POST.getlist("draft"), by=request.user.get_username())
            except Invalid as error:
                messages.error(request, f"Nothing was added. {error}")
            else:
                messages.success(request, f"Actions added: {count}. Check the class and price of each.")
            return redirect(self.url())
        form = ImportForm(request.POST or None, request.FILES or None)
        context = {**site.each_context(request), "pages": self, "title": "Import from OpenAPI", "form": form}
        if form.is_valid():
            file = form.cleaned_data["document"]
            with problems_shown(form):
                drafts = draft_actions(read_document(uploaded(file), file.name), form.cleaned_data["provider"])
                context |= {
                    "drafts": drafts,
                    "offers": [(*draft, json.dumps(draft)) for draft in drafts.actions],
                    "taken": set(CustomAction.objects.values_list("action_id", flat=True)),
                }
        return TemplateResponse(request, "admin/action_import.html", context)


@transaction.atomic
def _add_drafts(chosen: list[str], *, by: str) -> int:
    for text in chosen:
        action_id, definition = _draft_in(text)
        read_definition(action_id, definition)
        if CustomAction.objects.filter(action_id=action_id).exists():
            raise Invalid(f"There is already an action {action_id}.")
        trail.save(CustomAction(action_id=action_id, definition=definition), by=by)
    return len(chosen)


def _draft_in(text: str) -> tuple[str, Any]:
    match read_document(text.encode(), "draft.json"):
        case [str(action_id), definition]:
            return action_id, definition
    raise Invalid("A draft could not be read. Upload the document again.")
