"""The schedule pages."""

from itertools import islice
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db import IntegrityError
from django.db.models import Prefetch
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from console.accounts.access import role_required, signed_in
from console.errors import Forbidden
from console.models.schedules import Firing, Schedule
from console.models.workflows import SavedWorkflow
from console.schedules import managing
from console.schedules.times import check_cron, in_words, times_after, zone_names
from console.web.authoring.fields import as_typed
from console.web.authoring.inputs_form import InputsForm
from console.web.authoring.previews import PlanPreview
from console.web.drafts import keeps_drafts, typed_on
from console.workflows.saved import latest_versions, read_workflow
from console.workflows.visibility import visible_schedules
from engine.core.data import printable
from engine.core.errors import Conflict, Invalid

SHOWN_FIRINGS, SHOWN_WARNINGS = 50, 10


class TimingForm(forms.ModelForm):  # type: ignore[type-arg]
    time_zone = forms.ChoiceField(choices=lambda: [(name, name) for name in zone_names()])

    class Meta:
        model = Schedule
        fields = ["name", "cron", "time_zone", "look_first"]
        help_texts = {"cron": "Minute, hour, day of the month, month, day of the week. Monthly: 0 9 1 * *"}

    def clean_cron(self) -> str:
        cron = " ".join(self.cleaned_data["cron"].split())
        try:
            check_cron(cron)
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None
        return cron


def _schedule(request: HttpRequest, schedule_id: UUID) -> Schedule:
    return get_object_or_404(visible_schedules(Schedule.objects.filter(pk=schedule_id), signed_in(request)))


@role_required("viewer")
@require_safe
def schedules(request: HttpRequest) -> HttpResponse:
    last = Prefetch("firings", Firing.objects.all()[:1], to_attr="last_firings")
    listed = Schedule.objects.select_related("workflow", "owner").defer("inputs").prefetch_related(last)
    rows = [{"schedule": one, "words": in_words(one.cron)} for one in visible_schedules(listed, signed_in(request))]
    versions = latest_versions() if signed_in(request).has_role("author") else None
    return render(request, "schedules/list.html", {"rows": rows, "versions": versions})


@role_required("viewer")
@require_safe
def schedule(request: HttpRequest, schedule_id: UUID) -> HttpResponse:
    shown, user = _schedule(request, schedule_id), signed_in(request)
    coming = (
        [shown.next_at, *islice(times_after(shown.cron, shown.time_zone, shown.next_at), 2)] if shown.next_at else []
    )
    context = {
        "schedule": shown,
        "words": in_words(shown.cron),
        "cover": managing.cover(shown),
        "coming": [f"{due.astimezone(ZoneInfo(shown.time_zone)):%a %d %b %Y, %H:%M %Z}" for due in coming],
        "inputs": [(key, _summary(value)) for key, value in shown.inputs.items()],
        "firings": shown.firings.select_related("run")[:SHOWN_FIRINGS],
        "may": {verb: managing.may(user, shown, verb) for verb in managing.VERBS},
    }
    return render(request, "schedules/schedule.html", context)


def _summary(value: Any) -> str:
    return f"A list of {len(value):,}" if isinstance(value, list) and len(value) > 3 else as_typed(value)


@keeps_drafts
@role_required("author")
@require_http_methods(["GET", "POST"])
def add(request: HttpRequest, workflow_id: int) -> HttpResponse:
    saved = get_object_or_404(SavedWorkflow, pk=workflow_id)
    return _form_page(request, Schedule(name=saved.name, workflow=saved, owner=signed_in(request), time_zone="UTC"))


@keeps_drafts
@role_required("author")
@require_http_methods(["GET", "POST"])
def edit(request: HttpRequest, schedule_id: UUID) -> HttpResponse:
    edited = _schedule(request, schedule_id)
    if not managing.may(signed_in(request), edited, "edit"):
        raise PermissionDenied(f"Only its owner, {edited.owner.username}, may edit this schedule.")
    return _form_page(request, edited)


def _form_page(request: HttpRequest, edited: Schedule) -> HttpResponse:
    posted, typed = request.method == "POST", typed_on(request)
    timing = TimingForm(typed if posted or typed else None, instance=edited, label_suffix="")
    context: dict[str, Any] = {"schedule": edited, "is_new": edited._state.adding, "timing": timing}
    try:
        context["form"] = form = InputsForm(read_workflow(edited.workflow.latest.text)[1], edited.inputs)
        inputs = form.read(typed, request.FILES) if timing.is_bound else None
        if posted and timing.is_valid() and inputs is not None:
            edited.inputs = inputs
            preview = PlanPreview.of(managing.save(edited, by=signed_in(request)))
            messages.success(request, f"Saved. Its plan today: {preview.headline}.")
            blocks = preview.plan.reasons if preview.plan.decision == "block" else ()
            notes = [note for entry in form.entries for note in getattr(entry.value, "notes", ())]
            for warning in [*blocks, *notes, *preview.plan.warnings][:SHOWN_WARNINGS]:
                messages.warning(request, printable(warning))
            return redirect(edited)
    except Invalid as error:
        context["problems"] = error.problems
    except (Conflict, Forbidden) as error:
        context["problems"] = [error]
    except IntegrityError:
        timing.add_error("name", "A schedule with this name has just been added.")
    return render(request, "schedules/form.html", context, status=400 if posted else 200)


@role_required("viewer")
@require_POST
def act(request: HttpRequest, schedule_id: UUID, verb: str) -> HttpResponse:
    acted_on = _schedule(request, schedule_id)
    try:
        managing.act(acted_on, verb, by=signed_in(request))
    except Forbidden as error:
        raise PermissionDenied(str(error)) from None
    except Invalid:
        raise Http404 from None
    messages.success(request, f"The schedule {acted_on.name} is {verb}d.")
    return redirect("schedules" if verb == "delete" else acted_on)
