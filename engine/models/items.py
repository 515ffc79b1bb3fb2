"""The items of an `each`."""

from django.db import models
from django.db.models import Q

from engine.models.effects import Reason
from engine.models.fields import JsonText


class ItemState(models.TextChoices):
    WAITING = "waiting"
    DONE = "done"
    HANDLED = "handled"  # it was refused, and what the workflow does about that has succeeded
    FAILED = "failed"
    SKIPPED = "skipped"


class EachItem(models.Model):
    """One item's way through an `each`. It holds no allowance and sends nothing: its calls are its stages' effects."""

    step = models.ForeignKey("Step", models.CASCADE, related_name="items", db_index=False)
    index = models.PositiveIntegerField(help_text="Its place in the list that first had it, and its effects' position.")
    position = models.PositiveIntegerField(null=True, blank=True, help_text="Its place in the latest round's list.")
    state = models.CharField(max_length=10, choices=ItemState, default=ItemState.WAITING)
    reason = models.CharField(max_length=20, choices=Reason, blank=True, help_text="Why it was taken out.")
    admitted = models.BooleanField(default=False, help_text="It has passed the gate of its each.")
    stage = models.PositiveIntegerField(default=0, help_text="How many stages it has entered.")
    seal = models.CharField(max_length=32)
    most = JsonText(help_text="By stage, the count, spend and largest amounts that it could come to; null if unknown.")
    notes = JsonText(help_text="By stage, what became of it there.")
    row = JsonText()

    class Meta:
        indexes = [models.Index(fields=["step", "state", "index"], name="item_by_state")]
        constraints = [
            models.UniqueConstraint(fields=["step", "index"], name="one_item_for_a_number"),
            models.CheckConstraint(condition=Q(state__in=ItemState.values), name="an_item_has_a_known_state"),
        ]

    def __str__(self) -> str:
        return f"Item {self.index}"
