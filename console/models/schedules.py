"""Schedules, which start runs at set times."""

import uuid

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from console.models.workflows import SavedWorkflow
from engine.models import Run
from engine.models.fields import JsonText


class Schedule(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    name = models.CharField(max_length=200, unique=True)
    workflow = models.ForeignKey(SavedWorkflow, models.PROTECT, related_name="schedules")
    inputs = JsonText(default=dict)
    look_first = models.BooleanField(default=False)
    cron = models.CharField(max_length=200)
    time_zone = models.CharField(max_length=64)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="schedules")
    created_at = models.DateTimeField(default=timezone.now)
    next_at = models.DateTimeField(null=True, blank=True, db_index=True, help_text="Empty while it is paused.")

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("schedule", args=[self.pk])


class Firing(models.Model):
    """One time that came due, and what became of it."""

    class State(models.TextChoices):
        DUE = "due"
        SUBMITTED = "submitted"
        FAILED = "failed"
        MISSED = "missed"

    schedule = models.ForeignKey(Schedule, models.CASCADE, related_name="firings")
    due_at = models.DateTimeField()
    state = models.CharField(max_length=10, choices=State, default=State.DUE)
    run = models.ForeignKey(Run, models.SET_NULL, null=True, blank=True, related_name="firings")
    error = models.TextField(blank=True)
    tries = models.PositiveIntegerField(default=0)
    try_at = models.DateTimeField(default=timezone.now, help_text="When a worker may take it, or take it over.")

    class Meta:
        ordering = ["-due_at"]
        indexes = [models.Index(fields=["try_at"], condition=Q(state="due"), name="firing_due")]
        constraints = [models.UniqueConstraint(fields=["schedule", "due_at"], name="a_time_fires_once")]

    @property
    def idempotency_key(self) -> str:
        return f"schedule:{self.schedule_id}:{int(self.due_at.timestamp())}"
