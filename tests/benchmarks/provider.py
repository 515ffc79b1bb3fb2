"""The benchmark's call as a Planpin plug-in, so that Planpin uses the same HTTP client as the others."""

import json
import socket
import threading
from urllib.parse import urlsplit

from engine.actions.protocol import Action, Money, Provider, Succeeded
from tests.benchmarks.calls import pay


class PayOnce(Action):
    id, provider = "sink.pay_once", "sink"

    def price(self, args, currency):
        return Money(500, "USD")

    def recipient(self, args):
        return args["customer"]

    def send(self, endpoint, call):
        return Succeeded(pay(endpoint.base_url, call.args["customer"]))


class Pay(PayOnce):
    id, key_lifetime_s = "sink.pay", 3600


class PayBare(Pay):
    """On a bare socket, so that in a huge run the engine's own cost is most of what is timed."""

    id, _mine = "sink.pay_bare", threading.local()

    def send(self, endpoint, call):
        if not vars(self._mine):
            self._mine.socket = socket.create_connection(("127.0.0.1", urlsplit(endpoint.base_url).port))
        body = call.args["customer"].encode()
        self._mine.socket.sendall(b"POST /pay HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        return Succeeded(json.loads(self._mine.socket.recv(4096).partition(b"\r\n\r\n")[2]))


class Sink(Provider):
    name, actions = "sink", (Pay(), PayOnce(), PayBare())


PROVIDER = Sink()


def install(folder):
    """Makes `folder`, once it is on the path, offer this plug-in."""
    package = folder / "sink_provider-1.dist-info"
    package.mkdir(exist_ok=True)
    (package / "METADATA").write_text("Name: sink-provider\nVersion: 1\n")
    (package / "entry_points.txt").write_text(f"[planpin.providers]\nsink = {__name__}:PROVIDER\n")
