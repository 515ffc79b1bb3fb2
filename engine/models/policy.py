"""Policy rules and standing approvals."""

import uuid
from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import MinValueValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

from engine.models.fields import JsonText, as_field_errors
from engine.models.installation import Installation
from engine.planning.policy import Rule
from engine.planning.rule_checks import Names, check_rule
from engine.signals import names_wanted

_LARGEST_QUORUM = 100


class PolicyRule(models.Model):
    class Decision(models.TextChoices):
        AUTO_APPROVE = "auto_approve"
        REQUIRE_HUMAN = "require_human"
        BLOCK = "block"

    class Proof(models.TextChoices):
        LINK = "link", "A mailed link is enough"
        SIGN_IN = "sign_in", "Signed in"
        SECOND_FACTOR = "second_factor", "Signed in with a second factor"

    name = models.CharField(max_length=200, unique=True)
    when = models.TextField(help_text="A CEL expression.")
    decision = models.CharField(max_length=20, choices=Decision, default=Decision.REQUIRE_HUMAN)
    quorum = models.IntegerField(default=1, validators=[MinValueValidator(1)], help_text="How many must approve.")
    group = models.CharField(max_length=150, blank=True, help_text="The group that they must belong to, if any.")
    proof = models.CharField(max_length=20, choices=Proof, default=Proof.LINK)
    enabled = models.BooleanField(default=True)

    class Meta:
        ordering = ["name"]
        constraints = [models.CheckConstraint(condition=Q(quorum__gte=1), name="a_quorum_is_at_least_one")]

    def __str__(self) -> str:
        return self.name

    @property
    def rule(self) -> Rule:
        return Rule(self.name, self.when, self.decision, self.quorum, self.group, self.proof)

    def clean(self) -> None:
        """Validate the rule. One that is switched off is kept as it is, and is checked when it is switched on."""
        if self.quorum > _LARGEST_QUORUM:
            raise ValidationError({"quorum": f"A quorum is {_LARGEST_QUORUM} people at most."})
        if self.enabled and self.when and self.decision in self.Decision.values:
            with as_field_errors():
                self.check_binds()

    def check_binds(self) -> None:
        """Raise `Invalid` if the rule can never bind here, or if it misleads."""
        answers: list[tuple[Any, Any]] = names_wanted.send(PolicyRule)
        names = {kind: each for _, answer in answers for kind, each in answer.items()}
        check_rule(self.rule, Names(**names), Installation.exchange_rates())


class StandingApproval(models.Model):
    """Signed ahead for one version of a workflow. The engine trusts only the signed `document`."""

    class State(models.TextChoices):
        REQUESTED = "requested"
        ACTIVE = "active"
        REJECTED = "rejected"
        REVOKED = "revoked"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    workflow_name = models.CharField(max_length=200)
    workflow_digest = models.CharField(max_length=64, db_index=True)
    requester = models.CharField(max_length=150)
    state = models.CharField(max_length=10, choices=State, default=State.REQUESTED)
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()
    closed_at = models.DateTimeField(null=True, blank=True)
    closed_by = models.CharField(max_length=150, blank=True)
    document = JsonText()
    digest = models.CharField(max_length=64)
    key_id = models.CharField(max_length=32, blank=True)
    signature = models.CharField(max_length=128, blank=True)

    def __str__(self) -> str:
        return f"{self.workflow_name} ({self.id.hex[:8]})"
