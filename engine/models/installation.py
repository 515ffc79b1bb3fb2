"""Facts about the installation as a whole."""

from django.db import models
from django.db.models import Q
from django.utils import timezone


class Installation(models.Model):
    """A single row."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1, editable=False)
    solo = models.BooleanField(default=False, help_text="A team of one: people may approve their own runs.")
    halted = models.BooleanField("all writes stopped", default=False)
    pin_lifetime_hours = models.PositiveIntegerField(default=72, help_text="How long an approval stays good.")
    master_key_id = models.CharField(max_length=32, blank=True, editable=False)

    class Meta:
        constraints = [models.CheckConstraint(condition=Q(id=1), name="one_installation")]

    def __str__(self) -> str:
        return "This installation"

    @classmethod
    def get(cls) -> "Installation":
        return cls.objects.get_or_create(id=1)[0]


class SigningKey(models.Model):
    """The public half. The newest key signs; the private halves are files in the data folder."""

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
