"""Who changed the rules of the installation, and when."""

from django.db import models
from django.utils import timezone

from engine.models.fields import JsonText


class AuditEntry(models.Model):
    """One change. Append-only. `kind` reads like `connection.changed`, and `subject` names the thing."""

    at = models.DateTimeField(default=timezone.now, db_index=True)
    by = models.CharField(max_length=150)
    kind = models.CharField(max_length=60)
    subject = models.CharField(max_length=200)
    data = JsonText(default=dict)

    class Meta:
        ordering = ["-id"]
        verbose_name_plural = "audit entries"

    def __str__(self) -> str:
        return f"{self.kind}: {self.subject}"
