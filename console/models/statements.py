"""The latest statement of each connection."""

from django.db import models

from engine.models import Connection
from engine.models.fields import JsonText


class StoredStatement(models.Model):
    connection = models.OneToOneField(Connection, models.CASCADE, primary_key=True, related_name="+")
    since = models.DateField(null=True, blank=True)
    made_at = models.DateTimeField(null=True, blank=True)
    result = JsonText(null=True, blank=True, help_text="Its counts, and the newest entries of each list.")
    error = models.TextField(blank=True, help_text="Why the latest try failed. `result` is then an earlier one's.")

    wanted_since = models.DateField(null=True, blank=True, help_text="Set while a new one is asked for.")
    due_at = models.DateTimeField(null=True, blank=True, help_text="When to make it; while it is made, a lease's end.")
    tries = models.PositiveIntegerField(default=0)

    daily_on = models.DateField(null=True, blank=True, help_text="The last day on which the schedule asked for one.")
    is_daily = models.BooleanField(default=False, help_text="The one that is asked for is the schedule's.")
    mailed = JsonText(default=list, help_text="Digests of what admins have been told.")
