"""The tables of what admins add to the catalog: custom actions, modules and runners."""

import os

from django.core.exceptions import ValidationError
from django.db import models

from engine.actions.protocol import ActionClass
from engine.models.connections import Connection, is_variable_name
from engine.models.fields import JsonText

_LONGEST_ATTEMPT_S = 7 * 86_400
_OWN_VARIABLES = ("PLANPIN_", "DATABASE_URL", "CELERY_BROKER_URL", "EMAIL_URL", "PGPASSWORD", "PGSSLPASSWORD")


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


class Tool(models.Model):
    """A tool of an MCP server. Its class and price are in its connection's options."""

    connection = models.ForeignKey(Connection, models.CASCADE, related_name="tools")
    name = models.CharField(max_length=100)
    definition = JsonText(null=True, help_text="As the server last gave it; null if it is gone.")
    accepted = JsonText(help_text="As it was when an admin last read the server's tools.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["connection", "name"], name="one_tool_of_a_name")]

    def __str__(self) -> str:
        return self.name


class Runner(models.Model):
    """A program that may work on tasks."""

    name = models.SlugField(max_length=100, unique=True)
    command = JsonText(help_text="The program and its arguments, as a list.")
    environment = JsonText(default=list, blank=True, help_text="Names of the variables that it may see.")
    action_class = models.CharField(
        "class", max_length=20, choices=[(name.value, name.value) for name in ActionClass], default="irreversible"
    )
    timeout_s = models.PositiveIntegerField("time limit", default=1800, help_text="Seconds for one attempt.")
    trusted = models.BooleanField(
        default=False,
        help_text="Start it unconfined. Unless its command moves it to another user or into a container, "
        "it can then read Planpin's keys and database, and so step round every approval.",
    )

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        if not 1 <= (self.timeout_s or 0) <= _LONGEST_ATTEMPT_S:
            raise ValidationError({"timeout_s": f"Give 1 to {_LONGEST_ATTEMPT_S:,} seconds."})
        if not all(map(is_variable_name, self.environment)):
            raise ValidationError({"environment": "Give names alone, such as GIT_AUTHOR_NAME, with no values."})
        if withheld := self.withheld():
            cause = f"{withheld[0]} is a connection's or Planpin's own. A runner may not see it."
            raise ValidationError({"environment": cause})

    def withheld(self) -> list[str]:
        """List the variables that it names and may not see. A connection can claim one after the runner was added."""
        secrets = set(Connection.objects.values_list("secret_env", flat=True))
        return [name for name in self.environment if name in secrets or name.startswith(_OWN_VARIABLES)]

    def variables(self) -> dict[str, str]:
        """Return the part of this process's environment that the runner is given."""
        withheld = self.withheld()
        return {name: os.environ[name] for name in self.environment if name in os.environ and name not in withheld}

    def definition(self) -> list[object]:
        """Return what a pin binds. A confined runner adds nothing, so pins that know no confinement still match."""
        return [self.command, self.environment, self.action_class, *(["trusted"] if self.trusted else [])]
