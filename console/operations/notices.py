"""A context processor: what any page may have to say about the installation."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest

from console.operations import state


def notices(request: HttpRequest) -> dict[str, Any]:
    """Return the notices, lazily: a page that shows none makes no query."""
    return {
        "practice": settings.PLANPIN_PRACTICE,
        "email_configured": settings.EMAIL_CONFIGURED,
        "no_worker": lambda: not state.live_workers().exists(),
        "writes_stopped": state.writes_stopped,
    }
