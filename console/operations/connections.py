"""Add and check connections, for the command line and the admin panel alike."""

import math
import os
from urllib.parse import urlsplit

from django.db import IntegrityError, transaction

from console.audit import trail
from console.models.validation import check_model
from console.operations.tools import has_tools, mismatches, stored_tools
from console.teams.ownership import set_owner, team_named
from engine import api
from engine.actions.addresses import parse_proxy
from engine.actions.credentials import Credentials, unpack
from engine.actions.mcp.settings import OPTION as TOOLS
from engine.actions.protocol import BadArgument, Failed, Provider, Succeeded
from engine.actions.secrets import safe_cause
from engine.actions.transport import tls_context
from engine.core.data import Json
from engine.core.errors import Conflict, Invalid, PlanpinError, Problem
from engine.core.values import check_value, sentence_case
from engine.models import Connection
from engine.models.connections import is_variable_name
from engine.planning.unpriced import MOVES_MONEY

_SLOWEST_RATE = 0.001  # Near 0, the next call's time would lie beyond the calendar.


def add_connection(
    name: str,
    provider: str,
    base_url: str,
    *,
    by: str,
    secret: str = "",
    secret_env: str = "",
    rate: float | None = None,
    concurrency: int | None = None,
    options: Json | None = None,
    team: str = "",
) -> Connection:
    """Check and store a connection. With no `rate`, the provider's own applies."""
    taken = Conflict(f'There is already a connection named "{name}". Change or remove it in the admin panel.')
    if Connection.objects.filter(name=name).exists():
        raise taken
    if secret and secret_env:
        raise Invalid("Give the secret or the name of its variable, not both.")
    connection = Connection(
        name=name,
        provider=provider,
        base_url=base_url.strip().rstrip("/"),
        secret_env=secret_env,
        encrypted_secret=api.encrypt_secret(secret) if secret else "",
        rate=provider_named(provider).default_rate if rate is None else rate,
        options=options or {},
    )
    if concurrency is not None:
        connection.concurrency = concurrency
    check_connection(connection)
    check_credentials(connection, unpack(secret))
    check_model(connection)
    try:
        with transaction.atomic():
            if team:  # else a removed connection of this name keeps its team, and so do its past runs
                set_owner(name, team_named(team))
            trail.save(connection, by=by)
    except IntegrityError:
        raise taken from None
    return connection


def provider_named(name: str) -> Provider:
    catalog = api.catalog()
    provider = catalog.provider(name)
    if provider is None:
        known = ", ".join(sorted(each.name for each in catalog.providers()))
        raise Invalid([Problem("provider", f'There is no provider "{name}". The providers are {known}.')])
    return provider


def check_connection(connection: Connection) -> None:
    """Validate a connection, placing each problem by its field. None repeats a value: it might be a secret."""
    provider = provider_named(connection.provider)
    causes = {
        "base_url": _wrong_with_address(provider, connection.base_url),
        "options": _wrong_with_options(provider, connection.options),
    }
    if has_tools(connection.provider):
        causes["options"] = causes["options"] or next(mismatches(connection.options, stored_tools(connection)), "")
        if not connection.pk and (connection.name == "runner" or api.catalog().provider(connection.name)):
            causes["name"] = f'Other actions start with "{connection.name}.", as its tools would. Choose another name.'
    if connection.secret_env and not _names_a_variable(connection.secret_env):
        causes["secret_env"] = "Give the name of an environment variable, such as STRIPE_KEY, not the secret itself."
    if connection.rate != 0 and not _SLOWEST_RATE <= connection.rate < math.inf:
        causes["rate"] = f"Give a number of calls a second, at least {_SLOWEST_RATE}, or 0 for no limit."
    if connection.daily_statement and not api.listers_of(connection.provider):
        causes["daily_statement"] = f"No action of {connection.provider} lists its records, so it has no statement."
    if problems := [Problem(field, cause) for field, cause in causes.items() if cause]:
        raise Invalid(problems)


def check_credentials(connection: Connection, credentials: Credentials) -> None:
    """Refuse a proxy's password or a client certificate that this connection, already checked, could not use."""
    proxy = connection.options.get("proxy")
    try:
        if (
            credentials != Credentials(credentials.secret)
            and not provider_named(connection.provider).takes_secret_parts
        ):
            raise BadArgument("provider", "it takes neither a proxy's password nor a client certificate")
        if credentials.proxy_password and not (proxy and parse_proxy(proxy)[1]):
            raise BadArgument("proxy_password", 'it needs the option "proxy" with a user, as in http://user@host:3128')
        if credentials.client_certificate:
            if not connection.base_url.lower().startswith("https://"):
                raise BadArgument("client_certificate", "it needs an address that starts with https://")
            tls_context(None, credentials.client_certificate)
    except BadArgument as error:
        raise Invalid([Problem(error.name, f"{sentence_case(error.cause)}.")]) from None


def is_rerouted(stored: Connection, address: str, options: Json) -> bool:
    """Whether its secret could go elsewhere. An option can name a proxy, so each counts unless known to be inert."""
    inert = dict.fromkeys(("prices", TOOLS, MOVES_MONEY))
    return (address, options | inert) != (stored.base_url, stored.options | inert)


def _names_a_variable(text: str) -> bool:
    """Whether text names a variable. A key such as sk_live_abc would be stored in clear; capitals tell them apart."""
    return is_variable_name(text) and (text.isupper() or text in os.environ)


def _wrong_with_address(provider: Provider, address: str) -> str:
    try:
        if urlsplit(address).password:
            return "An address is stored in clear, so it may not hold a password. Give that as the secret."
        provider.check_address(address)
    except BadArgument as error:
        return error.cause
    except ValueError:
        return "This is not an address."
    return ""


def _wrong_with_options(provider: Provider, options: object) -> str:
    if not isinstance(options, dict):
        return "Options are a JSON object."
    if problems := check_value(options, "options"):
        return problems[0].cause
    if not isinstance(options.get(MOVES_MONEY, True), bool):
        return f"{MOVES_MONEY}: it must be true or false"
    try:
        provider.check_options({name: value for name, value in options.items() if name != MOVES_MONEY})
    except BadArgument as error:
        return str(error)
    return ""


def probe(connection: Connection) -> tuple[bool, str]:
    """Try a connection, writing nothing. Return whether it works, and a sentence that says how it went."""
    try:
        endpoint = api.endpoint(connection)
        if connection.secret_env and not endpoint.secret:
            return False, f"The variable {connection.secret_env} is not set for the console's process."
        outcome: Succeeded | Failed = provider_named(connection.provider).probe(endpoint)
    except PlanpinError as error:
        return False, str(error)
    sentence = str(outcome.result) if isinstance(outcome, Succeeded) else outcome.cause
    return isinstance(outcome, Succeeded), safe_cause(sentence, endpoint.secret)
