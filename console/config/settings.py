"""Django's settings. There is nothing to edit here: docs/operations.md lists the variables that they come from."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from console.config import backends, environment, logs
from console.config.account_settings import *  # noqa: F403
from console.config.account_settings import ACCOUNT_APPS, ACCOUNT_MIDDLEWARE
from console.config.api_settings import REST_FRAMEWORK, SPECTACULAR_SETTINGS  # noqa: F401
from console.config.environment import variable
from engine.core import limits

PLANPIN_HOME = environment.home()
PLANPIN_URL = environment.public_url()
PLANPIN_LEASE_SECONDS = environment.lease_seconds()
PLANPIN_REPEAT_DAYS = environment.repeat_days()
PLANPIN_PRACTICE = False  # No variable turns it on: only console/demo/settings.py does.
PLANPIN_METRICS_TOKEN = variable("PLANPIN_METRICS_TOKEN")
PLANPIN_SLACK_API = variable("PLANPIN_SLACK_API") or "https://slack.com/api/"
PLANPIN_BACKUP_LIST = PLANPIN_HOME / "planpin.backups"  # where each backup was written, a line each
PLANPIN_HIDE_FROM_RUNNERS = variable("PLANPIN_HIDE_FROM_RUNNERS").split(os.pathsep)
PLANPIN_TRUSTED_PROXY = environment.trusted_proxy()
CELERY_BROKER_URL = environment.broker_url()

_host = urlsplit(PLANPIN_URL).hostname or ""
_https = PLANPIN_URL.startswith("https://")
_package = Path(__file__).resolve().parent.parent
# A wheel carries templates/ and static/ inside the package; a checkout has them beside it.
_assets = _package if (_package / "templates").is_dir() else _package.parent

DEBUG = False
SECRET_KEY = environment.secret_key(PLANPIN_HOME)
ALLOWED_HOSTS = [f"[{host}]" if ":" in host else host for host in (_host, *environment.LOOPBACK_HOSTS)]
ROOT_URLCONF = "console.config.urls"
WSGI_APPLICATION = "console.config.wsgi.application"
DATABASES = {"default": backends.database(variable("DATABASE_URL"), PLANPIN_HOME)}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_I18N = False
LOGGING = logs.configuration()

INSTALLED_APPS = [
    "console",
    "engine",
    "django.contrib.admin.apps.SimpleAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    *ACCOUNT_APPS,
    "csp",
    "django_htmx",
    "drf_spectacular",
    "rest_framework",
    "template_partials",
]

MIDDLEWARE = [
    "console.operations.health.HealthMiddleware",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "csp.middleware.CSPMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    *ACCOUNT_MIDDLEWARE,
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_assets / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "console.operations.state.notices",
            ],
        },
    }
]

STATIC_URL = "/static/"
STATICFILES_DIRS = [] if _assets == _package else [_assets / "static"]
WHITENOISE_USE_FINDERS = True

# The largest request carries a workflow and its inputs; a form may tick one box for each item on a long page.
PLANPIN_REQUEST_BYTES = limits.INPUT_BYTES + limits.WORKFLOW_BYTES
DATA_UPLOAD_MAX_MEMORY_SIZE = PLANPIN_REQUEST_BYTES
DATA_UPLOAD_MAX_NUMBER_FIELDS = 20_000

CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": ["'self'"],
        "img-src": ["'self'", "data:"],
        "object-src": ["'none'"],
        "base-uri": ["'none'"],
        "frame-ancestors": ["'none'"],
    }
}
CSRF_TRUSTED_ORIGINS = [PLANPIN_URL]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = _https
SECURE_HSTS_SECONDS = 365 * 24 * 3600 if _https else 0
SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = _https

_mail = backends.mail(variable("EMAIL_URL"))
globals().update(_mail)
EMAIL_CONFIGURED = bool(_mail)
EMAIL_TIMEOUT = 20
DEFAULT_FROM_EMAIL = environment.mail_sender()
