"""Calls to Slack's Web API, and the check of Slack's signature. No error repeats a token.

The SDK is imported where it is used, so that a process which never meets Slack starts without it.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPException
from urllib.parse import urlsplit

from django.conf import settings

from console.models.outbox import Channel
from console.notifications.errors import TIMEOUT_SECONDS, Unreachable
from console.notifications.notices import one_line
from console.slack.blocks import Card
from engine import api

ADDRESS = re.compile(r"slack://(?P<token>xoxb-[A-Za-z0-9-]+)/(?P<conversation>[CG][A-Z0-9]{2,40})/?")
REPLY_SECONDS = 2  # Slack waits three seconds for the answer to a click
_GONE = ("message_not_found", "cant_update_message", "edit_window_closed")
_OF_ONE_MESSAGE = ("invalid_blocks", "msg_too_long", "channel_not_found", "is_archived", *_GONE)


class Refused(Unreachable):
    """Slack answered with an error. An admin can mend most of them, so the outbox tries again."""

    def __init__(self, code: str) -> None:
        super().__init__(f"Slack answered {code}.", for_all=code not in _OF_ONE_MESSAGE)
        self.code = code


class Slack:
    def __init__(self, channel: Channel, timeout: int = TIMEOUT_SECONDS) -> None:
        from slack_sdk import WebClient

        address = ADDRESS.fullmatch(api.decrypt_secret(channel.encrypted_url))
        assert address, "set_target checked it"
        self._conversation, self._timeout = address["conversation"], timeout
        self._web = WebClient(address["token"], settings.PLANPIN_SLACK_API, timeout, retry_handlers=[])

    def post(self, card: Card) -> tuple[str, str]:
        """Post a message, and return the conversation and the message's id in it."""
        with _calling():
            posted = self._web.chat_postMessage(
                channel=self._conversation, **card.to_json(), mrkdwn=False, unfurl_links=False, unfurl_media=False
            )
        return posted["channel"], posted["ts"]

    def update(self, conversation: str, ts: str, card: Card) -> None:
        """Update a message, unless someone has deleted it."""
        try:
            with _calling():
                self._web.chat_update(channel=conversation, ts=ts, **card.to_json())
        except Refused as error:
            if error.code not in _GONE:
                raise

    def tell(self, conversation: str, member: str, card: Card) -> None:
        """Show something to one member alone. Not even the bot's token can read it back."""
        with _calling():
            self._web.chat_postEphemeral(channel=conversation, user=member, **card.to_json())

    def replace(self, response_url: str, card: Card) -> None:
        """Replace what `tell` showed, at the address that came with a click on it, if that address is Slack's."""
        from slack_sdk import WebhookClient

        own = urlsplit(settings.PLANPIN_SLACK_API)
        if not response_url.startswith((f"{own.scheme}://{own.netloc}/", f"{own.scheme}://hooks.{own.netloc}/")):
            raise Unreachable("The address for the reply is not Slack's.")
        with _calling():
            hook = WebhookClient(response_url, self._timeout, retry_handlers=[])
            status = hook.send_dict({**card.to_json(), "replace_original": True}).status_code
        if status != 200:
            raise Refused(str(status))


def channels_that_verify(body: bytes, headers: Mapping[str, str]) -> list[Channel]:
    """Find the channels whose secret signed this request within five minutes. One Slack app may serve several."""
    from slack_sdk.signature import SignatureVerifier

    return [
        channel
        for channel in Channel.objects.filter(kind=Channel.Kind.SLACK, enabled=True)
        if SignatureVerifier(api.decrypt_secret(channel.encrypted_secret)).is_valid_request(body, headers)
    ]


@contextmanager
def _calling() -> Iterator[None]:
    from slack_sdk.errors import SlackApiError, SlackClientError

    try:
        yield
    except SlackApiError as error:
        code = error.response.get("error") if error.response.status_code == 200 else error.response.status_code
        raise Refused(one_line(str(code), 60)) from None
    except (SlackClientError, HTTPException, OSError) as error:
        raise Unreachable(f"Slack could not be reached ({type(error).__name__}).") from None
