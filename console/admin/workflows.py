"""Saved workflows. Saving adds a version, as it does on the authors' page."""

from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest

from console.admin.base import Pages
from console.admin.forms import RowForm, code_box
from console.admin.panel import site
from console.models.validation import problems_shown
from console.models.workflows import SavedWorkflow
from console.workflows.saved import save_workflow
from engine.core.errors import Conflict


class WorkflowForm(RowForm):
    text = forms.CharField(label="Workflow", strip=False, widget=code_box(24), help_text="JSON or YAML.")
    based_on = forms.IntegerField(widget=forms.HiddenInput, initial=0, min_value=0)
    by = ""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            latest = self.instance.latest
            self.initial.update(text=latest.text, based_on=latest.number)

    def is_valid(self) -> bool:
        """Validate and save. `save_workflow` does both at once, so it runs here, where its errors can be shown."""
        if super().is_valid():
            given = self.cleaned_data
            with problems_shown(self, "text"):
                try:
                    version = save_workflow(self.instance.name, given["text"], by=self.by, based_on=given["based_on"])
                except Conflict as error:
                    self.add_error(None, str(error))
                else:
                    self.instance = version.workflow
        return not self.errors


@admin.register(SavedWorkflow, site=site)
class Workflows(Pages):
    about = "Workflows kept under a name. Every version stays."
    form = WorkflowForm
    fields = ["name", "text", "based_on"]
    list_display = ["name", "version"]
    search_fields = ["name"]
    search_help_text = "Name"

    def version(self, workflow: SavedWorkflow) -> str:
        latest = workflow.versions.defer("text", "document").latest("number")
        return f"{latest.number}, saved by {latest.saved_by}"

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ["name"] if obj else []

    def get_form(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        form: Any = super().get_form(request, *args, **kwargs)  # a new class for each request
        form.by = request.user.get_username()
        return form

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        """Do nothing: the form has saved it."""
