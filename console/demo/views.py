"""The demo's own pages. Anywhere else they do not exist."""

from collections import Counter

from django.conf import settings
from django.contrib.auth import login
from django.core.paginator import Paginator
from django.http import FileResponse, Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from console.accounts.access import public
from console.demo.seed import ACCOUNTS, DOMAIN, EXAMPLES, FOLDER
from console.demo.world import World
from console.models.accounts import User
from console.models.workflows import SavedWorkflow
from engine.core.data import Json

LETTERS_ON_A_PAGE = 25


def _world() -> World:
    if not (settings.PLANPIN_PRACTICE and World.current):
        raise Http404
    return World.current


@public
@require_POST
def sign_in(request: HttpRequest) -> HttpResponse:
    _world()
    user = get_object_or_404(User, username=request.POST.get("name"), username__in=ACCOUNTS, is_active=True)
    login(request, user, settings.AUTHENTICATION_BACKENDS[0])
    return redirect("queue" if user.is_approver else "practice")


@public
@require_safe
def guide(request: HttpRequest) -> HttpResponse:
    provider = _world().provider
    received = {"Charges": _total(provider.charges), "Refunds": _total(provider.refunds)}
    saved = dict(SavedWorkflow.objects.values_list("name", "pk"))
    examples = [(example, saved[example.name]) for example in EXAMPLES if example.name in saved]
    return render(request, "demo/guide.html", {"examples": examples, "received": received})


def _total(payments: list[Json]) -> Json:
    spend: Counter[str] = Counter()
    for payment in payments:
        spend[payment["currency"].upper()] += payment["amount"]
    return {"count": len(payments), "spend": dict(spend)}


@public
@require_safe
def sample(request: HttpRequest, name: str) -> FileResponse:
    _world()
    if name not in {example.sample for example in EXAMPLES}:
        raise Http404
    return FileResponse((FOLDER / name).open("rb"), as_attachment=True)


@public
@require_safe
def mailbox(request: HttpRequest) -> HttpResponse:
    letters = _world().mailbox.letters()
    boxes = {name: [letter for letter in letters if f"{name}@{DOMAIN}" in letter.to] for name in ACCOUNTS}
    sorted_away = {letter.number for box in boxes.values() for letter in box}
    boxes["everyone-else"] = [letter for letter in letters if letter.number not in sorted_away]
    chosen = request.GET.get("box", "approver")
    if chosen not in boxes:
        raise Http404
    page = Paginator(boxes[chosen], LETTERS_ON_A_PAGE).get_page(request.GET.get("page"))
    shown = [(letter, _link_in(letter.text)) for letter in page]
    context = {"boxes": {name: len(box) for name, box in boxes.items()}, "chosen": chosen, "page": page}
    return render(request, "demo/mailbox.html", context | {"letters": shown})


def _link_in(text: str) -> str:
    """Find a text's first link into this console. Any other stays text."""
    return next((word for word in text.split() if word.startswith(settings.PLANPIN_URL + reverse("overview"))), "")
