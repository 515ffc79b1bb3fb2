import asyncio
import email
import email.policy
from contextlib import ExitStack

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from engine.actions.addresses import parse_url
from engine.actions.email import PROVIDER
from engine.actions.protocol import BadArgument, Call, Endpoint, Failed, RateLimited, Succeeded, Unknown, Unreached
from engine.actions.smtp import read_server
from tests.support.services import free_port

[SEND] = PROVIDER.actions
MESSAGE = {"to": "customer@example.com", "subject": "Your receipt", "text": "Thank you."}
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Requiring AUTH")


class Mailbox:
    def __init__(self):
        self.envelopes, self.refusals, self.after_data = [], {}, "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if self.refusals.get(address) == "drop":
            server.transport.abort()
        elif address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        self.envelopes.append(envelope)
        if self.after_data == "drop":
            server.transport.abort()
        elif self.after_data == "silence":
            await asyncio.Event().wait()
        return self.after_data

    def message(self):
        [envelope] = self.envelopes
        return email.message_from_bytes(envelope.content, policy=email.policy.default)

    def endpoint(self, start="smtp://", secret="", timeout_s=30, **options):
        options = {"from": "Billing <billing@example.com>"} | options
        return Endpoint("mail", "email", f"{start}127.0.0.1:{self.port}", secret, options, timeout_s=timeout_s)


@pytest.fixture
def new_mailbox():
    def start(**settings):
        mailbox = Mailbox()
        mailbox.port = free_port()
        controller = Controller(mailbox, "127.0.0.1", mailbox.port, server_hostname="test", **settings)
        controller.start()
        stack.callback(controller.stop)
        return mailbox

    with ExitStack() as stack:
        yield start


@pytest.fixture
def mailbox(new_mailbox):
    return new_mailbox()


def send(endpoint, **args):
    return SEND.send(endpoint, Call("effect-1", MESSAGE | args))


def test_every_recipient_counts_once_and_a_blind_copy_stays_blind(mailbox):
    args = {"to": ["Accounts, Zürich <a@example.com>", "b@example.com"], "cc": "a@EXAMPLE.com", "bcc": "c@example.com"}
    outcome = send(mailbox.endpoint(), text="é\n.\nend", html="<p>é</p>", **args)
    assert outcome.count == SEND.count(args) == 3
    assert mailbox.envelopes[0].rcpt_tos == ["a@example.com", "b@example.com", "c@example.com"]
    assert b"c@example.com" not in mailbox.envelopes[0].content
    assert mailbox.message()["To"].addresses[0].display_name == "Accounts, Zürich"
    assert mailbox.message()["Message-ID"] == outcome.result["message_id"] == "<effect-1@example.com>"
    bodies = [part.get_content().splitlines() for part in mailbox.message().iter_parts()]
    assert bodies == [["é", ".", "end"], ["<p>é</p>"]]


@pytest.mark.parametrize(
    "args",
    [
        {"subject": "Hello\r\nBcc: other@example.com"},
        {"subject": "Hello\u2028Bcc: other@example.com"},
        {"to": "a@example.com\nBcc: other@example.com"},
        {"to": "a@example.com, b@example.com"},
        {"to": "a@example.com <b@example.com>"},
        {"to": "undisclosed: a@example.com;"},
        {"to": []},
        {"reply_to": "a@example.com\r\n"},
        {"text": None},
        {"text": "\ud800"},
        {"body": "Hello"},
    ],
)
def test_a_value_cannot_add_a_header_or_a_recipient(mailbox, args):
    with pytest.raises(BadArgument):
        SEND.check(MESSAGE | args)
    assert isinstance(send(mailbox.endpoint(), **args), Failed) and mailbox.envelopes == []


@pytest.mark.parametrize("subject", ["=?utf-8?q?a=0D=0ABcc:_other@example.com?=", "{{ctx.secret}} <script>", "é" * 200])
def test_a_subject_stays_text(mailbox, subject):
    send(mailbox.endpoint(), subject=subject)
    assert mailbox.message()["Subject"] == subject and "Bcc" not in mailbox.message()


def test_a_workflow_cannot_send_as_someone_else(mailbox):
    assert "only as billing@example.com" in send(mailbox.endpoint(), **{"from": "director@example.com"}).cause
    assert mailbox.envelopes == []


def test_refused_recipients_are_named_and_not_counted(mailbox):
    mailbox.refusals = {"gone@example.com": "550 No such user"}
    outcome = send(mailbox.endpoint(), cc="gone@example.com")
    assert outcome.count == 1 and outcome.result["refused"] == {"gone@example.com": "550 No such user"}
    assert outcome.result["accepted"] == mailbox.envelopes[0].rcpt_tos == ["customer@example.com"]


@pytest.mark.parametrize(
    ("reply", "refused"),
    [
        ("550 No such user", True),
        ("552 5.2.2 Mailbox full", True),
        ("550 5.7.1 Relaying denied", False),
        ("553 5.1.8 Bad sender", False),
        ("530 Sign in first", False),
    ],
)
def test_a_refusal_is_the_items_own_only_if_it_is_about_the_recipient(mailbox, reply, refused):
    mailbox.refusals = {"customer@example.com": reply}
    outcome = send(mailbox.endpoint())
    assert (outcome.code, outcome.refused) == (reply[:3], refused)
    assert reply in outcome.cause and mailbox.envelopes == []


@pytest.mark.parametrize(("reply", "only_this_call"), [("450 4.7.1 Greylisted", True), ("421 Too busy", False)])
def test_a_recipient_that_is_put_off_makes_the_whole_message_wait(mailbox, reply, only_this_call):
    mailbox.refusals = {"later@example.com": reply}
    outcome = send(mailbox.endpoint(), cc="later@example.com")
    assert isinstance(outcome, RateLimited) and outcome.only_this_call is only_this_call and mailbox.envelopes == []


@pytest.mark.parametrize(
    ("domain", "sent"), [("straße.example", "xn--strae-oqa.example"), ("Bücher.example", "xn--bcher-kva.example")]
)
def test_an_international_domain_keeps_its_letters(mailbox, domain, sent):
    send(mailbox.endpoint(), to=f"info@{domain}")
    assert mailbox.envelopes[0].rcpt_tos == [f"info@{sent}"]
    assert read_server(f"smtp://{domain}").host == parse_url(f"https://{domain}/").host == sent


@pytest.mark.parametrize(
    ("reply", "outcome"), [("drop", Unknown), ("silence", Unknown), ("554 Spam", Failed), ("451 Later", RateLimited)]
)
def test_no_answer_after_the_message_is_a_doubt(mailbox, reply, outcome):
    mailbox.after_data = reply
    assert type(send(mailbox.endpoint(timeout_s=2 if reply == "silence" else 30))) is outcome
    assert len(mailbox.envelopes) == 1


def test_a_break_before_the_message_is_not_a_doubt(mailbox, closed_port):
    mailbox.refusals = {"customer@example.com": "drop"}
    assert isinstance(send(mailbox.endpoint()), Unreached)
    mailbox.port = closed_port
    assert isinstance(send(mailbox.endpoint()), Unreached) and isinstance(PROVIDER.probe(mailbox.endpoint()), Failed)


@pytest.mark.parametrize(("scheme", "setting"), [("smtp+tls", "tls_context"), ("smtp+ssl", "ssl_context")])
def test_it_signs_in_only_over_trusted_tls(new_mailbox, certificate, scheme, setting):
    def check(server, session, envelope, mechanism, given):
        return AuthResult(success=tuple(given) == (b"billing@example.com", b"right-word"), handled=False)

    strict = {"require_starttls": True} if scheme == "smtp+tls" else {"auth_require_tls": False}
    mailbox = new_mailbox(authenticator=check, auth_required=True, **{setting: certificate[0]}, **strict)
    start = f"{scheme}://billing%40example.com@"
    assert "not trusted" in send(mailbox.endpoint(start, "right-word")).cause
    wrong = send(mailbox.endpoint(start, "wrong-word", ca_file=certificate[1]))
    assert (wrong.code, wrong.refused) == ("535", False) and "wrong-word" not in wrong.cause
    assert isinstance(PROVIDER.probe(mailbox.endpoint(start, "right-word", ca_file=certificate[1])), Succeeded)
    assert mailbox.envelopes == []
    assert send(mailbox.endpoint(start, "right-word", ca_file=certificate[1])).count == 1
    assert mailbox.message()["Subject"] == MESSAGE["subject"]


def test_a_server_without_starttls_gets_no_message(mailbox):
    assert isinstance(send(mailbox.endpoint("smtp+tls://")), Failed) and mailbox.envelopes == []


@pytest.mark.parametrize("address", ["https://mail.example", "smtp://user@mail.example", "smtp+tls://u:p@mail.example"])
def test_a_bad_address_is_refused(address):
    with pytest.raises(BadArgument):
        PROVIDER.check_address(address)
