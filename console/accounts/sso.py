"""allauth's two single sign-on views, with a page in place of a crash when the identity provider is down."""

import logging
from collections.abc import Callable

from allauth.socialaccount.providers.openid_connect import views
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.accounts.access import public

logger = logging.getLogger(__name__)


def _guarded(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    @public
    def guarded(request: HttpRequest, provider_id: str) -> HttpResponse:
        try:
            return view(request, provider_id)
        except OSError as error:
            logger.warning("The identity provider did not answer: %s", error)
            context = {"cause": "The identity provider did not answer. Try again in a moment."}
            return render(request, "socialaccount/authentication_error.html", context, status=502)

    return guarded


start, callback = _guarded(views.login), _guarded(views.callback)
