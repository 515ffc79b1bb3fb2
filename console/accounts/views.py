"""The set-up page, and each person's own account."""

from allauth.account.adapter import get_adapter
from allauth.mfa.models import Authenticator
from allauth.mfa.utils import is_mfa_enabled
from allauth.socialaccount.models import SocialAccount
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import login
from django.contrib.auth.views import redirect_to_login
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST

from console.accounts import setup
from console.accounts.access import proof_of, public, role_required, signed_in
from console.accounts.adapters import must_confirm
from console.accounts.forms import SetupForm, TokenForm
from console.accounts.throttle import throttled
from console.accounts.tokens import issue_token, revoke_tokens
from console.models.accounts import ROLES
from console.models.outbox import Channel
from console.models.validation import problems_shown
from engine.core.errors import PlanpinError


@public
@never_cache
@sensitive_post_parameters()
def set_up(request: HttpRequest, token: str) -> HttpResponse:
    if not setup.is_live(token):
        if throttled(request, "guess"):
            return render(request, "429.html", status=429)
        return render(request, "account/setup_over.html", status=404)
    form = SetupForm(request.POST or None)
    if form.is_valid():
        given = form.cleaned_data
        try:
            admin = setup.set_up(
                token,
                name=given["username"],
                email=given["email"],
                password=given["password"],
                solo=given["mode"] == "solo",
            )
        except PlanpinError as error:
            form.add_error(None, str(error))
        else:
            login(request, admin)
            rest = "" if given["mode"] == "solo" else " and invite someone to approve your runs"
            messages.success(request, f"Planpin is set up. Next, add a connection{rest}.")
            return redirect("admin:index")
    return render(request, "account/setup.html", {"form": form})


@role_required("viewer")
@never_cache
def account(request: HttpRequest) -> HttpResponse:
    user = signed_in(request)
    form, new_token = TokenForm(request.POST or None), None
    if form.is_valid():
        # Shown in this answer and not after a redirect, which would mean storing it.
        with problems_shown(form):
            new_token = issue_token(user, **form.cleaned_data, by=user.username)
            form = TokenForm()
    factors = list(Authenticator.objects.filter(user=user).order_by("pk"))
    context = {
        "roles": [role for role in ROLES if role in user.roles],
        "form": form,
        "new_token": new_token,
        "tokens": user.tokens.filter(revoked_at=None),
        "app": next((factor for factor in factors if factor.type == "totp"), None),
        "passkeys": [factor for factor in factors if factor.type == "webauthn"],
        "codes": next((factor for factor in factors if factor.type == "recovery_codes"), None),
        "sso_name": settings.SSO_NAME,
        "has_slack": user.is_approver and Channel.objects.filter(kind=Channel.Kind.SLACK).exists(),
        "sso_linked": SocialAccount.objects.filter(user=user).exists(),
    }
    return render(request, "account/account.html", context)


@role_required("viewer")
@require_POST
def revoke_token(request: HttpRequest, token_id: int) -> HttpResponse:
    user = signed_in(request)
    token = get_object_or_404(user.tokens, pk=token_id)
    revoke_tokens(user.tokens.filter(pk=token.pk), by=user.username)
    messages.success(request, f'The token "{token.name}" is revoked.')
    return redirect("account")


@role_required("viewer")
def step_up(request: HttpRequest) -> HttpResponse:
    """Lead through enrolling and using a second factor, then on to `next`, which the session keeps meanwhile."""
    user = signed_in(request)
    destination = request.GET.get("next") or request.session.pop("step_up_next", "")
    if not (destination.startswith("/") and url_has_allowed_host_and_scheme(destination, allowed_hosts=None)):
        destination = reverse("account")
    if proof_of(request) == "second_factor":
        return redirect(destination)
    if is_mfa_enabled(user):
        return redirect_to_login(destination, get_adapter(request).get_reauthentication_methods(user)[0]["url"])
    request.session["step_up_next"] = destination
    return render(request, "account/step_up.html")


@role_required("viewer")
def link_sign_on(request: HttpRequest) -> HttpResponse:
    """Confirm who this is, then send them to the identity provider. Its answer is linked whatever address it has."""
    if not settings.SSO_NAME:
        raise Http404
    if must_confirm(request):
        confirm = get_adapter(request).get_reauthentication_methods(signed_in(request))[0]["url"]
        return redirect_to_login(request.path, confirm)
    return render(request, "account/link_sign_on.html", {"sso_name": settings.SSO_NAME})
