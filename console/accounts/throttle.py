"""Limits on how often one client may try a link. Counts are rows, so all processes share them."""

import ipaddress
from datetime import timedelta
from typing import Literal

from django.db import transaction
from django.db.models import F
from django.http import HttpRequest
from django.utils import timezone

from console.models.accounts import Throttle

Scope = Literal["link", "guess"]

# A whole office may share one address, and its mail scanner opens every link.
PER_MINUTE: dict[Scope, int] = {"link": 1200, "guess": 20}


def throttled(request: HttpRequest, scope: Scope) -> bool:
    """Count this request, and return whether its client is over the limit.

    Count a link that opened as `link`, and one that did not as `guess`. The two are apart, so that someone else's
    guesses never keep an approver out.
    """
    now = timezone.now()
    key = f"{scope} {_client(request)}"
    current = Throttle.objects.filter(key=key, expires_at__gt=now)
    if current.filter(count__gte=PER_MINUTE[scope]).exists():
        return True  # A flood costs no writes.
    with transaction.atomic():
        if not current.exists():
            Throttle.objects.filter(expires_at__lte=now).delete()
            fresh = Throttle(key=key, count=0, expires_at=now + timedelta(minutes=1))
            Throttle.objects.bulk_create([fresh], ignore_conflicts=True)
        return not current.filter(count__lt=PER_MINUTE[scope]).update(count=F("count") + 1)


def _client(request: HttpRequest) -> str:
    """Identify a client by its address. For IPv6 that is the /64, all of which one client commands."""
    try:
        address = ipaddress.ip_address(request.META.get("REMOTE_ADDR", ""))
    except ValueError:
        return "local"
    if isinstance(address, ipaddress.IPv6Address):
        return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
    return str(address)
