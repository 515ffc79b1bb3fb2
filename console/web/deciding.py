"""A request's page, for someone who is signed in and for the holder of a mailed link."""

from uuid import UUID

from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods
from django_htmx.http import HttpResponseClientRefresh

from console.accounts.access import proof_of, public, role_required, signed_in, step_up_url
from console.accounts.throttle import throttled
from console.approvals.comments import add_comment
from console.approvals.decide import Proof, Via, decide
from console.approvals.links import open_link
from console.errors import Forbidden, NeedsProof
from console.models.accounts import User
from console.models.approvals import ApprovalRequest
from console.teams.access import visible
from console.web.drafts import find_draft, keep_draft, keeps_drafts
from console.web.frozen_list import items_download
from console.web.previews import mail_html
from console.web.request_page import RequestPage, seal_of
from engine.core.errors import Conflict, Invalid, PlanpinError
from engine.planning.terms import Terms

METHODS = ["GET", "HEAD", "POST"]
# The parts that htmx may ask for, by the id of its target.
PARTS = ("offer", "items")
CHANGED = "Nothing is decided yet. You changed what this grants: read the button, then press it."
KEPT = "Nothing is decided yet. What you typed is kept: read the button, then press it."
UNSENT = "Nothing is decided yet. You typed a question and have not sent it: send it or clear it first."
STALE = "This request has changed since you opened it. Read it again."
LOST = "Nothing is decided yet, and any limits or comment that you typed were not kept. Enter them again first."


@keeps_drafts
@role_required("viewer")
@require_http_methods(METHODS)
@never_cache
def request_page(request: HttpRequest, request_id: UUID) -> HttpResponseBase:
    requests = visible(ApprovalRequest.objects.select_related("hold__run"), signed_in(request))
    approval = get_object_or_404(requests, pk=request_id)
    return Visit(request, signed_in(request), "page", proof_of(request)).answer(approval)


@public
@csrf_exempt  # no cookie counts here: the token in the address is the whole proof, and a forger lacks it
@require_http_methods(METHODS)
@never_cache
def link_page(request: HttpRequest, token: str) -> HttpResponseBase:
    response: HttpResponseBase
    link = open_link(token)
    if throttled(request, "link" if link else "guess"):
        response = render(request, "429.html", status=429)
        response["Retry-After"] = "60"
    elif link is None:
        response = render(request, "requests/dead_link.html", status=404)
    else:
        response = Visit(request, link.user, "link", "link").answer(link.request)
    response["Referrer-Policy"] = "no-referrer"
    response["X-Robots-Tag"] = "noindex, nofollow"
    return response


def where_to_prove(path: str, proof: str) -> str:
    """Return where to go to give a proof. A page that needs a role sends a visitor to sign in by itself."""
    return step_up_url(path) if proof == "second_factor" else path


def status_of(error: PlanpinError) -> int:
    return 403 if isinstance(error, Forbidden) else 409 if isinstance(error, Conflict) else 400


class Visit:
    def __init__(self, request: HttpRequest, reader: User, via: Via, proof: Proof) -> None:
        self.request, self.reader, self.via, self.proof = request, reader, via, proof
        target = request.headers.get("HX-Target")
        self.part = target if target in PARTS else None
        self.typed: QueryDict = request.POST
        self.question: dict[str, str] = {}  # what became of one that was just posted

    def answer(self, approval: ApprovalRequest) -> HttpResponseBase:
        page, posted = self._page(approval), self.request.POST
        if self.request.method != "POST":
            if "draft" in self.request.GET and self.via == "page" and approval.is_open:
                return self._resume(page)
            return self._read(page)
        current = approval.is_open and posted.get("digest") == approval.digest
        if current:
            page.take(posted)
        if "send_question" in posted:
            return self._send_question(page, current)
        if current and posted.get("decision") == "approve" and posted.get("question", "").strip():
            return self._show(page, UNSENT)
        if current and self._needs_reason(page):
            return self._show(page, asks_why=True)
        if "decision" in posted:
            return self._decide(page, current)
        if current and "prove" in posted:
            return self._send_to_prove(approval, posted.get("prove", ""))
        if current:
            return self._show(page)
        if self.part:
            return HttpResponseClientRefresh()
        return self._show(page, STALE, 409)

    def _read(self, page: RequestPage) -> HttpResponseBase:
        asked, is_open = self.request.GET, page.approval.is_open
        page.browse(asked)
        if "csv" in asked and (is_open or self.via == "page"):
            return items_download(page.hold)
        if "mail" in asked:
            if (effect := page.named_item("mail") if is_open else None) is None:
                raise Http404
            return mail_html(effect)
        return HttpResponseClientRefresh() if self.part and not is_open else self._show(page)

    def _send_question(self, page: RequestPage, current: bool) -> HttpResponse:
        """Add a question and show the page itself, not a redirect, so that typed limits stay in the form."""
        try:
            add_comment(page.approval, by=self.reader, text=self.typed.get("question", ""))
        except (Invalid, Conflict, Forbidden) as error:
            self.question = {"problem": f"It was not sent. {str(error).replace('text:', 'It', 1)}"}
            return self._show(page, "" if page.approval.is_open else self.question["problem"], status_of(error))
        self.question = {"sent": "yes", "text": ""}
        return self._show(page, "" if current else STALE)

    def _needs_reason(self, page: RequestPage) -> bool:
        """Whether to ask once for a rejection's reason. Not by link: that page must work when posted as it stands."""
        posted = self.request.POST
        silent = posted.get("decision") == "reject" and not posted.get("comment", "").strip()
        return silent and self.via == "page" and not posted.get("asked_why") and not page.people.why_not

    def _decide(self, page: RequestPage, current: bool) -> HttpResponse:
        posted, approval = self.request.POST, page.approval
        approves = posted["decision"] == "approve"
        try:
            terms = page.form.terms() if approves and current else Terms()
            if approves and current and posted.get("offer") != seal_of(terms):
                return self._show(page, CHANGED if page.offer.text else "")
            decide(
                approval.pk,
                by=self.reader,
                decision=str(posted["decision"]),
                digest=posted.get("digest", ""),
                comment=posted.get("comment", ""),
                terms=terms or Terms(repeats=page.form.repeats),
                via=self.via,
                proof=self.proof,
            )
        except NeedsProof as error:
            return self._send_to_prove(approval, error.proof)
        except Invalid as error:
            return self._show(page, f"{error}\nNothing was decided.", 400)
        except (Conflict, Forbidden) as error:
            fresh = ApprovalRequest.objects.select_related("hold__run").get(pk=approval.pk)
            return self._show(self._page(fresh), str(error), status_of(error))
        return redirect(self.request.path)

    def _send_to_prove(self, approval: ApprovalRequest, proof: str) -> HttpResponse:
        address = keep_draft(reverse("request", args=[approval.pk]), self.reader.pk, self.typed)
        return redirect(where_to_prove(address, proof))

    def _resume(self, page: RequestPage) -> HttpResponse:
        """Show the page with its draft. Someone who narrowed a request, and gets the whole of it, must be told."""
        typed = find_draft(self.request)
        if typed is None or typed.get("digest") != page.approval.digest:
            return self._show(page, LOST)
        self.typed = typed
        page.take(typed)
        return self._show(page, KEPT)

    def _page(self, approval: ApprovalRequest) -> RequestPage:
        return RequestPage(approval, self.reader, self.proof)

    def _show(self, page: RequestPage, notice: str = "", status: int = 200, *, asks_why: bool = False) -> HttpResponse:
        context = {
            "page": page,
            "hold": page.hold,
            "run": page.run,
            "notice": notice,
            "refused": status >= 400,
            "asks_why": asks_why,
            "by_link": self.via == "link",
            "comment": self.typed.get("comment", ""),
            "question": {"text": self.typed.get("question", ""), **self.question},
        }
        name = self.part or ("open" if page.approval.is_open else "closed")
        return render(self.request, f"requests/{name}.html", context, status=status)
