"""Connections to outside systems, and the rate limit that all workers share for each."""

import re

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from engine.models.fields import JsonText


def is_variable_name(name: str) -> bool:
    return re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) is not None


class Connection(models.Model):
    name = models.SlugField(max_length=100, unique=True)
    provider = models.CharField(max_length=100)
    base_url = models.CharField("address", max_length=1000)
    secret_env = models.CharField(
        "secret's variable", max_length=200, blank=True, help_text="An environment variable that holds the secret."
    )
    encrypted_secret = models.TextField(blank=True, editable=False)
    options = JsonText(default=dict, blank=True, help_text="Settings of this provider, such as a model's prices.")
    rate = models.FloatField(
        default=0, validators=[MinValueValidator(0)], help_text="Calls a second over all workers; 0 for no limit."
    )
    concurrency = models.PositiveIntegerField(
        default=8,
        validators=[MinValueValidator(1), MaxValueValidator(256)],
        help_text="The most calls in flight over all workers.",
    )
    timeout_s = models.FloatField(
        "timeout",
        default=30,
        validators=[MinValueValidator(0.1), MaxValueValidator(3600)],
        help_text="Seconds that one call may take.",
    )
    daily_statement = models.BooleanField(
        default=False,
        help_text="Compare the provider's records with the ledger every day, and mail admins what differs.",
    )

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class Pace(models.Model):
    """A connection's rate-limit state, which all dispatchers share. Times are seconds since the epoch."""

    connection = models.OneToOneField(Connection, models.CASCADE, primary_key=True, related_name="pace")
    paused_until = models.FloatField(default=0)
    next_call_at = models.FloatField(default=0)
    lanes = JsonText(default=dict, help_text="For each run: how many calls it may have in flight, and until when.")
    last_dispatcher = models.CharField(
        max_length=32, default="", help_text="The dispatcher that had the lock last, if it means to come back."
    )
