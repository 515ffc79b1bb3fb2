"""The search page."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from console.accounts.access import role_required, signed_in
from console.runs.search import find_runs, find_writes_and_refunds, with_approvals
from console.web.items import whole_number
from console.web.lists import PAGE


@role_required("viewer")
@require_safe
def search(request: HttpRequest) -> HttpResponse:
    reader, text = signed_in(request), request.GET.get("q", "").strip()[:2000]
    context: dict[str, object] = {"text": text}
    if text:
        writes = find_writes_and_refunds(reader, text).order_by("-id")
        if before := whole_number(request.GET.get("before", "")):
            writes = writes.filter(id__lt=before)
        page = list(writes[: PAGE + 1])
        context |= {
            "runs": find_runs(reader, text)[:PAGE],
            "writes": with_approvals(page[:PAGE]),
            "older": page[PAGE - 1].pk if len(page) > PAGE else None,
        }
    return render(request, "runs/search.html", context)
