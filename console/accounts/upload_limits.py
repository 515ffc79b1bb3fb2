"""Refuse large uploads from visitors who have not signed in, so that their forms cannot fill the memory."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

_MOST_BYTES = 2 * 1024 * 1024


class AnonymousUploadLimitMiddleware:
    """Caps the body of an anonymous request. The API is left alone: it reads no body until it accepts a token."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self._get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        length = request.META.get("CONTENT_LENGTH") or ""
        large = length.isdecimal() and int(length) > _MOST_BYTES
        if large and not request.path_info.startswith("/api/") and not request.user.is_authenticated:
            return HttpResponse("Sign in before you send more than 2 MB.\n", status=413, content_type="text/plain")
        return self._get_response(request)
