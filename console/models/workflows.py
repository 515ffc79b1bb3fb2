"""Workflows kept under a name. Saving adds a version; no version is ever edited."""

from django.db import models
from django.urls import reverse
from django.utils import timezone

from engine.models.fields import JsonText


class SavedWorkflow(models.Model):
    name = models.CharField(max_length=200, unique=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("workflow", args=[self.pk])

    @property
    def latest(self) -> "WorkflowVersion":
        return self.versions.latest("number")


class WorkflowVersion(models.Model):
    workflow = models.ForeignKey(SavedWorkflow, models.PROTECT, related_name="versions")
    number = models.PositiveIntegerField()
    title = models.CharField(max_length=200)
    text = models.TextField(help_text="As its author wrote it, comments and all.")
    document = JsonText(help_text="What the text meant when it was saved.")
    saved_by = models.CharField(max_length=150)
    saved_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["workflow", "number"], name="one_version_for_a_number")]

    def __str__(self) -> str:
        return f"{self.workflow.name}, version {self.number}"

    def get_absolute_url(self) -> str:
        return f"{self.workflow.get_absolute_url()}?version={self.number}"
