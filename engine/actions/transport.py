"""One HTTP exchange with a deadline and a cap on its size. It is never repeated, and a failure says whether it left.

It drives urllib3's connections directly: a pool would connect and send in one step, and hide which of them failed.
"""

import base64
import http.client
import io
import os
import re
import socket
import ssl
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from urllib3 import HTTPResponse
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import HTTPError
from urllib3.exceptions import TimeoutError as LibraryTimeout

from engine.actions.addresses import Address, parse_base, parse_proxy, target_of
from engine.actions.credentials import load_client_certificate, unpack
from engine.actions.protocol import BadArgument, Endpoint
from engine.core.limits import RESPONSE_BYTES

_CHUNK_BYTES = 64 * 1024
# A server may close an idle socket just as a call leaves on it, which puts the call in doubt.
# So a call that cannot be repeated takes only a socket that was in use a moment ago.
_IDLE_S = 30.0
_IDLE_WHEN_UNREPEATABLE_S = 0.5
_NETWORK_ERRORS = (OSError, HTTPError, http.client.HTTPException)
# With TLS 1.3 these arrive after the client has begun to send, yet they end the handshake: the server read nothing.
_CERTIFICATE_ALERT = re.compile(r"ALERT_(CERTIFICATE_\w+|BAD_CERTIFICATE|UNSUPPORTED_CERTIFICATE|UNKNOWN_CA)")


class TransportError(Exception):
    """An exchange failed. The message names the cause, and holds neither the URL nor a header."""


class NotSent(TransportError):
    """No byte of the request reached the server."""


class NoAnswer(TransportError):
    """The request may have arrived."""


class TooLarge(NoAnswer):
    """The answer passed the cap."""


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes


def seconds_left(deadline: float) -> float:
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError
    return left


def deadline_of(endpoint: Endpoint) -> float:
    return time.monotonic() + endpoint.timeout_s


def _root_of(error: BaseException) -> BaseException:
    while isinstance(error, HTTPError) and (inner := error.__cause__ or error.__context__):
        error = inner
    return error


def _refuses_certificate(error: BaseException) -> bool:
    return isinstance(root := _root_of(error), ssl.SSLError) and bool(_CERTIFICATE_ALERT.search(str(root)))


def network_cause(error: BaseException) -> str:
    """Describe a network error in a few words. Its own text may quote the request, so it is not used."""
    root = _root_of(error)
    if isinstance(root, BadArgument):
        return str(root)
    if _refuses_certificate(root):
        return "it asks for a client certificate that it trusts"
    if refusal := re.match(r"Tunnel connection failed: (\d+)", str(root)):
        return f"its proxy answered {refusal[1]}" + (", and wants a user and password" if refusal[1] == "407" else "")
    if isinstance(root, TimeoutError | LibraryTimeout):
        return "the time ran out"
    if isinstance(root, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({getattr(root, 'verify_message', 'wrong host')})"
    if isinstance(root, OSError) and root.strerror:
        return root.strerror.lower()
    if isinstance(root, ConnectionError | http.client.IncompleteRead):
        return "the connection was closed"
    return f"the exchange broke down ({type(root).__name__})"


@lru_cache(maxsize=16)
def tls_context(ca_file: str | None, client_certificate: str = "") -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_file)
    if client_certificate:
        load_client_certificate(context, client_certificate)
    return context


def basic_credential(user_and_password: str) -> str:
    return base64.b64encode(user_and_password.encode()).decode()


class TimedReader(io.RawIOBase):
    """Reads a socket until a deadline. A socket's own timeout starts again with each byte of a slow drip."""

    def __init__(self, sock: socket.socket, deadline: float) -> None:
        self._socket, self._deadline = sock, deadline
        self._stream = sock.makefile("rb", buffering=0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        self._socket.settimeout(seconds_left(self._deadline))
        return self._stream.readinto(buffer)

    def close(self) -> None:
        self._stream.close()
        super().close()

    def makefile(self, mode: str = "rb") -> io.BufferedReader:
        """Wrap the reader as a file, which is all that http.client asks of a socket."""
        return io.BufferedReader(self)


def send_before(sock: socket.socket, data: bytes, deadline: float) -> None:
    rest = memoryview(data)
    while rest:
        sock.settimeout(seconds_left(deadline))
        rest = rest[sock.send(rest[:_CHUNK_BYTES]) :]


class _FinalResponse(http.client.HTTPResponse):
    """Skips every interim answer, such as 103 Early Hints. http.client skips only 100."""

    def begin(self) -> None:
        super().begin()
        while self.status < 200:
            self.headers = None  # type: ignore[assignment]
            super().begin()


class _Timed(HTTPConnection):
    deadline = 0.0
    idle_since = 0.0

    def send(self, data: Any) -> None:
        send_before(self.sock, data, self.deadline)

    def response_class(self, sock: socket.socket, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        return _FinalResponse(TimedReader(sock, self.deadline), *args, **kwargs)  # type: ignore[arg-type]


class _TimedTls(_Timed, HTTPSConnection):
    pass


class _Route(NamedTuple):
    """All that decides how a socket is opened."""

    base_url: str
    ca_file: str | None
    proxy: str | None
    secret: str


class _Pool:
    """The idle sockets of one connection. Threads share it through the deque's atomic operations."""

    def __init__(self, route: _Route, size: int) -> None:
        self._address, self._size, self._ca_file = parse_base(route.base_url), size, route.ca_file
        self._proxy: Address | None
        self._proxy, self._proxy_user = parse_proxy(route.proxy) if route.proxy else (None, "")
        self._credentials = unpack(route.secret)
        self._idle: deque[_Timed] = deque()

    def take(self, deadline: float, idle_s: float) -> _Timed:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return self._connect(deadline)
            if time.monotonic() - connection.idle_since < idle_s and connection.is_connected:
                connection.deadline = deadline
                return connection
            connection.close()

    def give_back(self, connection: _Timed) -> None:
        if connection.is_closed or len(self._idle) >= self._size:
            connection.close()
        else:
            connection.idle_since = time.monotonic()
            self._idle.append(connection)

    def _connect(self, deadline: float) -> _Timed:
        hop, timeout = self._proxy or self._address, seconds_left(deadline)
        connection: _Timed
        if self._address.scheme == "https":
            context = tls_context(self._ca_file, self._credentials.client_certificate)
            connection = _TimedTls(hop.host, hop.port, timeout=timeout, ssl_context=context)
        else:
            connection = _Timed(hop.host, hop.port, timeout=timeout)
        if self._proxy:
            credential = basic_credential(f"{self._proxy_user}:{self._credentials.proxy_password}")
            headers = {"Proxy-Authorization": f"Basic {credential}"} if self._proxy_user else {}
            connection.set_tunnel(self._address.host, self._address.port, headers)
        connection.deadline = deadline
        try:
            connection.connect()
        except BaseException:
            connection.close()
            raise
        return connection

    def __del__(self) -> None:
        with suppress(AttributeError):
            for connection in self._idle:
                connection.close()


@lru_cache(maxsize=128)
def _pool(process: int, name: str, route: _Route, size: int) -> _Pool:
    """Return a connection's socket pool. It is keyed by process too: a fork must not share its parent's sockets."""
    return _Pool(route, size)


def response_cap(endpoint: Endpoint) -> int:
    return min(int(endpoint.options.get("max_response_bytes", RESPONSE_BYTES)), RESPONSE_BYTES)


def exchange(
    endpoint: Endpoint,
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None = None,
    *,
    deadline: float,
    repeatable: bool,
) -> Reply:
    """Send one request. Raise `NotSent`, `NoAnswer`, or `BadArgument` for a URL outside the connection's address."""
    with _responding(endpoint, method, url, headers, body, deadline, repeatable) as response:
        content = b"".join(_capped(response.stream(_CHUNK_BYTES), response_cap(endpoint), endpoint.name))
    return Reply(response.status, response.headers, content)


@contextmanager
def streaming(
    endpoint: Endpoint, method: str, url: str, headers: Mapping[str, str], body: bytes, *, deadline: float
) -> Iterator[tuple[Reply, Iterator[bytes]]]:
    """Send a request as `exchange` does, but yield the answer's head at once, and its body in pieces."""
    with _responding(endpoint, method, url, headers, body, deadline, False) as response:
        pieces = iter(lambda: response.read1(_CHUNK_BYTES, decode_content=True), b"")
        yield Reply(response.status, response.headers, b""), _capped(pieces, response_cap(endpoint), endpoint.name)
        if not response.isclosed():  # the rest of this answer must not reach the socket's next call
            raise _Unread


class _Unread(Exception):
    pass


@contextmanager
def _responding(
    endpoint: Endpoint,
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None,
    deadline: float,
    repeatable: bool,
) -> Iterator[HTTPResponse]:
    target = target_of(endpoint.base_url, url)
    route = _Route(endpoint.base_url, endpoint.options.get("ca_file"), endpoint.options.get("proxy"), endpoint.secret)
    pool = _pool(os.getpid(), endpoint.name, route, endpoint.concurrency)
    connection = None
    try:
        connection = pool.take(deadline, _IDLE_S if repeatable else _IDLE_WHEN_UNREPEATABLE_S)
        connection.timeout = seconds_left(deadline)
    except (*_NETWORK_ERRORS, ValueError) as error:
        if connection:
            connection.close()
        raise NotSent(f"{endpoint.name} could not be reached: {network_cause(error)}.") from None
    try:
        connection.request(method, target, body, headers, preload_content=False)
        with connection.getresponse() as response:
            yield response
    except _Unread:
        connection.close()
        return
    except BaseException as error:
        connection.close()
        if _refuses_certificate(error):
            raise NotSent(f"{endpoint.name} could not be reached: {network_cause(error)}.") from None
        if isinstance(error, (*_NETWORK_ERRORS, ValueError)):
            raise NoAnswer(f"No whole answer came from {endpoint.name}: {network_cause(error)}.") from None
        raise
    pool.give_back(connection)


def _capped(chunks: Iterator[bytes], cap: int, name: str) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > cap:
            raise TooLarge(f"The answer from {name} is larger than the limit of {cap:,} bytes.")
        yield chunk
