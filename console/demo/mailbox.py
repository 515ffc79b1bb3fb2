"""The practice mailbox: an SMTP server on loopback that keeps what it is sent and passes nothing on."""

import asyncio
import itertools
import threading
from collections import deque
from dataclasses import dataclass
from datetime import UTC, datetime
from email import message_from_bytes, policy

from aiosmtpd.smtp import SMTP, Envelope, Session

KEPT = 20_000


@dataclass(frozen=True)
class Letter:
    number: int
    at: datetime
    to: tuple[str, ...]
    subject: str
    text: str


class Mailbox:
    def __init__(self) -> None:
        self._letters: deque[Letter] = deque(maxlen=KEPT)
        self._numbers = itertools.count(1)
        self._loop = asyncio.new_event_loop()
        listening = self._loop.create_server(lambda: SMTP(self, hostname="practice", loop=self._loop), "127.0.0.1", 0)
        self._server = self._loop.run_until_complete(listening)
        self.port: int = self._server.sockets[0].getsockname()[1]
        self.url = f"smtp://127.0.0.1:{self.port}"
        threading.Thread(target=self._loop.run_forever, name="practice mailbox", daemon=True).start()

    def letters(self) -> list[Letter]:
        """List the mail received, newest first."""
        return list(reversed(self._letters.copy()))

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        message = message_from_bytes(envelope.original_content or b"", policy=policy.default)
        body = message.get_body(("plain", "html"))
        text = body.get_content() if body else ""
        to = tuple(envelope.rcpt_tos)
        self._letters.append(Letter(next(self._numbers), datetime.now(UTC), to, str(message["Subject"] or ""), text))
        return "250 OK"
