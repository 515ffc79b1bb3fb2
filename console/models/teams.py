"""Teams, the connections that they own, and an index of what uses each connection."""

from django.conf import settings
from django.db import models

from engine.models import Run, StandingApproval


class Team(models.Model):
    name = models.SlugField(max_length=100, unique=True)
    members = models.ManyToManyField(settings.AUTH_USER_MODEL, blank=True, related_name="teams")

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class Ownership(models.Model):
    """A team's claim on a connection. It goes by name and outlives both, so that removing either exposes no run."""

    connection = models.CharField(max_length=100, primary_key=True)
    team = models.ForeignKey(Team, models.SET_NULL, null=True, related_name="owned")


class RunConnection(models.Model):
    """A connection that a run's plan names."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="connections", db_index=False)
    connection = models.CharField(max_length=100)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "connection"], name="a_run_names_a_connection_once")]


class StandingConnection(models.Model):
    """A connection that a standing approval's plan names."""

    standing = models.ForeignKey(StandingApproval, models.CASCADE, related_name="connections")
    connection = models.CharField(max_length=100)
