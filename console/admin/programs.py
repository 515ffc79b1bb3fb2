"""Code that an admin lets the workers run: runners and modules."""

import shlex
from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest

from console.admin.base import Audited
from console.admin.forms import JsonBox, RowForm, uploaded
from console.admin.panel import site
from console.models.validation import problems_shown
from engine.actions.modules import ModuleSource
from engine.actions.modules.manifest import read_module
from engine.core.errors import Invalid
from engine.models import Module, Runner
from engine.workflow.reader import read_document


class RunnerForm(RowForm):
    command = forms.CharField(help_text="The program and its arguments, quoted as in a shell. No shell runs it.")
    environment = forms.CharField(
        required=False, help_text="Names of the worker's variables that it may see, with spaces between them."
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["command"] = shlex.join(self.instance.command or [])
        self.initial["environment"] = " ".join(self.instance.environment)

    def clean_command(self) -> list[str]:
        try:
            return shlex.split(self.cleaned_data["command"])
        except ValueError as error:
            raise forms.ValidationError(f"{error}.") from None

    def clean_environment(self) -> list[str]:
        names: list[str] = self.cleaned_data["environment"].replace(",", " ").split()
        return names


@admin.register(Runner, site=site)
class Runners(Audited):
    about = "Programs that may work on tasks. They run on the workers, kept from Planpin's keys and database."
    form = RunnerForm
    fixed = ("name",)
    list_display = ["name", "command_line", "action_class", "timeout_s", "trusted"]

    def command_line(self, runner: Runner) -> str:
        return shlex.join(runner.command)


class ModuleForm(RowForm):
    manifest_file = forms.FileField(label="Manifest", required=False, help_text="The module's JSON manifest.")
    handler_file = forms.FileField(
        label="Handler", required=False, help_text="Its Python file. It runs on the workers, so read it first."
    )
    overrides = JsonBox(
        6,
        "Your word on a command's class and price.",
        {"COMMAND": {"class": "irreversible", "price": {"argument": "total", "unit": "major"}}},
    )

    def clean_overrides(self) -> Any:
        return self.cleaned_data["overrides"] or {}

    def clean(self) -> None:
        """Read the uploaded files. One that is left out stays as it is."""
        super().clean()
        if self.errors:
            return
        module, given = self.instance, self.cleaned_data
        if not given["manifest_file"] and not module.pk:
            raise forms.ValidationError({"manifest_file": "Choose the manifest."})
        with problems_shown(self):
            if given["manifest_file"]:
                module.manifest = read_document(uploaded(given["manifest_file"]), given["manifest_file"].name)
            if given["handler_file"]:
                module.handler = _python_text(uploaded(given["handler_file"]))
            module_id = read_module(ModuleSource(module.manifest, module.handler, given["overrides"])).id
            if module.pk and module_id != module.module_id:
                raise Invalid(f'This manifest is of "{module_id}". Add that as a module of its own.')
            if not module.pk and Module.objects.filter(module_id=module_id).exists():
                raise Invalid(f'"{module_id}" is already installed. Open it to upload a new version.')
            module.module_id = module_id


def _python_text(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Invalid("The handler is not UTF-8 text.") from None


@admin.register(Module, site=site)
class Modules(Audited):
    about = "RailCall modules: a manifest of commands, and the code that handles them."
    form = ModuleForm
    fields = ["manifest_file", "handler_file", "overrides"]
    list_display = ["module_id", "version"]
    ordering = ["module_id"]
    change_form_template = "admin/module_form.html"

    def version(self, module: Module) -> str:
        return str(module.manifest.get("version", ""))

    def more_about(self, request: HttpRequest, row: Module) -> dict[str, Any]:
        stored = Module.objects.get(pk=row.pk)  # `row` may hold an upload that was refused
        return {"installed": read_module(ModuleSource(stored.manifest, stored.handler, stored.overrides))}
