"""What someone has typed on a page, kept while they sign in or use their second factor."""

import secrets
from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.core import signing
from django.core.cache import cache
from django.http import HttpRequest, HttpResponseBase, HttpResponseRedirect, QueryDict
from django.views.decorators.csrf import csrf_exempt, csrf_protect
from django_htmx.http import HttpResponseClientRedirect

from console.models.accounts import User
from engine.core.data import data_digest

KEPT_SECONDS = 3600
STAMP_LASTS = timedelta(days=7)
_SALT = "planpin.draft"


def keep_draft(path: str, reader_id: int, posted: QueryDict) -> str:
    """Keep a draft and return its address. Only the browser that typed it learns that, so nobody can plant one."""
    name, typed = secrets.token_urlsafe(16), posted.copy()
    typed.pop("csrfmiddlewaretoken", None)
    cache.set(_key(path, reader_id, name), typed, KEPT_SECONDS)
    return f"{path}?draft={name}"


def find_draft(request: HttpRequest) -> QueryDict | None:
    """Return the draft that the address names, unless it has lapsed or is someone else's."""
    typed: QueryDict | None = cache.get(_key(request.path, request.user.pk, request.GET.get("draft", "")))
    return typed


def typed_on(request: HttpRequest) -> QueryDict:
    """Return what fills a form: what was posted, or else its draft. Only `request.POST` may be acted on."""
    return request.POST or find_draft(request) or QueryDict()


def stamp_of(request: HttpRequest) -> str:
    """Make the stamp by which a form proves which page it came from, for whom, and under which sign-in."""
    return signing.dumps([request.path, request.user.pk, _sign_in_of(request)], salt=_SALT)


def keeps_drafts(view: Callable[..., HttpResponseBase]) -> Callable[..., HttpResponseBase]:
    """Decorate a view so that a stamped form that has outlived its sign-in reopens its page with what was typed.

    That comes before the CSRF check, because signing in again in another tab replaces the CSRF token too.
    """
    protected = csrf_protect(view)

    @csrf_exempt
    @wraps(view)
    def keeping(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        address = _keep_if_outlived(request)
        if address is None:
            return protected(request, *args, **kwargs)
        answer = HttpResponseRedirect(address) if request.user.is_authenticated else redirect_to_login(address)
        return HttpResponseClientRedirect(answer.url) if "HX-Request" in request.headers else answer

    return keeping


def _keep_if_outlived(request: HttpRequest) -> str | None:
    try:
        path, reader_id, sign_in = signing.loads(request.POST.get("stamp", ""), salt=_SALT, max_age=STAMP_LASTS)
    except signing.BadSignature:
        return None
    outlived = not request.user.is_authenticated or sign_in != _sign_in_of(request)
    if outlived and User.objects.filter(pk=reader_id, is_active=True).exists():
        return keep_draft(path, reader_id, request.POST)
    return None


def _sign_in_of(request: HttpRequest) -> str:
    return data_digest([_SALT, request.session.session_key])


def _key(path: str, reader_id: int | None, name: str) -> str:
    return f"draft:{data_digest([path, reader_id, name])}"
