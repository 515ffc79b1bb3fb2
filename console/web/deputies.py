"""The page on which an approver names a deputy."""

from datetime import MAXYEAR, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from django import forms
from django.contrib import messages
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_http_methods, require_POST

from console.accounts.access import role_required, signed_in
from console.approvals import deputies
from console.models.accounts import User
from console.models.approvals import Delegation
from console.schedules.times import zone_names
from engine.core.errors import Conflict, Invalid


class DeputyForm(forms.Form):
    deputy = forms.ModelChoiceField(User.objects.none(), to_field_name="username", empty_label="Choose an approver")
    first_day = forms.DateField(widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"), initial=timezone.localdate)
    last_day = forms.DateField(widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"))
    time_zone = forms.ChoiceField(choices=lambda: [(name, name) for name in zone_names()], initial="UTC")

    def __init__(self, principal: User, data: Any) -> None:
        super().__init__(data, label_suffix="")
        choice: Any = self.fields["deputy"]
        choice.queryset = User.objects.with_role("approver").exclude(pk=principal.pk)

    def period(self) -> tuple[datetime, datetime]:
        """Return the period, from the start of the first day to the end of the last."""
        given = self.cleaned_data
        start, last = (
            datetime.combine(given[day], time(), ZoneInfo(given["time_zone"])) for day in ("first_day", "last_day")
        )
        if last.year == MAXYEAR:
            raise Invalid("The last day is too far ahead.")
        return start, last + timedelta(days=1)


@role_required("approver")
@require_http_methods(["GET", "HEAD", "POST"])
def deputy_page(request: HttpRequest) -> HttpResponse:
    user = signed_in(request)
    form = DeputyForm(user, request.POST if request.method == "POST" else None)
    if form.is_valid():
        try:
            named = deputies.name(user, form.cleaned_data["deputy"], *form.period())
        except Invalid as error:
            for problem in error.problems:
                form.add_error("last_day" if problem.place == "ends_at" else None, problem.cause)
        else:
            messages.success(request, f"You have named {named.deputy} as your deputy.")
            return redirect("deputy")
    theirs = Delegation.objects.pending().filter(Q(principal=user) | Q(deputy=user))
    context = {"form": form, "delegations": theirs.select_related("principal", "deputy").order_by("starts_at")}
    return render(request, "account/deputy.html", context, status=400 if form.errors else 200)


@role_required("approver")
@require_POST
def end_delegation(request: HttpRequest, delegation_id: int) -> HttpResponse:
    user = signed_in(request)
    delegation = get_object_or_404(Delegation, Q(principal=user) | Q(deputy=user), pk=delegation_id)
    try:
        deputies.end(delegation, by=user)
    except Conflict as error:
        messages.error(request, str(error))
    return redirect("deputy")
