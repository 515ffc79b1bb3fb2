"""What admins add to the catalog."""

from django.db import models

from engine.actions.protocol import ActionClass
from engine.models.fields import JsonText


class CustomAction(models.Model):
    """An HTTP call described by an admin, with no Python."""

    action_id = models.CharField(max_length=200, unique=True, help_text="provider.verb")
    definition = JsonText()

    def __str__(self) -> str:
        return self.action_id


class Module(models.Model):
    """A RailCall module: trusted code, kept here so that every worker runs the same text."""

    module_id = models.CharField(max_length=200, unique=True)
    manifest = JsonText()
    handler = models.TextField(blank=True)
    overrides = JsonText(default=dict, blank=True, help_text="The admin's word on a command's class and price.")

    def __str__(self) -> str:
        return self.module_id


class Runner(models.Model):
    """A program that may work on tasks."""

    name = models.SlugField(max_length=100, unique=True)
    command = JsonText(help_text="The program and its arguments, as a list.")
    environment = JsonText(default=list, blank=True, help_text="Names of the variables that it may see.")
    action_class = models.CharField(
        "class", max_length=20, choices=[(name.value, name.value) for name in ActionClass], default="irreversible"
    )
    timeout_s = models.PositiveIntegerField("time limit", default=1800, help_text="Seconds for one attempt.")

    def __str__(self) -> str:
        return self.name
