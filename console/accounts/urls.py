"""The account URLs. Only these parts of allauth are reachable: no sign-up, and no editing of one's address."""

from allauth.account import views as password
from allauth.mfa.base import views as factor
from allauth.mfa.recovery_codes import views as codes
from allauth.mfa.totp import views as app
from allauth.mfa.webauthn import views as passkey
from allauth.socialaccount import views as sign_on
from django.conf import settings
from django.urls import include, path, re_path

from console.accounts import sso, views
from console.accounts.access import public, role_required

_member = role_required("viewer")
_mail = {"mail_works": lambda: settings.EMAIL_CONFIGURED}

_entering = [
    path("sign-in/", public(password.login), name="account_login"),
    path("sign-in/second-factor/", public(factor.authenticate), name="mfa_authenticate"),
    path("sign-out/", public(password.logout), name="account_logout"),
    path("inactive/", public(password.account_inactive), name="account_inactive"),
    path("reset/", public(password.PasswordResetView.as_view(extra_context=_mail)), name="account_reset_password"),
    path("reset/sent/", public(password.password_reset_done), name="account_reset_password_done"),
    path("reset/done/", public(password.password_reset_from_key_done), name="account_reset_password_from_key_done"),
    re_path(
        r"^reset/(?P<uidb36>[0-9A-Za-z]+)-(?P<key>[^/]+)/$",
        public(password.password_reset_from_key),
        name="account_reset_password_from_key",
    ),
    path("sign-on/cancelled/", public(sign_on.login_cancelled), name="socialaccount_login_cancelled"),
    path("<slug:provider_id>/start/", sso.start, name="openid_connect_login"),
    path("<slug:provider_id>/callback/", sso.callback, name="openid_connect_callback"),
]

_managing = [
    path("", views.account, name="account"),
    path("", views.account, name="mfa_index"),
    path("", views.account, name="mfa_list_webauthn"),
    path("tokens/<int:token_id>/revoke/", views.revoke_token, name="revoke_token"),
    path("password/", _member(password.password_change), name="account_change_password"),
    path("password/first/", _member(password.password_set), name="account_set_password"),
    path("confirm/password/", _member(password.reauthenticate), name="account_reauthenticate"),
    path("confirm/code/", _member(factor.reauthenticate), name="mfa_reauthenticate"),
    path("confirm/passkey/", _member(passkey.reauthenticate_webauthn), name="mfa_reauthenticate_webauthn"),
    path("sign-on/link/", views.link_sign_on, name="link_sign_on"),
    path("second-factor/", views.step_up, name="step_up"),
    path("app/add/", _member(app.activate_totp), name="mfa_activate_totp"),
    path("app/remove/", _member(app.deactivate_totp), name="mfa_deactivate_totp"),
    path("passkeys/add/", _member(passkey.add_webauthn), name="mfa_add_webauthn"),
    path("passkeys/<int:pk>/remove/", _member(passkey.remove_webauthn), name="mfa_remove_webauthn"),
    path("recovery-codes/", _member(codes.view_recovery_codes), name="mfa_view_recovery_codes"),
    path("recovery-codes/new/", _member(codes.generate_recovery_codes), name="mfa_generate_recovery_codes"),
]

urlpatterns = [
    path("setup/<slug:token>/", views.set_up, name="setup"),
    path("account/", include(_entering + _managing)),
]
