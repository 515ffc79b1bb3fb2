"""The REST API's addresses, under /api/v1/."""

from django.http import HttpRequest, JsonResponse
from django.urls import path, re_path
from django.views.decorators.csrf import csrf_exempt

from console.accounts.access import public
from console.api import approvals, comments, history, items, library, programs, runs, schedules, schema, standing

_VERBS = {
    "cancel": "Stop it for good. Calls in flight are followed to their end.",
    "pause": "Send nothing more until it is resumed.",
    "resume": "Go on after a pause.",
    "reconcile": "Open a request about the calls that an ended run left in doubt. Nothing is sent.",
    "retry": "Begin the next round, which sends what certainly failed and finishes its work. A worker does the rest.",
    "undo": "Start a run that compensates what succeeded. The answer is the new run, which a worker then plans.",
}
_SCHEDULE_VERBS = {
    "pause": "Submit nothing until it is resumed.",
    "resume": "Go on from its next time. Times that passed meanwhile never run.",
    "delete": "Delete it. Its runs stay.",
}


@public
@csrf_exempt
def nowhere(request: HttpRequest) -> JsonResponse:
    detail = "The API has no such address. Its addresses end with a slash, and are listed at /api/v1/schema/."
    return JsonResponse({"detail": detail}, status=404)


urlpatterns = [
    path("plans/", runs.Plans.as_view()),
    path("runs/", runs.Runs.as_view()),
    path("runs/<uuid:run_id>/", runs.OneRun.as_view()),
    *(
        path(
            f"runs/<uuid:run_id>/{verb}/",
            runs.acting(verb, text, runs.RetryBody if verb == "retry" else None).as_view(),
        )
        for verb, text in _VERBS.items()
    ),
    path("runs/<uuid:run_id>/gateway/", programs.Start.as_view()),
    path("runs/<uuid:run_id>/finish/", programs.Finish.as_view()),
    path("runs/<uuid:run_id>/items/", items.Items.as_view()),
    path("runs/<uuid:run_id>/effects/", history.Effects.as_view()),
    path("runs/<uuid:run_id>/events/", history.Events.as_view()),
    path("runs/<uuid:run_id>/attempts/", history.Attempts.as_view()),
    path("runs/<uuid:run_id>/output/", history.NodeOutput.as_view()),
    path("runs/<uuid:run_id>/receipt/", history.Receipt.as_view()),
    path("effects/", history.Search.as_view()),
    path("approvals/", approvals.Approvals.as_view()),
    path("approvals/<uuid:request_id>/", approvals.OneApproval.as_view()),
    path("approvals/<uuid:request_id>/items.csv", approvals.Items.as_view()),
    path("approvals/<uuid:request_id>/decisions/", approvals.Decisions.as_view()),
    path("approvals/<uuid:request_id>/comments/", comments.Comments.as_view()),
    path("standing-approvals/", standing.Standings.as_view()),
    path("standing-approvals/<uuid:standing_id>/", standing.OneStanding.as_view()),
    path("standing-approvals/<uuid:standing_id>/decisions/", standing.StandingDecisions.as_view()),
    path("standing-approvals/<uuid:standing_id>/revoke/", standing.Revoke.as_view()),
    path("workflows/", library.Workflows.as_view()),
    path("workflows/<path:name>/", library.OneWorkflow.as_view()),
    path("schedules/", schedules.Schedules.as_view()),
    path("schedules/<uuid:schedule_id>/", schedules.OneSchedule.as_view()),
    *(
        path(f"schedules/<uuid:schedule_id>/{verb}/", schedules.acting(verb, text).as_view())
        for verb, text in _SCHEDULE_VERBS.items()
    ),
    path("actions/", library.Actions.as_view()),
    path("schema/", schema.serve),
    re_path("", nowhere),
]
