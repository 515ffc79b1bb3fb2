"""The provider `http`: the actions behind `http` nodes."""

import re
from typing import Any
from urllib.parse import parse_qs

from engine.actions.accepted import follow_location, is_accepted, outcome_of_accepted
from engine.actions.addresses import check_path, join_path, parse_base, parse_proxy, parse_url
from engine.actions.answers import Stop
from engine.actions.arguments import optional_object, optional_text, refuse_others, whole_number
from engine.actions.hazards import DELETES, Hazards, named_payee, says_delete
from engine.actions.incoming import FORM
from engine.actions.oauth import check_oauth
from engine.actions.paging import Paging, doubt_first_page, read_pages
from engine.actions.protocol import (
    Action,
    ActionClass,
    Arguments,
    BadArgument,
    Call,
    Endpoint,
    Failed,
    Outcome,
    Provider,
    Succeeded,
    Unknown,
)
from engine.actions.requests import (
    Request,
    accepted_body,
    check_header_name,
    encode_fields,
    encode_headers,
    perform,
    with_query,
)
from engine.core.data import Json, dumps
from engine.core.money_fields import money_fields
from engine.workflow.keys import METHODS

_READS = ("GET", "HEAD")

# Stripe's calls that move an amount which was set earlier, so that no field of theirs names it.
_PAYS = re.compile(
    r"(^|/)v1/(refunds|subscriptions|(payment_intents|charges|invoices|transfers|payouts|application_fees)/[^/?]+/"
    r"(capture|confirm|pay|refunds?|reversals|reverse))/?(\?|$)"
)


class HttpAction(Action):
    provider = "http"
    noun = ("request", "requests")
    schema = {
        "type": "object",
        "properties": {
            "path": {"type": "string", "description": "Added to the connection's address."},
            "url": {"type": "string", "description": "In place of path: a whole URL under the connection's address."},
            "query": {"type": "object"},
            "headers": {"type": "object"},
            "body": {"description": "Sent as JSON."},
            "form": {"type": "object", "description": "In place of body: fields that are sent as a form."},
            "paging": {"description": "How a GET reaches later pages, or false to read one."},
        },
    }

    def __init__(self, method: str) -> None:
        self.id, self.method = f"http.{method}", method
        self.action_class = ActionClass.READ if method in _READS else ActionClass.IRREVERSIBLE
        self.summary = f"Send a {method} request to a connection."
        if method == "GET":  # it makes a request for each page
            self.noun = ("read", "reads")

    def check(self, args: Arguments) -> None:
        refuse_others(args, self.schema["properties"])
        if "paging" in args and Paging.from_json(args["paging"]) and self.method != "GET":
            raise BadArgument("paging", "only a GET can be paged")
        if "body" in args and not self.writes and args["body"] is not None:
            raise BadArgument("body", f"a {self.method} has no body")
        if "form" in args and ("body" in args or not self.writes):
            raise BadArgument("form", "it goes with a write that has no body")
        if "url" in args and "path" in args:
            raise BadArgument("url", "give a path or a url, not both")
        for name in ("path", "url"):
            if name in args and args[name] is None:
                raise BadArgument(name, "it is null")
        if "url" in args:
            url = optional_text(args, "url")
            parse_url(url)
            if "#" in url:
                raise BadArgument("url", 'a "#" would cut the URL short; write it as %23')
        else:
            check_path(optional_text(args, "path"))
        with_query("", optional_object(args, "query"))
        encode_headers(optional_object(args, "headers"))

    def recipient(self, args: Arguments) -> str:
        return f"{self.method} {optional_text(args, 'url') or optional_text(args, 'path') or '/'}"

    def payees(self, args: Arguments) -> list[str]:
        return named_payee({"body": args.get("body"), "query": args.get("query")})

    def hazards(self, args: Arguments) -> Hazards:
        last = str(args.get("path") or args.get("url")).partition("?")[0].rstrip("/").rpartition("/")[2]
        return DELETES if self.method == "DELETE" or says_delete(last) else {}

    def unpriced_money(self, args: Arguments) -> list[str]:
        queries = [str(args[name]).partition("?")[2] for name in ("path", "url") if name in args]
        fields = money_fields([args, *(parse_qs(query) for query in queries if query)])
        return fields or [name for name in ("path", "url") if name in args and _PAYS.search(str(args[name]))]

    def send(self, endpoint: Endpoint, call: Call) -> Outcome:
        try:
            self.check(call.args)
            request = self._request(endpoint, call.args)
            if self.method == "GET" and (paging := Paging.from_json(call.args.get("paging"))):
                return Succeeded(read_pages(endpoint, request, paging))
            url, reply = perform(endpoint, request)
            body = accepted_body(endpoint, reply, writes=self.writes)
            if self.method == "POST" and not is_accepted(reply.status) and call.args.get("paging") is not False:
                doubt_first_page(endpoint, body, reply.headers)
        except BadArgument as error:
            return Failed(str(error), code="bad_argument")
        except Stop as stop:
            return stop.outcome
        return outcome_of_accepted(endpoint, url, reply, body) if is_accepted(reply.status) else Succeeded(body)

    def follow(self, endpoint: Endpoint, call: Call, result: Any) -> Succeeded | Failed | Unknown | None:
        return follow_location(endpoint, call, result)

    def _request(self, endpoint: Endpoint, args: Json) -> Request:
        url = optional_text(args, "url") or join_path(endpoint.base_url, optional_text(args, "path"))
        headers, body = encode_headers(optional_object(args, "headers")), None
        if args.get("body") is not None:
            headers, body = {"content-type": "application/json"} | headers, dumps(args["body"]).encode()
        elif form := optional_object(args, "form"):
            headers, body = {"content-type": FORM} | headers, encode_fields(form, "form").encode()
        return Request(self.method, with_query(url, optional_object(args, "query")), headers, body, self.writes)

    def where_to_look(self, endpoint: Endpoint, call: Call) -> str:
        return f"Look in the records of {endpoint.name} ({endpoint.base_url}) for {self.recipient(call.args)}."


class HttpProvider(Provider):
    """The provider of `http` nodes, and of custom actions, whose connections take the same options."""

    takes_secret_parts = True

    def __init__(self, name: str, actions: tuple[Action, ...] = ()) -> None:
        self.name, self.actions = name, actions

    def check_address(self, base_url: str) -> None:
        parse_base(base_url)

    def check_options(self, options: Json) -> None:
        texts = ("auth_header", "auth_scheme", "ca_file", "proxy", "probe_path")
        refuse_others(options, (*texts, "headers", "max_response_bytes", "oauth"))
        for name in texts:
            if not isinstance(options.get(name, ""), str) or not options.get(name, "").isprintable():
                raise BadArgument(name, "it must be one line of text")
        check_header_name(options.get("auth_header", "Authorization"), "auth_header")
        encode_headers(optional_object(options, "headers"))
        check_path(options.get("probe_path", ""), "probe_path")
        whole_number(options, "max_response_bytes", 1)
        if "proxy" in options:
            parse_proxy(options["proxy"])
        if "oauth" in options:
            check_oauth(options)

    def probe(self, endpoint: Endpoint) -> Succeeded | Failed:
        path = endpoint.options.get("probe_path", "")
        try:
            _, reply = perform(endpoint, Request("GET", join_path(endpoint.base_url, path)))
            if reply.status in (404, 405) and not path:  # many APIs have nothing at their root
                said = f"{endpoint.name} answered {reply.status} at its address, which does not show that it is right."
                return Failed(f"{said} Set the option probe_path to a path that the secret may read.")
            accepted_body(endpoint, reply, writes=False)
        except (BadArgument, Stop) as error:
            return Failed(str(error))
        return Succeeded(f"{endpoint.name} answered {reply.status}.")


PROVIDER = HttpProvider("http", tuple(map(HttpAction, METHODS)))
