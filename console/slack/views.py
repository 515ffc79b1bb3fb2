"""The address that Slack posts clicks to, and the page where a person links their Slack account."""

import logging

from django.contrib import messages
from django.core.cache import cache
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods, require_POST
from pydantic import ValidationError

from console.accounts import slack as slack_accounts
from console.accounts.access import public, role_required, signed_in
from console.models.slack import SlackAccount
from console.notifications.errors import Unreachable
from console.slack.clicks import Click, answer
from console.slack.client import channels_that_verify

log = logging.getLogger(__name__)

REMEMBERED_SECONDS = 601  # a signature is good from five minutes before its time to five minutes after


@public
@csrf_exempt  # no cookie counts here: Slack's signature is the proof
@require_POST
def interactions(request: HttpRequest) -> HttpResponse:
    is_form = request.content_type == "application/x-www-form-urlencoded"
    channels = channels_that_verify(request.body, request.headers) if is_form else []
    if not channels:
        return HttpResponse(status=403)
    try:
        click = Click.model_validate_json(request.POST.get("payload", ""))
    except ValidationError:
        return HttpResponse(status=400)
    if cache.add(f"slack:{request.headers['X-Slack-Signature']}", True, REMEMBERED_SECONDS):  # else it is a replay
        try:
            answer(click, channels)
        except Unreachable as error:
            log.warning("A click in Slack could not be answered: %s", error)
            return HttpResponse(status=502)  # Slack then shows the member that the click failed
    return HttpResponse()


@role_required("approver")
@require_http_methods(["GET", "HEAD", "POST"])
@never_cache
def account(request: HttpRequest) -> HttpResponse:
    user = signed_in(request)
    if "unlink" in request.POST:
        slack_accounts.unlink(user, by=user.username)
        messages.success(request, "No Slack account can decide in your name now.")
        return redirect("slack_account")
    context = {
        "account": SlackAccount.objects.filter(user=user).first(),
        "code": slack_accounts.make_code(user) if request.method == "POST" else None,
        "minutes": slack_accounts.CODE_MINUTES,
    }
    return render(request, "account/slack.html", context)
