"""Start and finish a run's program."""

from uuid import UUID

from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from console.api.base import Endpoint, documented, found
from console.api.runs import Run, run_json
from console.api.scopes import token_of
from console.api.shapes import Shape
from console.errors import Forbidden
from console.gateway.wsgi import gateway_url
from console.teams.access import connections_of, require_use, visible
from engine import api, models


class Gateway(Shape):
    url = serializers.CharField(help_text="A connection's API is at this address, a slash and the connection's name.")
    key = serializers.CharField(help_text="Stands in for the connection's secret. It is shown only now.")


class FinishBody(Shape):
    output = serializers.JSONField(required=False, help_text="The node's output, for the nodes after it.")
    key = serializers.CharField(required=False, help_text="Finish only the start that was given this key.")
    unless_refused = serializers.BooleanField(
        required=False, help_text="Answer 409 if a write was refused and is still unsent, and go on waiting."
    )


class _OwnProgram(Endpoint):
    posting_role = "author"

    def own_run(self, run_id: UUID) -> models.Run:
        run = found(visible(models.Run.objects.all(), self.user), "run", pk=run_id)
        if run.submitter != self.user.username:
            raise Forbidden("Only the run's submitter may run its program.")
        return run


class Start(_OwnProgram):
    @documented("start_program", Gateway, status=201)
    def post(self, request: Request, run_id: UUID) -> Response:
        """Get the gateway's address and a key. Asking again is a restart, and the last key stops working."""
        run = self.own_run(run_id)
        require_use(self.user.username, connections_of(run))
        key = api.start_program(run.pk, by=self.user.username, token=token_of(request).pk)
        return Response({"url": gateway_url(), "key": key}, 201, headers={"Cache-Control": "no-store"})


class Finish(_OwnProgram):
    @documented("finish_program", Run, takes=FinishBody)
    def post(self, request: Request, run_id: UUID) -> Response:
        """Say that the program is done. Its key stops working, and the run goes on."""
        run = api.finish_program(self.own_run(run_id).pk, by=self.user.username, **self.body(FinishBody))
        return Response(run_json(self.user, run.pk))
