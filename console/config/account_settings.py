"""Django's settings for signing in. console/config/settings.py takes them all."""

from console.config.environment import public_url, variable

ACCOUNT_APPS = [
    "allauth",
    "allauth.account",
    "allauth.mfa",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
]
ACCOUNT_MIDDLEWARE = [
    "console.accounts.upload_limits.AnonymousUploadLimitMiddleware",
    "allauth.account.middleware.AccountMiddleware",
]

AUTH_USER_MODEL = "console.User"
AUTHENTICATION_BACKENDS = ["allauth.account.auth_backends.AuthenticationBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 12}},
    {"NAME": "django.contrib.auth.password_validation.UserAttributeSimilarityValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
LOGIN_URL = "account_login"
LOGIN_REDIRECT_URL = "/"
SESSION_COOKIE_AGE = 12 * 3600
PASSWORD_RESET_TIMEOUT = 3 * 24 * 3600

# Sign-in limits and used one-time codes live in the cache, so every process must see the same one.
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.db.DatabaseCache",
        "LOCATION": "console_cacheentry",
        "OPTIONS": {"MAX_ENTRIES": 50_000},
    }
}

ACCOUNT_ADAPTER = "console.accounts.adapters.AccountAdapter"
ACCOUNT_FORMS = {"login": "console.accounts.forms.SignInForm"}
ACCOUNT_PASSWORD_RESET_TOKEN_GENERATOR = "console.accounts.password_links.PasswordLinkKeys"
ACCOUNT_DEFAULT_HTTP_PROTOCOL = public_url().partition(":")[0]
ACCOUNT_REAUTHENTICATION_METHODS = ["password", "mfa"]
ACCOUNT_REAUTHENTICATION_TIMEOUT = 300
ACCOUNT_LOGIN_METHODS = {"username", "email"}
ACCOUNT_SIGNUP_FIELDS = ["username*", "email*", "password1*", "password2*"]
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_EMAIL_UNKNOWN_ACCOUNTS = False
ACCOUNT_SESSION_REMEMBER = True
ACCOUNT_LOGOUT_REDIRECT_URL = "account_login"

MFA_ADAPTER = "console.accounts.adapters.SecondFactorAdapter"
MFA_SUPPORTED_TYPES = ["totp", "webauthn", "recovery_codes"]
MFA_TOTP_ISSUER = "Planpin"
MFA_TOTP_TOLERANCE = 1
MFA_RECOVERY_CODES_SHOW_ONCE = True
MFA_ALLOW_UNVERIFIED_EMAIL = True  # Nobody signs up: each address was given by an admin.

# The identity provider can vouch for anyone, so it is named in the environment, out of an admin's reach.
_issuer = variable("PLANPIN_OIDC_URL").rstrip("/")
SSO_NAME = (variable("PLANPIN_OIDC_NAME") or "single sign-on") if _issuer else ""
_sign_on = {
    "provider_id": "sso",
    "name": SSO_NAME,
    "client_id": variable("PLANPIN_OIDC_CLIENT_ID"),
    "secret": variable("PLANPIN_OIDC_CLIENT_SECRET"),
    "settings": {"server_url": _issuer, "oauth_pkce_enabled": True},
}
SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [_sign_on] if _issuer else []}}
SOCIALACCOUNT_ADAPTER = "console.accounts.adapters.SignOnAdapter"
