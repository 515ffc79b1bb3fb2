"""`/healthz`, and the answer to any request while the database is away."""

import logging
from collections.abc import Callable

from django.db import Error, InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse

from console.accounts.access import public
from engine.models import Installation

log = logging.getLogger(__name__)

AWAY = "Planpin's database does not answer. Try again shortly."


@public
def healthz(request: HttpRequest) -> HttpResponse:
    try:
        Installation.objects.exists()
    except Error:
        return _away(request)
    return HttpResponse("ok\n", content_type="text/plain", headers={"Cache-Control": "no-store"})


def _away(request: HttpRequest) -> HttpResponse:
    headers = {"Retry-After": "5", "Cache-Control": "no-store"}
    if request.path.startswith("/api/"):
        return JsonResponse({"detail": AWAY}, status=503, headers=headers)
    return HttpResponse(f"{AWAY}\n", status=503, content_type="text/plain", headers=headers)


class HealthMiddleware:
    """Answers `/healthz`. It comes first, because a load balancer's probe uses plain HTTP and any host name."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self._get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        return healthz(request) if request.path == "/healthz" else self._get_response(request)

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, OperationalError | InterfaceError):
            return None
        log.error("The database failed a request: %s", error)
        return _away(request)
