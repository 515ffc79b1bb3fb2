"""Which of a program's headers are sent on. One that might change what a call does is refused, never dropped."""

import re
from collections.abc import Mapping

from engine.actions.protocol import BadArgument

_WITHOUT_EFFECT = re.compile(
    # The transport, and the credential that the connection's own replaces.
    r"host|connection|keep-alive|te|expect|content-(length|type)|transfer-encoding|accept(-[a-z]+)?|user-agent"
    r"|authorization|cookie|origin|referer|date|pragma|cache-control|priority|dnt|sec-[\w-]+|(x-)?idempoten[\w-]+"
    # Proxies and tracing.
    r"|via|forwarded|x-forwarded-(for|host|port|proto|scheme|server|ssl)|x-real-ip|x-scheme|cdn-loop|cf-[\w-]+"
    r"|proxy-connection|x-(request|correlation|amzn-trace)-id|x-cloud-trace-context|x-envoy-[\w-]+"
    r"|traceparent|tracestate|baggage|sentry-trace|b3|x-b3-[\w-]+|x-datadog-[\w-]+"
    # What SDKs say of themselves.
    r"|x-stripe-client-[\w-]+|stripe-version|x-stainless-[\w-]+"
)
_PASSED = ("accept", "stripe-version")


def headers_to_send(given: Mapping[str, str], named: Mapping[str, str], fixed: Mapping[str, str]) -> dict[str, str]:
    """Choose the headers to send on. `named` are those that the pin names; `fixed`, those the connection adds."""
    for name, value in given.items():
        known = named.get(name, fixed.get(name))
        if value != known and not _WITHOUT_EFFECT.fullmatch(name):
            cause = "it could change what the call does, or whose account it uses"
            raise BadArgument(f"header {name[:100]}", f"{cause}, and the pin does not name it with this value")
    return {name: given[name] for name in _PASSED if given.get(name, "*/*") != "*/*"} | dict(named)


def idempotency_key(given: Mapping[str, str]) -> str:
    return next((value for name, value in sorted(given.items()) if "idempoten" in name), "")
