"""The items of an `each`, with what became of them at every stage."""

from uuid import UUID

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from console.api import shapes
from console.api.base import Endpoint, documented, found
from console.api.paging import PageQuery, Pager, page_of
from console.api.shapes import Shape, passed
from console.teams.access import visible
from engine import api, models
from engine.core.data import Json
from engine.core.errors import Invalid

_STAGE = shapes.record(
    state=shapes.one_of("waiting", *models.EffectState.values),
    reason=shapes.TEXT | {"nullable": True},
    error=shapes.record(code=shapes.TEXT, message=shapes.TEXT) | {"nullable": True},
)


class Item(Shape):
    index = serializers.IntegerField(source="item.index", help_text="Its place in the list that first had it, from 0.")
    state = serializers.ChoiceField(models.ItemState.values, source="item.state")
    reason = serializers.CharField(source="item.reason", help_text="Why it was taken out, if it was.")
    item = passed({}, source="item.row")
    row = serializers.IntegerField(source="source.number", allow_null=True, help_text="Its row in a submitted file.")
    nodes = serializers.SerializerMethodField(help_text="By the id that each has inside the each.")

    @extend_schema_field(shapes.by_name(_STAGE))
    def get_nodes(self, report: api.ItemReport) -> Json:
        return {one.name: {"state": one.state, "reason": one.reason, "error": one.error} for one in report.stages}


class ItemQuery(PageQuery):
    node = serializers.CharField(required=False, help_text="The each. Needed if the run has more than one.")
    state = serializers.ChoiceField(models.ItemState.values, required=False)


class Items(Endpoint):
    @documented("list_items", page_of(Item), parameters=[ItemQuery])
    def get(self, request: Request, run_id: UUID) -> Response:
        """List the items of an `each`, in order. There are none until its list is known."""
        pager = Pager(request, self.query(ItemQuery))
        run = found(visible(models.Run.objects.all(), self.user), "run", pk=run_id)
        steps, node = {step.node: step for step in run.steps.all() if step.is_each}, pager.filters.pop("node", None)
        step = next(iter(steps.values())) if node is None and len(steps) == 1 else steps.get(node)
        if step is None:
            raise Invalid(f"node: name an each of this run. It has {', '.join(steps) or 'none'}.")
        later = step.items.filter(index__gt=pager.after[0] if pager.after else -1, **pager.filters)
        page = list(later.order_by("index")[: pager.wanted])
        return pager.answer(api.item_reports(step, page), Item, lambda report: [report.item.index])
