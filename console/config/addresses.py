"""Addresses for mail and other programs. They come from PLANPIN_URL, never from a request's Host header."""

from django.conf import settings
from django.urls import get_script_prefix, reverse


def address_of(page: str, *args: object) -> str:
    """Return a page's full address. A path in PLANPIN_URL is its prefix, whether or not a request is being served."""
    return str(settings.PLANPIN_URL) + "/" + reverse(page, args=args).removeprefix(get_script_prefix())
