"""Limits that many runs share."""

from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models
from django.utils import timezone

from engine.core.limits import SIGNED_INTEGER
from engine.core.values import shown, suggestion
from engine.signals import names_wanted


class Budget(models.Model):
    class Scope(models.TextChoices):
        CONNECTION = "connection"
        WORKFLOW = "workflow"
        SUBMITTER = "submitter"
        STANDING = "standing", "Standing approval"

    class Period(models.TextChoices):
        DAY = "day"
        MONTH = "month"

    name = models.CharField(max_length=200)
    scope = models.CharField(max_length=20, choices=Scope)
    target = models.CharField(max_length=200, help_text="The name of the connection, workflow or submitter.")
    period = models.CharField(max_length=10, choices=Period, help_text="Calendar days and months, in UTC.")
    currency = models.CharField(max_length=3, blank=True, help_text="Leave it empty to limit the count of writes.")
    limit = models.PositiveBigIntegerField(help_text="Minor units of the currency, or a count.")
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        ordering = ["id"]
        indexes = [models.Index(fields=["scope", "target"], name="budget_by_target")]

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        """A budget on a misspelt name would limit nothing."""
        kinds: dict[str, str] = {self.Scope.CONNECTION: "connections", self.Scope.SUBMITTER: "users"}
        if self.target and (kind := kinds.get(self.scope)):
            answers: Sequence[tuple[object, Any]] = names_wanted.send(Budget)
            known = [name for _, found in answers for name in found[kind]]
            if self.target not in known:
                cause = f"There is no {kind.removesuffix('s')} {shown(self.target)}.{suggestion(self.target, known)}"
                raise ValidationError({"target": cause} if self._state.adding else cause)
        if (self.limit or 0) > SIGNED_INTEGER:
            raise ValidationError({"limit": f"A limit is {SIGNED_INTEGER:,} at most."})

    def period_start(self, moment: datetime) -> date:
        day = moment.astimezone(UTC).date()
        return day if self.period == self.Period.DAY else day.replace(day=1)


class BudgetUse(models.Model):
    """What is reserved or spent of a budget in one period."""

    budget = models.ForeignKey(Budget, models.CASCADE, related_name="uses", db_index=False)
    period_start = models.DateField()
    used = models.PositiveBigIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["budget", "period_start"], name="one_use_for_a_period")]
