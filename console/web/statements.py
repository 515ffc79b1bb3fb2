"""The pages of statements."""

from collections.abc import Iterator

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods, require_safe
from django_htmx.http import HTMX_STOP_POLLING

from console.accounts.access import role_required, signed_in
from console.models.accounts import User
from console.models.statements import StoredStatement
from console.models.validation import problems_shown
from console.statements.making import KINDS, ask_for, default_since
from console.teams.access import hidden_from, visible
from console.web.lists import is_poll, render_live
from engine import api
from engine.core.data import Json
from engine.models import Connection, Run


class AskForm(forms.Form):
    since = forms.DateField(label="From (UTC)", initial=default_since, widget=forms.DateInput({"type": "date"}))


@role_required("viewer")
@require_safe
def statement_list(request: HttpRequest) -> HttpResponse:
    return render(request, "statements/list.html", {"statements": _statements(signed_in(request))})


@role_required("viewer")
@require_http_methods(["GET", "HEAD", "POST"])
def statement_page(request: HttpRequest, connection: str) -> HttpResponse:
    reader = signed_in(request)
    stored = next((each for each in _statements(reader) if each.connection.name == connection), None)
    if stored is None:
        raise Http404
    may_ask, form = reader.roles != {"viewer"}, AskForm(request.POST if request.method == "POST" else None)
    if form.is_bound and not may_ask:
        raise PermissionDenied("Authors, approvers and admins may ask for a statement.")
    if form.is_valid():
        with problems_shown(form):
            if not ask_for(stored.connection, form.cleaned_data["since"]):
                messages.warning(request, "One is being made already. Ask again when it is done.")
            return redirect(request.path)
    context = {"statement": stored, "lists": list(_lists(stored, reader)), "form": form if may_ask else None}
    response = render_live(request, "statements/statement.html", context)
    if is_poll(request) and not stored.due_at:
        response.status_code = HTMX_STOP_POLLING
    return response


def _statements(reader: User) -> list[StoredStatement]:
    """List a statement for each connection that can list records and that this person may see, unsaved if new."""
    stored = StoredStatement.objects.select_related("connection").in_bulk()
    connections = Connection.objects.exclude(name__in=hidden_from(reader))
    return [
        stored.get(each.pk) or StoredStatement(connection=each) for each in connections if api.listers_of(each.provider)
    ]


def _lists(stored: StoredStatement, reader: User) -> Iterator[Json]:
    """Yield a statement's lists. Entries of a run that also uses another team's connection are counted, not shown."""
    for kind, title in KINDS.items() if stored.result else ():
        entries = stored.result[kind]
        runs = visible(Run.objects.filter(pk__in={entry["run"] for entry in entries if entry["run"]}), reader)
        seen = {None, *map(str, runs.values_list("pk", flat=True))}
        shown = [entry for entry in entries if entry["run"] in seen]
        yield {"kind": kind, "title": title, "count": stored.result["counts"][kind], "entries": shown}
