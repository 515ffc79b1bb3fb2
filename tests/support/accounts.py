"""Signing in as a person does."""

import re
import time

from allauth.mfa.totp.internal import auth as totp
from django.urls import reverse

from console.models.outbox import Message
from engine import api

PASSWORD = "a long and unusual phrase"


def sign_in(client, login, password=PASSWORD, **extra):
    return client.post(reverse("account_login"), {"login": login, "password": password}, **extra)


def who(client):
    """The username that the account page shows, or None if it asks for a sign-in."""
    page = client.get(reverse("account"))
    return page.context["user"].username if page.status_code == 200 else None


def give_app(user):
    """Enrols an authenticator app, and returns its key."""
    key = totp.generate_totp_secret()
    totp.TOTP.activate(user, key)
    return key


def code_of(key, periods_ahead=0):
    return totp.format_hotp_value(totp.hotp_value(key, int(time.time()) // 30 + periods_ahead))


def private_mail(address):
    """The texts that wait in the outbox for an address, oldest first."""
    messages = Message.objects.filter(kind=Message.Kind.PRIVATE, address=address).order_by("created_at")
    return [api.decrypt_secret(message.content["text"]) for message in messages]


def link_in(text):
    return re.search(r"https?://\S+", text)[0]


def choose_password(client, link, password=PASSWORD):
    form = client.get(link, follow=True)
    return client.post(form.request["PATH_INFO"], {"password1": password, "password2": password})


def kept_in(page):
    """What a browser sends back for the secrets that a refused form has kept."""
    return dict(re.findall(r'name="(\w+_kept)" value="([^"]+)" checked', page.text))
