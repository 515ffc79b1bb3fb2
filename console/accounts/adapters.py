"""The django-allauth adapters that apply Planpin's rules for signing in."""

import time
from typing import Any

from allauth.account.adapter import DefaultAccountAdapter, get_adapter
from allauth.account.authentication import get_authentication_records
from allauth.core import context
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.mfa.adapter import DefaultMFAAdapter
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialAccount, SocialLogin
from django.conf import settings
from django.contrib.auth import update_session_auth_hash
from django.http import HttpRequest
from django.shortcuts import redirect, render
from django.urls import reverse

from console.accounts.access import signed_in
from console.accounts.identities import identity_in, verified_address
from console.accounts.people import end_sessions, mail_password_link
from console.audit import trail
from console.models.accounts import User
from console.notifications.notices import queue_mail
from engine import api

# allauth's name for a change to an account: its kind in the audit trail, and what its owner is told.
_CHANGES = {
    "totp_activated": ("second_factor.added", "An authenticator app was added"),
    "totp_deactivated": ("second_factor.removed", "The authenticator app was removed"),
    "webauthn_added": ("second_factor.added", "A passkey was added"),
    "webauthn_removed": ("second_factor.removed", "A passkey was removed"),
    "recovery_codes_generated": ("second_factor.renewed", "New recovery codes were made"),
    "password_changed": ("password.changed", "The password was changed"),
    "password_set": ("password.changed", "A password was chosen"),
    "password_reset": ("password.changed", "A password was chosen through a link"),
    "account_connected": ("sign_on.linked", "Single sign-on was linked"),
}


class AccountAdapter(DefaultAccountAdapter):  # type: ignore[misc]
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def add_message(self, request: HttpRequest, level: int, template: str = "", *args: Any, **kwargs: Any) -> None:
        if not template.endswith(("logged_in.txt", "logged_out.txt")):
            super().add_message(request, level, template, *args, **kwargs)

    def set_password(self, user: User, password: str) -> None:
        """Save only the password. Saving the whole row could undo a deactivation made while it was being hashed."""
        user.set_password(password)
        user.save(update_fields=["password"])

    def get_password_change_redirect_url(self, request: HttpRequest) -> str:
        return reverse("account")

    def send_password_reset_mail(self, user: User, email: str, context: dict[str, Any]) -> None:
        # allauth builds its link from the Host header, which the sender of the request chooses.
        mail_password_link(user)

    def send_notification_mail(self, template_prefix: str, user: User, *args: Any, **kwargs: Any) -> None:
        if change := _CHANGES.get(template_prefix.rpartition("/")[2]):
            kind, sentence = change
            trail.record(user.username, kind, user.username, what=sentence)
            if kind in ("second_factor.removed", "second_factor.renewed"):
                _end_other_sessions(context.request)
            if settings.EMAIL_CONFIGURED:
                text = f"{sentence} on your Planpin account, {user}.\n\nIf that was not you, tell an admin at once.\n"
                queue_mail(user.email, "Your Planpin account has changed", text)

    def _get_login_attempts_cache_key(self, request: HttpRequest, **credentials: str) -> str:
        # allauth's key includes the Host header, so each made-up port would get a fresh set of tries.
        return credentials.get("email", credentials.get("username", "")).lower()

    def is_reauthentication_required(self, *, app: str, **kwargs: Any) -> bool:
        """Whether the user must confirm who they are. Having just signed in is as good as confirming."""
        records = get_authentication_records(context.request, context.request.user)
        return not records or time.time() - records[-1]["at"] > settings.ACCOUNT_REAUTHENTICATION_TIMEOUT

    def get_reauthentication_methods(self, user: User) -> list[dict[str, str]]:
        """List the ways to confirm. With a second factor, a password alone may not add, remove or replace one."""
        methods: list[dict[str, str]] = super().get_reauthentication_methods(user)
        if factors := [method for method in methods if method["id"].startswith("mfa_")]:
            return factors[::-1]  # passkeys first
        if not methods and settings.SSO_NAME:
            return [{"id": "sso", "url": reverse("openid_connect_login", args=["sso"])}]
        return methods


def _end_other_sessions(request: HttpRequest) -> None:
    """End the user's other sessions. A factor is removed when lost, and whoever found it may have signed in."""
    user = signed_in(request)
    end_sessions(user)
    update_session_auth_hash(request, user)


class SecondFactorAdapter(DefaultMFAAdapter):  # type: ignore[misc]
    def encrypt(self, text: str) -> str:
        return api.encrypt_secret(text)

    def decrypt(self, encrypted_text: str) -> str:
        return api.decrypt_secret(encrypted_text)


class SignOnAdapter(DefaultSocialAccountAdapter):  # type: ignore[misc]
    """Single sign-on opens accounts that an admin has added. It never makes one."""

    def is_open_for_signup(self, request: HttpRequest, sociallogin: SocialLogin) -> bool:
        return False

    def populate_user(self, request: HttpRequest, sociallogin: SocialLogin, data: dict[str, Any]) -> Any:
        """Key the identity by issuer and subject, before allauth looks for a linked account by the subject alone."""
        sociallogin.account.uid = identity_in(sociallogin.account.extra_data) or ""
        return super().populate_user(request, sociallogin, data)

    def pre_social_login(self, request: HttpRequest, sociallogin: SocialLogin) -> None:
        process = sociallogin.state.get("process", "login")
        if not sociallogin.account.uid:
            raise _refusal(request, "Your identity provider sent no ID token that says who you are.")
        if process == "connect":
            if sociallogin.is_existing:
                raise _refusal(request, "That identity is already linked to an account.")
            _link(request, sociallogin, _just_confirmed(request))
            raise ImmediateHttpResponse(redirect("account"))
        if process != "login":
            raise _refusal(request, "Single sign-on is only for signing in.")
        if not sociallogin.is_existing:
            _link(request, sociallogin, _owner_of(request, verified_address(sociallogin.account.extra_data)))


def must_confirm(request: HttpRequest) -> bool:
    """Whether the user must confirm first. A session found open must not give anyone a lasting way in."""
    return bool(get_adapter(request).is_reauthentication_required(app="socialaccount"))


def _just_confirmed(request: HttpRequest) -> User:
    if not request.user.is_authenticated or must_confirm(request):
        raise _refusal(request, "Sign in again with your password, then link single sign-on on your account page.")
    return signed_in(request)


def _owner_of(request: HttpRequest, address: str | None) -> User:
    if address is None:
        cause = "Your identity provider has not verified your e-mail address, so it cannot open an account by itself."
        mend = "Sign in once with your password or invitation, and link single sign-on on your account page."
        raise _refusal(request, f"{cause} {mend}")
    # Outside ASCII, lower-casing maps different addresses to the same one.
    user = User.objects.filter(email=address.lower(), is_active=True).first() if address.isascii() else None
    if user is None:
        raise _refusal(request, f"No account here has the address {address}. Ask an admin to invite you.")
    return user


def _link(request: HttpRequest, sociallogin: SocialLogin, user: User) -> None:
    """Link an identity to an account that has none. Addresses get handed on, so the first identity keeps it."""
    if SocialAccount.objects.filter(user=user).exists():
        raise _refusal(request, "Your account belongs to another identity. Ask an admin to reset its single sign-on.")
    sociallogin.connect(request, user)


def _refusal(request: HttpRequest, cause: str) -> Exception:
    page = render(request, "socialaccount/authentication_error.html", {"cause": cause}, status=403)
    refusal: Exception = ImmediateHttpResponse(page)
    return refusal
