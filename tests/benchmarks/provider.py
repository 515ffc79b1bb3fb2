"""The benchmark's call as a Planpin plug-in, so that Planpin uses the same HTTP client as the others."""

from engine.actions.protocol import Action, Provider, Succeeded
from engine.planning.sizes import Money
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


class Sink(Provider):
    name, actions = "sink", (Pay(), PayOnce())


PROVIDER = Sink()


def install(folder):
    """Makes `folder`, once it is on the path, offer this plug-in."""
    package = folder / "sink_provider-1.dist-info"
    package.mkdir(exist_ok=True)
    (package / "METADATA").write_text("Name: sink-provider\nVersion: 1\n")
    (package / "entry_points.txt").write_text(f"[planpin.providers]\nsink = {__name__}:PROVIDER\n")
