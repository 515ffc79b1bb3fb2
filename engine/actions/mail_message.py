"""Build an e-mail from an effect's arguments, so that no value can add a header or a recipient."""

import re
from email.header import Header
from email.message import Message
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from email.policy import compat32
from email.utils import formataddr, formatdate
from typing import Any, NamedTuple

from engine.actions.addresses import ascii_host
from engine.actions.arguments import optional_text, required_text, sendable_text
from engine.actions.protocol import Arguments, BadArgument
from engine.core.values import shown

RECIPIENT_FIELDS = ("to", "cc", "bcc")
_ADDRESS = r"(?P<local>[A-Za-z0-9#$&'*+/=?^_`{|}~.-]{1,64})@(?P<domain>[\w-]+(?:\.[\w-]+)*)"
_BARE, _NAMED = re.compile(_ADDRESS), re.compile(rf"(?P<name>[^<>@]*)<{_ADDRESS}>")
_LINE_BREAK = re.compile("[\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]")
# The newer policies decode "=?utf-8?q?=0A?=" in a value and may write it back as a real line break.
_WIRE = compat32.clone(linesep="\r\n")


class Mailbox(NamedTuple):
    name: str
    address: str


def one_line(text: str, name: str) -> str:
    if _LINE_BREAK.search(text):
        raise BadArgument(name, "it holds a line break or a control character, which a mail header cannot")
    return text


def read_mailbox(value: Any, name: str) -> Mailbox:
    text = one_line(sendable_text(value, name), name).strip()
    found = len(text) < 500 and (_BARE.fullmatch(text) or _NAMED.fullmatch(text))
    if not found or max(map(len, found["domain"].split("."))) > 63:
        raise BadArgument(name, f"{shown(text)} is not one e-mail address; several go in a list")
    domain = ascii_host(found["domain"], name)
    return Mailbox(found.groupdict().get("name", "").strip().strip('"'), f"{found['local']}@{domain}")


def mailboxes(args: Arguments, name: str) -> list[Mailbox]:
    value = args.get(name)
    if value is None or value == "":
        return []
    return [read_mailbox(one, name) for one in (value if isinstance(value, list) else [value])]


def recipients(args: Arguments) -> list[str]:
    """List each recipient's address once."""
    return list(dict.fromkeys(box.address for name in RECIPIENT_FIELDS for box in mailboxes(args, name)))


def check_message(args: Arguments) -> None:
    one_line(required_text(args, "subject"), "subject")
    if not mailboxes(args, "to"):
        raise BadArgument("to", "it is required")
    recipients(args)
    mailboxes(args, "reply_to")
    if not optional_text(args, "html") + optional_text(args, "text"):
        raise BadArgument("text", "a message needs text, html or both")


def compose(args: Arguments, sender: Mailbox, message_id: str) -> bytes:
    bodies = {"plain": optional_text(args, "text"), "html": optional_text(args, "html")}
    parts: list[Message] = [MIMEText(body, subtype, "utf-8") for subtype, body in bodies.items() if body]
    message = parts[0] if len(parts) == 1 else MIMEMultipart("alternative", _subparts=parts)
    message["From"] = formataddr(sender)
    for header, name in (("To", "to"), ("Cc", "cc"), ("Reply-To", "reply_to")):
        if boxes := mailboxes(args, name):
            message[header] = ", ".join(map(formataddr, boxes))
    subject = required_text(args, "subject")
    plain = subject.isascii() and "=?" not in subject and len(subject) < 70
    message["Subject"] = subject if plain else Header(subject, "utf-8", header_name="Subject").encode()
    message["Date"] = formatdate(usegmt=True)
    message["Message-ID"] = message_id
    return message.as_bytes(policy=_WIRE)
