"""A form field for a secret, which survives an error elsewhere in the form without appearing in the page.

What was typed comes back encrypted, in a ticked box, and is signed for that field in that browser alone.
"""

from typing import Any

from allauth.core import context
from django import forms
from django.core import signing
from django.middleware.csrf import get_token
from django.utils.html import format_html
from django.utils.safestring import SafeString

from engine import api

_UNREADABLE = object()


def _signer(name: str) -> signing.Signer:
    get_token(context.request)  # so that the browser has a CSRF secret, which changes at each sign-in
    return signing.Signer(salt=f"kept secret:{name}:{context.request.META['CSRF_COOKIE']}")


class _SecretInput(forms.PasswordInput):
    def value_from_datadict(self, data: Any, files: Any, name: str) -> Any:
        if data.get(name) or not (kept := data.get(f"{name}_kept")):
            return data.get(name)
        try:
            return api.decrypt_secret(_signer(name).unsign(kept))
        except signing.BadSignature:
            return _UNREADABLE

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        if not value or attrs.get("aria-invalid"):
            return super().render(name, None, attrs, renderer)
        return format_html(
            '{}<label class="check"><input type="checkbox" name="{}_kept" value="{}" checked> '
            "Use what you entered before, unless you type another</label>",
            super().render(name, None, attrs | {"required": False}, renderer),
            name,
            _signer(name).sign(api.encrypt_secret(value)),
        )


class SecretField(forms.CharField):
    widget = _SecretInput({"autocomplete": "new-password"})

    def to_python(self, value: Any) -> str | None:
        if value is _UNREADABLE:
            raise forms.ValidationError("What you entered before was for another sign-in. Enter it again.")
        return super().to_python(value)
