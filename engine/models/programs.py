"""A program that runs under a pin: its key, and what the gateway must know of each of its calls."""

from django.db import models
from django.db.models import Exists, OuterRef, Q, QuerySet

from engine.models.effects import Effect, EffectState
from engine.models.fields import JsonText


def refused_words(count: int) -> str:
    return f"{count:,} of the program's writes {'was' if count == 1 else 'were'} refused, and not asked for again."


class Program(models.Model):
    """A running program, from when its node first waits. The run's lock guards it, and each change wakes the run."""

    step = models.OneToOneField("Step", models.CASCADE, primary_key=True, related_name="program")
    start = models.PositiveIntegerField(default=0, help_text="Counts the keys that were given out.")
    key_hash = models.CharField(max_length=64, blank=True, help_text="Of the one key that works, if any does.")
    token = models.BigIntegerField(null=True, blank=True, help_text="The id of the API token that asked for that key.")
    finished = models.BooleanField(default=False, help_text="It has said that it is done, and a worker will go on.")

    def __str__(self) -> str:
        return f"Start {self.start}"

    def writes_asked_for(self) -> QuerySet[Effect]:
        """Find the writes that its latest start has asked to send. One that is still pending was refused."""
        call = ProgramCall.objects.filter(step=OuterRef("step"), index=OuterRef("index"), sent_in=self.start)
        entries = self.step.run.steps.filter(type="entry", node__startswith=f"{self.step.node}/")
        return Effect.objects.filter(Exists(call), step__in=entries, writes=True, superseded=False)

    def count_refused(self) -> int:
        return self.writes_asked_for().filter(state=EffectState.PENDING).count()


class ProgramCall(models.Model):
    """A program's call, beside the effects of one index: how to tell it when it comes again, and what to answer."""

    step = models.ForeignKey("Step", models.CASCADE, related_name="calls", db_index=False)
    index = models.PositiveIntegerField()
    content = models.CharField(max_length=32, help_text="A keyed digest of its action and arguments.")
    target = models.CharField(max_length=32, blank=True, help_text="The same of its action and recipient.")
    key = models.CharField(max_length=32, blank=True, help_text="The same of the program's Idempotency-Key.")
    made_up = models.BooleanField(default=False, help_text="It was rehearsed, with a made-up id among its arguments.")
    sent_in = models.PositiveIntegerField(default=0, help_text="The start that last asked to send it.")
    answered_in = models.PositiveIntegerField(default=0, help_text="The start that last got its answer.")
    cost = models.PositiveBigIntegerField(default=0, help_text="A model's, in millionths of a minor unit.")
    currency = models.CharField(max_length=3, blank=True)
    status = models.PositiveSmallIntegerField(null=True, blank=True, help_text="Of the provider's answer, if kept.")
    headers = JsonText(default=dict)
    body = models.BinaryField(default=b"")

    class Meta:
        indexes = [
            models.Index(fields=["step", "content"], name="call_by_content"),
            models.Index(fields=["step", "target", "sent_in"], name="call_by_target"),
            models.Index(fields=["key"], name="call_by_key"),
            models.Index(fields=["step"], condition=Q(made_up=True), name="call_with_made_up_id"),
        ]
        constraints = [models.UniqueConstraint(fields=["step", "index"], name="one_call_for_an_index")]

    def __str__(self) -> str:
        return f"Call {self.index}"
