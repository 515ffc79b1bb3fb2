"""What a run has done: its effects, events, attempts and outputs, and its receipt."""

from functools import cached_property
from uuid import UUID

from django.db.models import Q
from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from console.api import shapes
from console.api.base import Endpoint, documented, found
from console.api.paging import PageQuery, Pager, page_of
from console.api.scopes import listed_runs
from console.api.shapes import Shape, passed
from console.models.accounts import User
from console.runs import search
from console.teams.access import visible
from engine import api, models
from engine.core.data import Json, printable
from engine.models.effects import SKIP_REASONS

JSON_LINES = "application/x-ndjson"
# Their attempts are at the step. Those at its effects are the single calls inside one of them.
_TRIED_AS_A_WHOLE = ("model", "agent", "task")
_APPROVAL = shapes.record(
    basis=shapes.one_of("people", "policy", "standing"),
    by=shapes.list_of(shapes.TEXT),
    at=shapes.TEXT | {"format": "date-time"},
    pin=shapes.WHOLE,
)


class Effect(Shape):
    id = serializers.CharField(source="key", help_text="Also its idempotency key.")
    node = serializers.CharField(source="step.node")
    index = serializers.IntegerField(help_text="Its place in the list that first had it, from 0.")
    action = serializers.CharField()
    state = serializers.ChoiceField(models.EffectState.values)
    reason = serializers.ChoiceField(
        [str(reason) for reason in SKIP_REASONS], source="skip_reason", allow_null=True, help_text="Why it was skipped."
    )
    recipient = serializers.CharField()
    provider_id = serializers.CharField(allow_null=True, help_text="The provider's id for what it made.")
    count = serializers.IntegerField(source="units")
    spend = serializers.SerializerMethodField(help_text="Its price.")
    lowered_from = serializers.IntegerField(
        source="original.amount", default=None, allow_null=True, help_text="Its amount before an approver lowered it."
    )
    booked = passed(shapes.SIZE, allow_null=True, help_text="The provider's size, where it differs from the price.")
    args = passed({}, allow_null=True)
    result = passed({}, allow_null=True)
    error = serializers.CharField()
    sent_at = serializers.DateTimeField(allow_null=True)

    def get_spend(self, effect: models.Effect) -> dict[str, int]:
        return {effect.currency: effect.amount} if effect.currency else {}


class EffectQuery(PageQuery):
    state = serializers.ChoiceField(models.EffectState.values, required=False)
    node = serializers.CharField(required=False)


class FoundEffect(Effect):
    run = serializers.UUIDField(source="step.run_id")
    title = serializers.CharField(source="step.run.title")
    submitter = serializers.CharField(source="step.run.submitter")
    approval = serializers.SerializerMethodField(help_text="The pin that granted it. Null if it was never sent.")

    @cached_property
    def _approvals(self) -> dict[int, search.Approval | None]:
        """The approvals of the whole page, read at once."""
        return {effect.pk: approval for effect, approval in search.with_approvals(self.root.instance or ())}

    @extend_schema_field(_APPROVAL | {"nullable": True})
    def get_approval(self, effect: models.Effect) -> Json | None:
        approval = self._approvals[effect.pk]
        return approval._asdict() if approval else None


class SearchQuery(PageQuery):
    q = serializers.CharField(max_length=2000, help_text="A whole recipient, in any case, or a provider's id.")


class Event(Shape):
    number = serializers.IntegerField()
    kind = serializers.CharField()
    at = serializers.DateTimeField()
    data = passed(shapes.OBJECT)
    hash = serializers.CharField()


class EventQuery(PageQuery):
    kind = serializers.CharField(required=False)


class Attempt(Shape):
    node = serializers.CharField(source="step.node")
    effect = serializers.SerializerMethodField()
    outcome = serializers.ChoiceField(models.AttemptOutcome.values)
    budget = serializers.CharField(help_text="The budget of tries that it drew on.")
    at = serializers.DateTimeField()
    error = serializers.CharField()
    data = passed({}, allow_null=True)

    def get_effect(self, attempt: models.Attempt) -> str | None:
        if attempt.effect is None:
            return None
        attempt.effect.step = attempt.step
        return attempt.effect.key


class AttemptQuery(PageQuery):
    node = serializers.CharField(required=False)


class Output(Shape):
    output = passed({}, allow_null=True, help_text="About 20,000 characters of it at most.")
    length = serializers.IntegerField(allow_null=True, help_text="Of the whole list, object or text.")
    next_offset = serializers.IntegerField(allow_null=True, help_text="Where the next part starts. Null at the end.")
    too_large = serializers.ListField(
        child=serializers.CharField(), help_text="Paths of the values that are null here for their size alone."
    )


class OutputQuery(Shape):
    node = serializers.CharField()
    path = serializers.CharField(default="", allow_blank=True, help_text="A dotted path into it, such as data.0.")
    offset = serializers.IntegerField(default=0, min_value=0, help_text="The item, key or character to start at.")


def _run(user: User, run_id: UUID) -> models.Run:
    return found(visible(models.Run.objects.all(), user), "run", pk=run_id)


class Effects(Endpoint):
    @documented("list_effects", page_of(Effect), parameters=[EffectQuery])
    def get(self, request: Request, run_id: UUID) -> Response:
        """List a run's writes, node by node and in list order. One that a retry has replaced is left out."""
        pager = Pager(request, self.query(EffectQuery))
        position, index = pager.after or (0, -1)
        steps = _run(self.user, run_id).steps.filter(position__gte=position)
        if node := pager.filters.pop("node", None):
            steps = steps.filter(node=node)
        page: list[models.Effect] = []
        for step in steps:  # one at a time, so that each query is a range of an index
            if any(step.tally.values()) and len(page) < pager.wanted:
                effects = step.effects.filter(writes=True, superseded=False, **pager.filters)
                later = effects.filter(index__gt=index if step.position == position else -1)
                page += later.order_by("index")[: pager.wanted - len(page)]
        return pager.answer(page, Effect, lambda effect: [effect.step.position, effect.index])


class Search(Endpoint):
    @documented("search_effects", page_of(FoundEffect), parameters=[SearchQuery])
    def get(self, request: Request) -> Response:
        """Find the writes of all runs whose recipient or provider's id is `q`, newest first."""
        pager = Pager(request, self.query(SearchQuery))
        writes = search.find_writes(self.user, pager.filters["q"])
        if own := listed_runs(request):
            writes = writes.filter(step__run__in=models.Run.objects.filter(own))
        return pager.through(writes, FoundEffect, "-id")


class Events(Endpoint):
    @documented("list_events", page_of(Event), parameters=[EventQuery])
    def get(self, request: Request, run_id: UUID) -> Response:
        """List a run's chain of events, oldest first."""
        pager = Pager(request, self.query(EventQuery))
        return pager.through(_run(self.user, run_id).events.filter(**pager.filters), Event, "number")


class Attempts(Endpoint):
    @documented("list_attempts", page_of(Attempt), parameters=[AttemptQuery])
    def get(self, request: Request, run_id: UUID) -> Response:
        """List attempts, oldest first. Model, agent and task nodes list their own, not the calls inside them."""
        pager = Pager(request, self.query(AttemptQuery))
        steps = {step.pk: step for step in _run(self.user, run_id).steps.filter(**pager.filters)}
        whole = [key for key, step in steps.items() if step.type in _TRIED_AS_A_WHOLE]
        listed = Q(step__in=steps.keys() - whole) | Q(step__in=whole, effect=None)
        (after,) = pager.after or (0,)
        keys = models.Attempt.objects.filter(listed, pk__gt=after).order_by("pk").values_list("pk", flat=True)
        attempts = models.Attempt.objects.filter(pk__in=list(keys[: pager.wanted])).select_related("effect")
        page = list(attempts.defer("effect__args", "effect__result").order_by("pk"))
        for attempt in page:
            attempt.step = steps[attempt.step_id]
        return pager.answer(page, Attempt, lambda attempt: [attempt.pk])


class NodeOutput(Endpoint):
    @documented("read_output", Output, parameters=[OutputQuery])
    def get(self, request: Request, run_id: UUID) -> Response:
        """Get a part of what a finished node gave, such as the result of a read."""
        run, asked = _run(self.user, run_id), self.query(OutputQuery)
        output = api.node_output(run, found(run.steps.all(), "node", node=printable(asked["node"])).node)
        return Response(Output(api.part_of(output, asked["path"], asked["offset"])).data)


class Receipt(Endpoint):
    @documented("read_receipt", OpenApiTypes.BINARY, status=(200, JSON_LINES))
    def get(self, request: Request, run_id: UUID) -> StreamingHttpResponse:
        """Download a run's receipt, the file for `planpin verify`."""
        lines = (line.removesuffix("\n") + "\n" for line in api.receipt_lines(_run(self.user, run_id)))
        headers = {"Content-Disposition": f'attachment; filename="receipt-{run_id}.jsonl"'}
        return StreamingHttpResponse(lines, content_type=JSON_LINES, headers=headers)
