"""The provider `email`: one message an effect, over SMTP."""

import smtplib
import ssl
from dataclasses import replace

from engine.actions.answers import Setback, meaning_of_smtp, setback_of
from engine.actions.arguments import optional_text, refuse_others
from engine.actions.hazards import Hazards, leftovers_in
from engine.actions.mail_message import (
    RECIPIENT_FIELDS,
    Mailbox,
    check_message,
    compose,
    mailboxes,
    read_mailbox,
    recipients,
)
from engine.actions.protocol import (
    Action,
    Arguments,
    BadArgument,
    Call,
    Endpoint,
    Failed,
    Outcome,
    Provider,
    RateLimited,
    Succeeded,
    Unknown,
    Unreached,
)
from engine.actions.secrets import safe_cause
from engine.actions.smtp import Session, read_server
from engine.actions.transport import network_cause
from engine.core.data import Json

_FEW = 5


class SendEmail(Action):
    id = "email.send"
    provider = "email"
    summary = "Send one e-mail. Each recipient counts."
    noun = ("e-mail", "e-mails")
    recipient_arguments = RECIPIENT_FIELDS
    html_arguments = ("html",)
    schema = {
        "type": "object",
        "properties": {
            name: {"type": ["string", "array"], "items": {"type": "string"}, "description": "One address, or a list."}
            for name in (*RECIPIENT_FIELDS, "reply_to")
        }
        | {name: {"type": "string"} for name in ("subject", "text", "html")}
        | {"from": {"type": "string", "description": "Only if the connection sets no sender."}},
        "required": ["to", "subject"],
        "additionalProperties": False,
    }

    def check(self, args: Arguments) -> None:
        if "body" in args:
            raise BadArgument("body", 'there is no such key; did you mean "text" or "html"?')
        refuse_others(args, self.schema["properties"])
        if "from" in args:
            read_mailbox(args["from"], "from")
        check_message(args)

    def count(self, args: Arguments) -> int:
        return len(recipients(args))

    def recipient(self, args: Arguments) -> str:
        addresses = recipients(args)
        return ", ".join(addresses[:3]) + (f" and {len(addresses) - 3:,} more" if len(addresses) > 3 else "")

    def recipients(self, args: Arguments) -> list[str]:
        return recipients(args)

    def payees(self, args: Arguments) -> list[str]:
        """Name those in `to`. One copy of every mail to an archive is no mistake."""
        return [box.address for box in mailboxes(args, "to")]

    def hazards(self, args: Arguments) -> Hazards:
        found = leftovers_in("\n".join(optional_text(args, name) for name in ("subject", "text", "html")), prose=True)
        if (seen := sum(len(args[name]) for name in ("to", "cc") if isinstance(args.get(name), list))) > _FEW:
            found["exposed"] = f"would show {seen:,} people each other's addresses, since they are not in bcc"
        return found

    def send(self, endpoint: Endpoint, call: Call) -> Outcome:
        try:
            self.check(call.args)
            sender = _sender(endpoint, call.args)
            message_id = f"<{call.key}@{sender.address.partition('@')[2]}>"
            message, session = compose(call.args, sender, message_id), Session(endpoint)
        except BadArgument as error:
            return Failed(str(error), code="bad_argument")
        try:
            with session.opened():
                return _deliver(endpoint, session, sender, recipients(call.args), message, message_id)
        except (OSError, UnicodeError) as error:
            if session.handed_over:
                return Unknown(f"{endpoint.name} got the message, but gave no answer: {_cause(endpoint, error)}")
            return _refused_early(endpoint, error)

    def where_to_look(self, endpoint: Endpoint, call: Call) -> str:
        return f"Search the log of the mail server {endpoint.name} for a Message-ID that starts with {call.key}."


def _sender(endpoint: Endpoint, args: Json) -> Mailbox:
    senders = [read_mailbox(source["from"], "from") for source in (args, endpoint.options) if "from" in source]
    if not senders:
        raise BadArgument("from", f'there is no sender; give one, or set the option "from" of {endpoint.name}')
    if senders[0].address != senders[-1].address:
        raise BadArgument("from", f"{endpoint.name} sends only as {senders[-1].address}")
    return senders[0]


def _deliver(
    endpoint: Endpoint, session: Session, sender: Mailbox, addresses: list[str], message: bytes, message_id: str
) -> Outcome:
    code, words = session.mail(sender.address)
    if code != 250:
        raise smtplib.SMTPSenderRefused(code, words, sender.address)
    accepted, refusals = [], dict[str, Failed]()
    for address in addresses:
        code, words = session.rcpt(address)
        if 200 <= code < 300:
            accepted.append(address)
            continue
        refusal = _setback(_said(endpoint, code, words), code, words, to_recipient=True)
        if not isinstance(refusal, Failed):
            # The whole message waits: once the others had it, it could not be sent again for this one.
            cause = f"{endpoint.name} put off {address}: {refusal.cause}"
            return replace(refusal, cause=cause) if isinstance(refusal, RateLimited) else Unreached(cause)
        refusals[address] = refusal
    refused = {address: refusal.cause for address, refusal in refusals.items()}
    if not accepted:
        reasons = "; ".join(f"{address}: {reason}" for address, reason in refused.items())
        cause = safe_cause(f"{endpoint.name} refused every recipient. {reasons}", "")
        return replace(min(refusals.values(), key=lambda refusal: refusal.refused), cause=cause)
    code, words = session.data(message)
    if 200 <= code < 300:
        return Succeeded({"message_id": message_id, "accepted": accepted, "refused": refused}, count=len(accepted))
    return _setback(f"{endpoint.name} answered the message with {_said(endpoint, code, words)}", code, words)


def _setback(cause: str, code: int, words: bytes | str, *, to_recipient: bool = False) -> Setback:
    text = words if isinstance(words, str) else words.decode(errors="replace")
    return setback_of(meaning_of_smtp(code, text, to_recipient=to_recipient), cause, writes=True, code=str(code))


def _said(endpoint: Endpoint, code: int, words: bytes | str) -> str:
    return safe_cause(f"{code} {words if isinstance(words, str) else words.decode(errors='replace')}", endpoint.secret)


def _cause(endpoint: Endpoint, error: Exception) -> str:
    if isinstance(error, smtplib.SMTPAuthenticationError):  # a server may quote what it was given
        return f"it does not accept the user and the secret ({error.smtp_code})."
    if isinstance(error, smtplib.SMTPResponseException):
        return _said(endpoint, error.smtp_code, error.smtp_error)
    if isinstance(error, smtplib.SMTPServerDisconnected):
        return f"{network_cause(error.__context__ or ConnectionError())}."
    if isinstance(error, UnicodeError):
        return "the host, the user and the secret must be ASCII."
    return str(error) if isinstance(error, smtplib.SMTPException) else f"{network_cause(error)}."


def _refused_early(endpoint: Endpoint, error: Exception) -> Setback:
    """Classify an SMTP error from before the message's last line, without which a server delivers nothing."""
    cause = f"{endpoint.name} took no message: {_cause(endpoint, error)}"
    if isinstance(error, smtplib.SMTPResponseException) and 400 <= error.smtp_code < 600:
        return _setback(cause, error.smtp_code, error.smtp_error)
    lasting = isinstance(error, smtplib.SMTPException | ssl.SSLCertVerificationError | UnicodeError)
    if lasting and not isinstance(error, smtplib.SMTPServerDisconnected):
        return Failed(cause, code="bad_connection")
    return Unreached(cause)


class EmailProvider(Provider):
    name = "email"
    actions = (SendEmail(),)

    def check_address(self, base_url: str) -> None:
        read_server(base_url)

    def check_options(self, options: Json) -> None:
        refuse_others(options, ("from", "ca_file"))
        if not isinstance(options.get("ca_file", ""), str):
            raise BadArgument("ca_file", "it must be text")
        if "from" in options:
            read_mailbox(options["from"], "from")

    def probe(self, endpoint: Endpoint) -> Succeeded | Failed:
        try:
            with Session(endpoint).opened():
                return Succeeded(f"{endpoint.name} is ready to take mail. No message was sent.")
        except BadArgument as error:
            return Failed(str(error))
        except (OSError, UnicodeError) as error:
            return Failed(f"{endpoint.name} cannot take mail: {_cause(endpoint, error)}")


PROVIDER = EmailProvider()
