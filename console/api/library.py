"""What an author builds with: the catalog's actions and the saved workflows."""

from bisect import bisect_right
from typing import Any

from django.db.models import F
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from console.api import shapes
from console.api.base import Endpoint, documented, found
from console.api.paging import PageQuery, Pager, page_of
from console.api.scopes import listed_versions
from console.api.shapes import Shape, passed
from console.teams.access import visible_actions
from console.workflows.saved import latest_versions, save_workflow
from engine.actions.protocol import ActionClass
from engine.core.data import printable


class Action(Shape):
    id = serializers.CharField()
    provider = serializers.CharField()
    summary = serializers.CharField()
    arguments = passed(shapes.OBJECT, source="schema", help_text="A JSON Schema.")

    def get_fields(self) -> "dict[str, serializers.Field[Any, Any, Any, Any]]":
        classes = [each.value for each in ActionClass]
        return super().get_fields() | {"class": serializers.ChoiceField(classes, source="action_class")}


class WorkflowSummary(Shape):
    name = serializers.CharField(source="workflow.name")
    title = serializers.CharField()
    version = serializers.IntegerField(source="number")
    saved_by = serializers.CharField()
    saved_at = serializers.DateTimeField()


class Workflow(WorkflowSummary):
    text = serializers.CharField()
    document = passed(shapes.OBJECT)


class WorkflowBody(Shape):
    name = serializers.CharField(max_length=200)
    text = serializers.CharField(trim_whitespace=False, help_text="The workflow as JSON or YAML text.")


class Actions(Endpoint):
    @documented("list_actions", page_of(Action), parameters=[PageQuery])
    def get(self, request: Request) -> Response:
        """List every action in the catalog, by id."""
        pager = Pager(request, self.query(PageQuery))
        actions = visible_actions(self.user)
        start = bisect_right(actions, pager.after[0], key=lambda action: action.id) if pager.after else 0
        return pager.answer(actions[start : start + pager.wanted], Action, lambda action: [action.id])


class Workflows(Endpoint):
    posting_role = "author"

    @documented("list_workflows", page_of(WorkflowSummary), parameters=[PageQuery])
    def get(self, request: Request) -> Response:
        """List the latest version of each saved workflow, by name."""
        versions = latest_versions().filter(listed_versions(request)).annotate(name=F("workflow__name"))
        return Pager(request, self.query(PageQuery)).through(versions, WorkflowSummary, "name")

    @documented("save_workflow", Workflow, status=201, takes=WorkflowBody)
    def post(self, request: Request) -> Response:
        """Save a workflow, or a new version of the one with that name."""
        body = self.body(WorkflowBody)
        version = save_workflow(body["name"], body["text"], by=self.user.username)
        return Response(Workflow(version).data, 201)


class OneWorkflow(Endpoint):
    @documented("read_workflow", Workflow)
    def get(self, request: Request, name: str) -> Response:
        """Get a saved workflow's latest version."""
        return Response(Workflow(found(latest_versions(), "workflow", workflow__name=printable(name))).data)
