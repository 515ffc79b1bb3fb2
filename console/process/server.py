"""The web server of `planpin serve` and `planpin demo`."""

import errno
import socket
from typing import Any

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from waitress.server import create_server

from engine.core.errors import PlanpinError

THREADS = 16


def listen(host: str, port: int) -> socket.socket:
    """Open the port. It comes before anything else, so that a second server on the port does no work at all."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        option = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        raise PlanpinError(f"Cannot listen on {host}, port {port}: {cause}. Choose another {option}.") from None


def serve_until_stopped(listener: socket.socket) -> None:
    create(listener).run()


def create(listener: socket.socket, gateway: Any = None) -> Any:
    from console.gateway.waitress import Channel, Dispatcher  # these need Django's models
    from console.gateway.wsgi import with_gateway

    https = settings.PLANPIN_URL.startswith("https://")
    proxy = settings.PLANPIN_TRUSTED_PROXY
    server: Any = create_server(
        with_gateway(get_wsgi_application(), gateway),
        sockets=[listener],
        _dispatcher=Dispatcher(THREADS),
        connection_limit=500,
        asyncore_use_poll=True,
        max_request_body_size=settings.PLANPIN_REQUEST_BYTES,
        ident="planpin",
        # TLS ends at the proxy. The public address says which scheme people use, so no header has to.
        url_scheme="https" if https else "http",
        trusted_proxy=proxy or None,
        trusted_proxy_headers={"x-forwarded-for"} if proxy else set(),
    )
    server.channel_class = Channel
    return server
