"""The provider `stripe`."""

import re

from engine.actions.addresses import parse_base
from engine.actions.answers import Stop
from engine.actions.arguments import refuse_others
from engine.actions.http import PROVIDER as HTTP
from engine.actions.protocol import BadArgument, Endpoint, Failed, Provider, Succeeded
from engine.actions.stripe.api import Stripe
from engine.actions.stripe.lists import LISTS
from engine.actions.stripe.payments import Charge, Refund
from engine.core.data import Json


class StripeProvider(Provider):
    name = "stripe"
    actions = (Charge(), Refund(), *LISTS)
    takes_secret_parts = True
    default_rate = 25  # Stripe's limit in a sandbox, and for any single endpoint

    def check_address(self, base_url: str) -> None:
        if parse_base(base_url).path.endswith("/v1"):
            raise BadArgument("address", "leave out /v1, as in https://api.stripe.com")

    def check_options(self, options: Json) -> None:
        refuse_others(options, ("account", "ca_file", "proxy"))
        if "account" in options and not re.fullmatch(r"acct_[A-Za-z0-9]+", str(options["account"])):
            raise BadArgument("account", "it must be the id of a connected account, starting with acct_")
        HTTP.check_options({name: value for name, value in options.items() if name != "account"})

    def probe(self, endpoint: Endpoint) -> Succeeded | Failed:
        try:
            Stripe(endpoint).page("payment_intents", {"limit": 1})
        except (BadArgument, Stop) as error:
            return Failed(str(error))
        mode = re.match(r"[sr]k_(live|test)_", endpoint.secret.strip())
        return Succeeded(f"Stripe accepts the secret, which is a {mode[1]} key." if mode else "Stripe answered.")


PROVIDER = StripeProvider()
