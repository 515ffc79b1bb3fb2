"""Facts about the installation as a whole."""

from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import Q
from django.utils import timezone

from engine.core.rates import Rates
from engine.models.fields import JsonText, as_field_errors

_LONGEST_PIN_HOURS = 24 * 366


class Installation(models.Model):
    """The installation's settings, in a single row."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1, editable=False)
    solo = models.BooleanField(default=False, help_text="A team of one: people may approve their own runs.")
    halted = models.BooleanField("all writes stopped", default=False)
    pin_lifetime_hours = models.PositiveIntegerField(default=72, help_text="How long an approval stays good.")
    base_currency = models.CharField(
        max_length=3, default=Rates.base_currency, help_text="The currency of total and largest in rules."
    )
    rates = JsonText(default=dict, blank=True, help_text="One unit of each other currency, in the base currency.")
    master_key_id = models.CharField(max_length=32, blank=True, editable=False)

    class Meta:
        constraints = [models.CheckConstraint(condition=Q(id=1), name="one_installation")]

    def __str__(self) -> str:
        return "This installation"

    @classmethod
    def get(cls) -> "Installation":
        return cls.objects.get_or_create(id=1)[0]

    @classmethod
    def exchange_rates(cls) -> Rates:
        return Rates(*cls.objects.values_list("base_currency", "rates").first() or ())

    def clean(self) -> None:
        if not 1 <= self.pin_lifetime_hours <= _LONGEST_PIN_HOURS:
            raise ValidationError({"pin_lifetime_hours": f"Give 1 to {_LONGEST_PIN_HOURS:,} hours."})
        with as_field_errors():
            read = Rates.read(self.base_currency, self.rates)
        self.base_currency, self.rates = read.base_currency, dict(read.rates)


class SigningKey(models.Model):
    """The public half of a signing key. The newest signs; the private halves are files in the data folder."""

    key_id = models.CharField(max_length=32, unique=True)
    public_pem = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.key_id


class Worker(models.Model):
    """A process that works on runs, and when it was last heard from."""

    name = models.CharField(max_length=200, primary_key=True)
    started_at = models.DateTimeField(default=timezone.now)
    alive_until = models.DateTimeField()

    def __str__(self) -> str:
        return self.name
