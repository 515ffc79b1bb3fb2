"""Send to channels: Apprise, Slack and signed webhooks. A channel's address is a secret, so no error repeats it."""

import hashlib
import hmac
import time
from collections.abc import Sequence
from urllib.parse import urlsplit

import urllib3

from console.models.outbox import Channel, Message
from console.notifications.errors import TIMEOUT_SECONDS, Undeliverable, Unreachable
from console.notifications.notices import Notice, flatten, inert
from console.slack import client, posts
from engine import api
from engine.core.data import dumps
from engine.core.errors import Invalid

SHORTEST_SECRET = 16


def set_target(channel: Channel, url: str, secret: str = "") -> None:
    """Check and encrypt a channel's address and signing secret, without saving. An empty one keeps the old."""
    stored = channel.encrypted_url and api.decrypt_secret(channel.encrypted_url)
    url = url.strip() or stored
    lacks_secret = (secret or not channel.encrypted_secret) and len(secret.strip()) < SHORTEST_SECRET
    if channel.kind == Channel.Kind.WEBHOOK:
        if not _is_web_address(url):
            raise Invalid("A webhook needs an address that starts with https:// or http://.")
        if lacks_secret:
            raise Invalid(f"A webhook needs a signing secret of at least {SHORTEST_SECRET} characters.")
    elif channel.kind == Channel.Kind.SLACK:
        if not client.ADDRESS.fullmatch(url):
            raise Invalid("Slack needs the address slack://BOT_TOKEN/CHANNEL_ID, as in slack://xoxb-…/C0123456789.")
        if lacks_secret:
            raise Invalid("Slack needs the app's signing secret, from its Basic Information page.")
    else:
        import apprise

        if not apprise.Apprise().add(url):
            raise Invalid("Apprise does not accept this address. One for Slack looks like slack://TOKEN/CHANNEL.")
    if url != stored:  # encrypted afresh, the same address would be audited as a new one
        channel.encrypted_url = api.encrypt_secret(url)
    if secret:
        channel.encrypted_secret = api.encrypt_secret(secret)


def send(messages: Sequence[Message]) -> bool:
    (message,) = messages
    channel = message.channel
    if channel is None or not channel.enabled or (message.request and not message.request.is_open):
        return False
    if channel.kind == Channel.Kind.SLACK:
        posts.send(channel, message)
        return True
    notice = flatten(Notice(**message.content["notice"]))
    if channel.kind == Channel.Kind.WEBHOOK:
        _post(channel, message, notice)
    else:
        _chat(channel, notice)
    return True


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname)


def _chat(channel: Channel, notice: Notice) -> None:
    import apprise

    lines = [
        *(f"Check: {flag}" for flag in notice.flags),
        *notice.paragraphs,
        *(f"{label}: {value}" for label, value in notice.facts),
    ]
    chat = apprise.Apprise()
    if not chat.add(api.decrypt_secret(channel.encrypted_url)):
        raise Undeliverable("Apprise does not accept the channel's address.")
    body = inert("\n".join(lines)) + f"\n{notice.url}"
    if not chat.notify(body=body, title=inert(notice.subject), body_format=apprise.NotifyFormat.TEXT):
        raise Unreachable("The chat service could not be reached, or refused the message.")


def _post(channel: Channel, message: Message, notice: Notice) -> None:
    body = dumps(
        {
            "id": str(message.pk),
            "event": message.content["event"],
            "at": message.created_at.isoformat(),
            "text": notice.subject,
            "url": notice.url,
            "data": message.content["data"],
        }
    )
    sent_at = int(time.time())
    secret = api.decrypt_secret(channel.encrypted_secret)
    signature = hmac.new(secret.encode(), f"{sent_at}.{body}".encode(), hashlib.sha256).hexdigest()
    headers = {"Content-Type": "application/json", "Planpin-Signature": f"t={sent_at},v1={signature}"}
    try:
        with urllib3.PoolManager(timeout=TIMEOUT_SECONDS, retries=False) as pool:
            url = api.decrypt_secret(channel.encrypted_url)
            response = pool.request("POST", url, body=body, headers=headers, redirect=False, preload_content=False)
            response.close()
    except urllib3.exceptions.HTTPError as error:
        raise Unreachable(f"The webhook could not be reached ({type(error).__name__}).") from None
    if not 200 <= response.status < 300:
        raise Unreachable(f"The webhook answered {response.status}.", for_all=response.status >= 500)
