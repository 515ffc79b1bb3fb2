"""A run, its nodes' progress and its chain of events. The run's row is the lock on all of them."""

import uuid
from collections import Counter
from functools import reduce

from django.db import models
from django.db.models import Q
from django.utils import timezone

from engine.core.data import Json
from engine.core.sizes import Size, add_spend
from engine.models.effects import METERED, STILL_FAILED, Effect, EffectState
from engine.models.fields import JsonText
from engine.models.holds import Hold, HoldState
from engine.models.items import ItemState
from engine.planning.plan import Plan


class RunState(models.TextChoices):
    DRAFT = "draft"  # its known lists are still being stored; nobody sees it
    AWAITING_APPROVAL = "awaiting_approval"
    RUNNING = "running"
    HELD = "held"
    PAUSED = "paused"
    SUCCEEDED = "succeeded"
    PARTIAL = "partial"
    FAILED = "failed"
    REJECTED = "rejected"
    CANCELLED = "cancelled"


ENDED = frozenset({RunState.SUCCEEDED, RunState.PARTIAL, RunState.FAILED, RunState.REJECTED, RunState.CANCELLED})


class Stop(models.TextChoices):
    """What a person asked of a run whose calls in flight are not back yet."""

    PAUSE = "pause"
    CANCEL = "cancel"
    REJECT = "reject"


class SubmittedRuns(models.Manager["Run"]):
    def get_queryset(self) -> models.QuerySet["Run"]:
        return super().get_queryset().exclude(state=RunState.DRAFT)


class Run(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    title = models.CharField(max_length=200)
    workflow_name = models.CharField(max_length=200, help_text="The saved name, else the title.")
    saved = models.BooleanField(default=False, help_text="It is a run of a saved workflow.")
    counts_as = JsonText(default=list, help_text="The saved workflows that it includes or copies, for their budgets.")
    workflow_digest = models.CharField(max_length=64)
    inputs_digest = models.CharField(max_length=64)
    submitter = models.CharField(max_length=150)
    schedule = models.CharField(max_length=40, blank=True, help_text="The id of the schedule that started it.")
    idempotency_key = models.CharField(max_length=255, blank=True)
    request_digest = models.CharField(max_length=64, blank=True)
    estimate = JsonText(default=dict, help_text="The plan's total count and spend, for lists of runs.")
    undoes = models.ForeignKey("self", models.PROTECT, null=True, blank=True, related_name="undos")
    standing = models.ForeignKey("StandingApproval", models.PROTECT, null=True, blank=True, related_name="runs")

    state = models.CharField(max_length=20, choices=RunState, default=RunState.DRAFT)
    stop = models.CharField(max_length=10, choices=Stop, blank=True)
    looking = models.BooleanField(default=False, help_text="A worker has yet to make the plan that people will see.")
    round = models.PositiveIntegerField(default=1, help_text="Each retry begins the next.")
    retry_terms = JsonText(default=dict, help_text="What the latest retry asked for: `only` and `recheck`.")
    error = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True, blank=True)
    erased_at = models.DateTimeField(null=True, blank=True)

    due_at = models.DateTimeField(null=True, blank=True, help_text="When a worker should look; a lease's end.")
    leased = models.BooleanField(default=False)
    leased_to = models.CharField(max_length=200, blank=True, help_text="The worker that last leased it.")
    fence = models.PositiveBigIntegerField(default=0)
    wakeups = models.PositiveBigIntegerField(default=0, help_text="Counts changes from outside its lease.")

    event_count = models.PositiveBigIntegerField(default=0)
    chain_head = models.CharField(max_length=64, blank=True)
    over_budgets = JsonText(default=dict, help_text="By how much it has exceeded each budget, with leave.")
    earmarks = JsonText(default=dict, help_text="What each budget has set aside for its writes to come.")

    objects = SubmittedRuns()
    with_drafts = models.Manager["Run"]()

    class Meta:
        indexes = [
            models.Index(fields=["due_at"], condition=Q(due_at__isnull=False), name="run_due"),
            models.Index(fields=["-created_at"], name="run_newest"),
            models.Index(fields=["state", "-created_at"], name="run_by_state"),
            models.Index(fields=["workflow_name", "-created_at"], name="run_by_workflow"),
            models.Index(fields=["inputs_digest", "workflow_digest"], name="run_by_inputs"),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["submitter", "idempotency_key"], condition=~Q(idempotency_key=""), name="one_run_for_a_key"
            ),
            models.CheckConstraint(
                name="a_run_has_what_its_state_needs",
                condition=Q(state__in=sorted(ENDED), ended_at__isnull=False, stop="")
                | Q(state__in=sorted(set(RunState) - ENDED), ended_at=None),
            ),
        ]

    def __str__(self) -> str:
        return f"{self.title} ({self.id.hex[:8]})"

    def stored(self, part: str) -> Json:
        """Read its "plan", "workflow" or "inputs" afresh, and without the other two."""
        value: Json = RunSource.objects.values_list(part, flat=True).get(run=self)
        return value

    def stored_plan(self) -> Plan:
        return Plan.from_json(self.stored("plan"))

    @property
    def saved_name(self) -> str:
        """The name by which policy knows its workflow. Never the title: an author can write any title."""
        return self.workflow_name if self.saved else ""

    @property
    def ended(self) -> bool:
        return self.state in ENDED

    @property
    def ending(self) -> bool:
        """Whether it has ended, or will once its calls are accounted for."""
        return self.ended or self.stop in (Stop.CANCEL, Stop.REJECT)

    @property
    def effects(self) -> models.QuerySet[Effect]:
        return Effect.objects.filter(step__in=Step.with_rechecks.filter(run=self))

    @property
    def open_hold(self) -> Hold | None:
        return self.holds.filter(state=HoldState.OPEN).first()

    @property
    def has_failed_calls(self) -> bool:
        """Whether a read or a write of an `effect` or `http` node has failed, and no retry has replaced it.

        In an `each` it is the items that count, so that a refusal which was handled is no failure.
        """
        steps = [step for step in self.steps.all() if step.list_length]
        if any(step.items.filter(state=ItemState.FAILED).exists() for step in steps if step.is_each):
            return True
        calls = [step for step in steps if step.is_call and not step.within]
        return Effect.objects.filter(STILL_FAILED, step__in=calls).exists()

    @property
    def has_written(self) -> bool:
        """Whether a write has happened, or may have."""
        tally = self.tally
        return any(tally[state] for state in METERED)

    @property
    def totals(self) -> tuple[dict[str, int], dict[str, int]]:
        """Its `tally` and what it has `spent`, from one query."""
        counts, spent = Counter[str](), dict[str, int]()
        for step in self.steps.all():
            counts.update(step.tally)
            spent = add_spend(spent, step.spent)
        return {state: counts[state] for state in EffectState.values}, spent

    @property
    def spent(self) -> dict[str, int]:
        return self.totals[1]

    @property
    def given_back(self) -> dict[str, int]:
        """What its undos have moved."""
        return reduce(add_spend, (undo.spent for undo in self.undos.all()), {})

    @property
    def tally(self) -> dict[str, int]:
        """Its writes by state."""
        return self.totals[0]


class RunSource(models.Model):
    """The large parts of a run, apart from the row that every commit rewrites. Defer `inputs` where you can."""

    run = models.OneToOneField(Run, models.CASCADE, primary_key=True, related_name="source")
    plan = JsonText()
    workflow = JsonText()
    inputs = JsonText()


class StepState(models.TextChoices):
    WAITING = "waiting"
    FREEZING = "freezing"
    ACTIVE = "active"
    DONE = "done"
    SKIPPED = "skipped"
    FAILED = "failed"
    STOPPED = "stopped"  # its run ended while it was under way


UNDER_WAY = (StepState.FREEZING, StepState.ACTIVE)


class Review(models.TextChoices):
    """Why a person must see a step's list before a retry sends it."""

    CHANGED = (
        "changed",
        "This step already dealt with something that the retry no longer asks for, "
        "so what it would send now may be the same thing in other words.",
    )
    UNMATCHED = (
        "unmatched",
        "Fresh data has changed, and Planpin cannot tell which of these items it still asks for.",
    )
    OVERLAP = (
        "overlap",
        "Another step has moved money that may be for the same items, so these could be paid twice.",
    )


class StepsWithoutOutput(models.Manager["Step"]):
    def get_queryset(self) -> models.QuerySet["Step"]:
        return super().get_queryset().defer("output", "source_file")


class WorkflowSteps(StepsWithoutOutput):
    def get_queryset(self) -> models.QuerySet["Step"]:
        return super().get_queryset().filter(recheck=False)


class Step(models.Model):
    """One node of one run: where it stands in the last round that came to it, and its meter over all rounds."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="steps", db_index=False)
    position = models.PositiveIntegerField()
    node = models.CharField(max_length=500)
    type = models.CharField(max_length=20)
    within = models.CharField(max_length=500, blank=True, help_text="The each that it is a stage of.")
    round = models.PositiveIntegerField(default=1)
    recheck = models.BooleanField(default=False, help_text="It runs a node again on fresh data, for its round alone.")
    state = models.CharField(max_length=10, choices=StepState, default=StepState.WAITING)
    error = models.TextField(blank=True)
    forced = models.BooleanField(default=False, help_text="Its judge never accepted its output.")
    started_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)
    wait_until = models.DateTimeField(null=True, blank=True)
    bounce_check_at = models.DateTimeField(null=True, blank=True)

    frozen = models.BooleanField(default=False)
    list_length = models.PositiveIntegerField(default=0, help_text="One more than the highest index of its effects.")
    output_length = models.PositiveIntegerField(default=0, help_text="The length of the latest round's list.")
    argument_bytes = models.PositiveBigIntegerField(default=0)
    review = models.CharField(max_length=10, choices=Review, blank=True)
    list_digest = models.CharField(max_length=64, blank=True)
    constants = JsonText(null=True, blank=True, help_text="Digests of the arguments that all its items share.")
    gated_pin = models.PositiveIntegerField(default=0, help_text="The pin under which its demand last fitted.")

    tally = JsonText(default=dict, help_text="Its writes by state.")
    metered = JsonText(default=dict, help_text="The size of its writes that are reserved or have succeeded.")
    spent = JsonText(default=dict)
    recent = models.CharField(max_length=100, blank=True, help_text="The breaker's window: . for good, x for bad.")
    left_out = models.PositiveIntegerField(default=0, help_text="Writes skipped by a person's decision.")
    bad_rows = models.PositiveIntegerField(default=0, help_text="Rows of its list that made no call.")

    source_file = JsonText(null=True, blank=True, help_text="The name and row numbers of the file that is its list.")
    output_seal = models.CharField(max_length=32, blank=True)
    output = JsonText(null=True, blank=True, help_text="For effect and http nodes it is in their effects.")

    objects = WorkflowSteps()
    with_rechecks = StepsWithoutOutput()

    class Meta:
        ordering = ["position"]
        base_manager_name = "with_rechecks"
        constraints = [
            models.UniqueConstraint(fields=["run", "position"], condition=Q(recheck=False), name="one_step_for_a_node"),
            models.UniqueConstraint(fields=["run", "position", "round", "recheck"], name="one_recheck_in_a_round"),
            models.CheckConstraint(condition=Q(state__in=StepState.values), name="a_step_has_a_known_state"),
        ]

    def __str__(self) -> str:
        return self.node

    def is_finished_in(self, round: int) -> bool:
        return self.round == round and self.state in (StepState.DONE, StepState.SKIPPED)

    @property
    def is_call(self) -> bool:
        """Whether its effects are its items. Those of a model, an agent or a task are attempts at it."""
        return self.type in ("effect", "http")

    @property
    def is_each(self) -> bool:
        return self.type == "each"

    @property
    def is_entry(self) -> bool:
        """Whether it is an entry of a program. The gateway moves its effects too, and holds no lease."""
        return self.type == "entry"

    @property
    def failures(self) -> models.QuerySet[Effect]:
        return self.effects.filter(STILL_FAILED)

    def read_meter(self) -> None:
        self.refresh_from_db(fields=["tally", "metered", "spent", "recent", "bounce_check_at"])

    @property
    def used(self) -> Size:
        return Size.from_json(self.metered)


class Event(models.Model):
    """Append-only and hash-chained. Its data holds no item's arguments or results, so those can be erased."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="events", db_index=False)
    number = models.PositiveBigIntegerField()
    kind = models.CharField(max_length=40)
    at = models.DateTimeField()
    data = JsonText()
    hash = models.CharField(max_length=64)

    class Meta:
        indexes = [models.Index(fields=["run", "number"], condition=~Q(kind="effects.moved"), name="event_timeline")]
        constraints = [models.UniqueConstraint(fields=["run", "number"], name="the_chain_never_forks")]

    def __str__(self) -> str:
        return f"{self.number} {self.kind}"
