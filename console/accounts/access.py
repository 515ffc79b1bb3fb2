"""Access checks for views. Every view carries `role_required` or `public`."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Literal, TypeVar, cast
from urllib.parse import urlencode

from allauth.account.authentication import get_authentication_records
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import reverse

from console.models.accounts import ROLES, User

View = TypeVar("View", bound=Callable[..., HttpResponseBase])


def public(view: View) -> View:
    """Mark a view that is meant to answer without a sign-in."""
    view.required_role = None  # type: ignore[attr-defined]
    return view


def role_required(role: str) -> Callable[[View], View]:
    if role not in ROLES:
        raise ValueError(f"There is no role {role!r}.")

    def guard(view: View) -> View:
        @wraps(view)
        def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
            if not request.user.is_authenticated:
                return _to_sign_in(request)
            if not request.user.has_role(role):
                raise PermissionDenied(f"This needs the {role} role. An admin can give it to you.")
            return view(request, *args, **kwargs)

        guarded.required_role = role  # type: ignore[attr-defined]
        return cast(View, guarded)

    return guard


def _to_sign_in(request: HttpRequest) -> HttpResponse:
    if request.headers.get("HX-Request"):
        # htmx would follow a redirect and paste the sign-in page into the part that it was refreshing.
        return HttpResponse(status=401, headers={"HX-Refresh": "true"})
    return redirect_to_login(request.get_full_path())


def signed_in(request: HttpRequest) -> User:
    """Return the signed-in user of a view that requires a role."""
    if not isinstance(request.user, User):
        raise PermissionDenied
    return request.user


def proof_of(request: HttpRequest) -> Literal["sign_in", "second_factor"]:
    """Return how the user proved who they are. A second factor counts only if this session used it; a token never."""
    if getattr(request, "auth", None) is None:
        records = get_authentication_records(request, request.user)
        if any(record["method"] == "mfa" for record in records):
            return "second_factor"
    return "sign_in"


def step_up_url(next_path: str) -> str:
    """Return the URL at which a user enrols a second factor if they must, uses it, and comes back."""
    return f"{reverse('step_up')}?{urlencode({'next': next_path})}"
