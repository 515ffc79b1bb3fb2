"""Limits that many runs share."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db import models
from django.utils import timezone

from engine.core.limits import SIGNED_INTEGER
from engine.core.money import currency_code
from engine.core.values import shown, suggestion
from engine.models.connections import Connection
from engine.signals import names_wanted

_ROLLING = re.compile("([1-9][0-9]{0,2})d")


class Budget(models.Model):
    class Scope(models.TextChoices):
        CONNECTION = "connection"
        WORKFLOW = "workflow"
        SUBMITTER = "submitter"
        STANDING = "standing", "Standing approval"

    class Period(models.TextChoices):
        """The calendar's periods. A budget's may also be rolling, as `30d`."""

        DAY = "day"
        MONTH = "month"

    name = models.CharField(max_length=200)
    scope = models.CharField(max_length=20, choices=Scope)
    target = models.CharField(max_length=200, help_text="The name of the connection, saved workflow or submitter.")
    per = models.CharField(
        max_length=10, choices=[("recipient", "Recipient")], blank=True, help_text="Leave it empty to limit the total."
    )
    period = models.CharField(max_length=10, help_text="day or month, in UTC, or a rolling number of days such as 30d.")
    currency = models.CharField(max_length=3, blank=True, help_text="Leave it empty to limit the count of writes.")
    limit = models.PositiveBigIntegerField(help_text="Minor units of the currency, or a count.")
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        ordering = ["id"]
        indexes = [models.Index(fields=["scope", "target"], name="budget_by_target")]

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        """Refuse a budget that could never bind."""
        self.period = self.period.strip().lower()
        problems = dict(self._problems())
        if problems and not self._state.adding:  # a form for a stored budget has few of these fields
            problems = {NON_FIELD_ERRORS: " ".join(problems.values())}
        if (self.limit or 0) > SIGNED_INTEGER:
            problems["limit"] = f"A limit is {SIGNED_INTEGER:,} at most."
        if problems:
            raise ValidationError(problems)

    def _problems(self) -> Iterator[tuple[str, str]]:
        if self.period and self.period not in self.Period.values and not self.rolling_days:
            yield "period", f"{shown(self.period)} is not a period. Write day, month, or 1d to 999d for rolling days."
        try:
            self.currency = self.currency and currency_code(self.currency)
        except ValueError as error:
            yield "currency", str(error)
        kinds: dict[str, str] = {self.Scope.CONNECTION: "connections", self.Scope.SUBMITTER: "users"}
        if self._state.adding:  # a stored budget may go by a title, and still binds the runs that have it
            kinds[self.Scope.WORKFLOW] = "workflows"
        if self.target and (kind := kinds.get(self.scope)):
            answers: Sequence[tuple[object, Any]] = names_wanted.send(Budget)
            known = [name for _, found in answers for name in found[kind]]
            if self.target not in known:
                noun = "saved workflow" if kind == "workflows" else kind.removesuffix("s")
                yield "target", f"There is no {noun} {shown(self.target)}.{suggestion(self.target, known)}"
            elif self.scope == self.Scope.CONNECTION and self._state.adding:
                yield from self._uncounted(Connection.objects.get(name=self.target))

    def _uncounted(self, connection: Connection) -> Iterator[tuple[str, str]]:
        if connection.provider == "email" and self.currency:
            yield "target", "Mail moves no money. Limit its count instead."
        elif connection.provider == "openai" and (self.per or not self.currency):
            yield "target", "A model's calls are not writes and have no recipient. Limit their total cost instead."
        elif connection.provider == "openai" and not connection.options.get("prices"):
            yield "target", "Its models have no prices, so their cost cannot be counted. Set its prices first."

    @property
    def rolling_days(self) -> int:
        return int(found[1]) if (found := _ROLLING.fullmatch(self.period)) else 0

    @property
    def period_text(self) -> str:
        days = self.rolling_days
        if days:
            return "in the last 24 hours" if days == 1 else f"in the last {days} days"
        return "today" if self.period == self.Period.DAY else "this month"

    def hour_of(self, moment: datetime) -> int:
        """Return the hour under which a use at this moment is stored. A calendar period has only its first."""
        start = moment.astimezone(UTC)
        if self.period in (self.Period.DAY, self.Period.MONTH):
            start = start.replace(hour=0, day=start.day if self.period == self.Period.DAY else 1)
        return int(start.timestamp()) // 3600

    def first_hour(self, now: datetime) -> int:
        """Return the earliest hour whose use counts now."""
        return self.hour_of(now) - 24 * self.rolling_days


class BudgetUse(models.Model):
    """What is reserved or spent of a budget in one period, or in one hour of a rolling one.

    A total is one row that is added to. A recipient gets a row for each change, which is cheaper among millions.
    """

    budget = models.ForeignKey(Budget, models.CASCADE, related_name="uses", db_index=False)
    recipient = models.BigIntegerField(default=0, help_text="A digest of the name, or 0 for all together.")
    hour = models.IntegerField(default=0, help_text="Counted from 1970.")
    used = models.BigIntegerField(default=0)
    parts = models.BigIntegerField(default=0, help_text="Millionths of a unit, which add to `used`.")

    class Meta:
        indexes = [models.Index(fields=["budget", "recipient", "hour", "used", "parts"], name="use_with_its_sums")]
        constraints = [
            models.UniqueConstraint(
                fields=["budget", "hour"], condition=models.Q(recipient=0), name="one_total_for_an_hour"
            )
        ]
