"""An SMTP session that ends at a deadline, and knows whether a message may have been handed over."""

import smtplib
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from engine.actions.addresses import ascii_host, is_loopback
from engine.actions.protocol import BadArgument, Endpoint
from engine.actions.transport import TimedReader, deadline_of, seconds_left, send_before, tls_context

_PORTS = {"smtp": 25, "smtp+tls": 587, "smtp+ssl": 465}


class Server(NamedTuple):
    scheme: str
    host: str
    port: int
    user: str


def read_server(base_url: str) -> Server:
    try:
        parts = urlsplit(base_url)
        port = parts.port
    except ValueError:
        raise BadArgument("address", "its host or port cannot be read") from None
    if parts.scheme not in _PORTS or not parts.hostname:
        raise BadArgument("address", "it must start with smtp://, smtp+tls:// or smtp+ssl:// and name a host")
    if parts.password is not None:
        raise BadArgument("address", "it must not hold a password; that belongs in the connection's secret")
    if parts.username and parts.scheme == "smtp" and not is_loopback(parts.hostname):
        raise BadArgument("address", "smtp:// would send the password in the clear; use smtp+tls:// or smtp+ssl://")
    host = ascii_host(parts.hostname, "address")
    return Server(parts.scheme, host, port or _PORTS[parts.scheme], unquote(parts.username or ""))


class Session(smtplib.SMTP):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(local_hostname=socket.gethostname())  # the default asks DNS, with no timeout
        self._endpoint, self._server = endpoint, read_server(endpoint.base_url)
        self._host, self._deadline = self._server.host, deadline_of(endpoint)
        self.handed_over = False

    @contextmanager
    def opened(self) -> Iterator[None]:
        try:
            self._open()
            yield
            with suppress(OSError):
                self.putcmd("quit")  # its answer changes nothing, so it is not waited for
        finally:
            self.close()

    def _open(self) -> None:
        server, context = self._server, tls_context(self._endpoint.options.get("ca_file"))
        self.sock = socket.create_connection((server.host, server.port), seconds_left(self._deadline))
        if server.scheme == "smtp+ssl":
            self.sock = context.wrap_socket(self.sock, server_hostname=server.host)
        code, greeting = self.getreply()
        if code != 220:
            raise smtplib.SMTPConnectError(code, greeting)
        if server.scheme == "smtp+tls":
            self.starttls(context=context)
        self.ehlo_or_helo_if_needed()
        if server.user:
            self.login(server.user, self._endpoint.secret)

    def send(self, s: Any) -> None:
        if self.sock is None:
            raise smtplib.SMTPServerDisconnected
        data = s.encode("ascii") if isinstance(s, str) else s
        self.handed_over |= data.endswith(b"\r\n.\r\n")
        send_before(self.sock, data, self._deadline)

    def getreply(self) -> tuple[int, bytes]:
        if self.file is None and self.sock is not None:
            self.file = TimedReader(self.sock, self._deadline).makefile()
        return super().getreply()
