"""Reads every page of a list, or says why not. A first page alone would be a silent undercount."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar
from urllib.parse import unquote_plus

from engine.actions.answers import Stop, says_it_failed, value_at
from engine.actions.arguments import optional_text, refuse_others, whole_number
from engine.actions.protocol import BadArgument, Endpoint, Failed, RateLimited
from engine.actions.requests import Request, accepted_body, perform, resolve_url, with_query
from engine.actions.secrets import safe_cause
from engine.actions.transport import Reply, response_cap
from engine.core import limits
from engine.core.data import dumps

T = TypeVar("T")

DEFAULT_MAX_PAGES = 1000
_WAITS_FOR_A_PAGE = 3
_LINK = re.compile(r"<([^>]*)>([^<]*)")
_RELATION = re.compile(r';\s*rel\s*=\s*(?:"([^"]*)"|([^\s;,]*))', re.IGNORECASE)
_SIGNS_OF_MORE = ("has_more", "hasMore", "next", "next_page", "next_cursor", "nextCursor", "nextPageToken")


@dataclass(frozen=True)
class Paging:
    """`items`, `next` and `more` are dotted paths into a page."""

    by: str = "link"
    items: str = ""
    next: str = ""
    more: str = ""
    param: str = ""
    max_pages: int = DEFAULT_MAX_PAGES

    @classmethod
    def from_json(cls, given: Any) -> Self | None:
        """`false` asks for the first page alone."""
        if given is False:
            return None
        if given is None:
            return cls()
        if not hasattr(given, "items"):
            raise BadArgument("paging", "it must be an object, or false to read one page")
        refuse_others(given, cls.__dataclass_fields__, "paging.")
        try:
            texts = {name: optional_text(given, name) for name in ("items", "next", "more", "param")}
            most = whole_number(given, "max_pages", DEFAULT_MAX_PAGES)
            paging = cls(by=optional_text(given, "by") or "link", max_pages=most, **texts)
        except BadArgument as error:
            raise BadArgument(f"paging.{error.name}", error.cause) from None
        needs = {"link": (), "url": ("next",), "cursor": ("next", "param")}
        if paging.by not in needs:
            raise BadArgument("paging.by", 'it must be "link", "url" or "cursor"')
        for name in needs[paging.by]:
            if not texts[name]:
                raise BadArgument(f"paging.{name}", f'paging by "{paging.by}" needs it')
        if paging.by == "link" and paging.next:
            raise BadArgument("paging.by", 'with "next" it must be "url" or "cursor"')
        return paging


def patiently(read: Callable[[], T], endpoint: Endpoint) -> T:
    """Waits out a 429 on a later page. Starting over would meet the same limit at the same page each time."""
    for _ in range(_WAITS_FOR_A_PAGE):
        try:
            return read()
        except Stop as stop:
            if not isinstance(stop.outcome, RateLimited):
                raise
            wait_s = 1.0 if stop.outcome.retry_after_s is None else stop.outcome.retry_after_s
            if wait_s > endpoint.timeout_s:
                raise
            time.sleep(wait_s)
    return read()


def past_limit(endpoint: Endpoint, limit: str) -> Stop:
    return Stop(Failed(f"The list from {endpoint.name} goes on past the limit of {limit}. No part of it was used."))


def read_pages(endpoint: Endpoint, request: Request, paging: Paging) -> Any:
    """The first page, with the items of all pages in its list."""
    url, reply, first = _read_page(endpoint, request)
    following = _next_url(endpoint, paging, url, reply, first)
    if following is None and not paging.items:
        return first
    path = paging.items or _list_path(endpoint, first)
    items, size, seen = _items(endpoint, first, path), len(reply.body), {url}
    while following is not None:
        if following in seen:
            raise Stop(Failed(f"The pages from {endpoint.name} go round in a circle. No part of the list was used."))
        if len(seen) >= paging.max_pages:
            raise past_limit(endpoint, f"{paging.max_pages:,} pages (paging.max_pages)")
        seen.add(following)
        url, reply, page = patiently(partial(_read_page, endpoint, replace(request, url=following)), endpoint)
        items += _items(endpoint, page, path)
        size += len(reply.body)
        if len(items) > limits.FAN_OUT_ITEMS:
            raise past_limit(endpoint, f"{limits.FAN_OUT_ITEMS:,} items")
        if size > response_cap(endpoint):
            raise past_limit(endpoint, f"{response_cap(endpoint):,} bytes")
        following = _next_url(endpoint, paging, url, reply, page)
    return first


def _read_page(endpoint: Endpoint, request: Request) -> tuple[str, Reply, Any]:
    url, reply = perform(endpoint, request)
    page = accepted_body(endpoint, reply, writes=False)
    if says_it_failed(page):
        raise Stop(Failed(f"{endpoint.name} says that the call failed: {safe_cause(dumps(page), endpoint.secret)}"))
    return url, reply, page


def _lists_in(page: Any) -> list[str]:
    return [key for key, value in page.items() if isinstance(value, list)] if isinstance(page, dict) else []


def _list_path(endpoint: Endpoint, page: Any) -> str:
    if isinstance(page, list):
        return ""
    if len(lists := _lists_in(page)) == 1:
        return lists[0]
    advice = "Name its list in paging.items, or set paging to false to read one page."
    raise Stop(Failed(f"The answer from {endpoint.name} has more pages. {advice}"))


def _items(endpoint: Endpoint, page: Any, path: str) -> list[Any]:
    items = value_at(page, path)
    if not isinstance(items, list):
        raise Stop(Failed(f'A page from {endpoint.name} has no list at "{path}".'))
    return items


def _next_url(endpoint: Endpoint, paging: Paging, url: str, reply: Reply, page: Any) -> str | None:
    if paging.more and value_at(page, paging.more) is False:
        return None
    mark = _next_link(reply) if paging.by == "link" else value_at(page, paging.next)
    if mark is None or mark is False or mark == "":
        signs = [paging.more, *_SIGNS_OF_MORE] if paging.more else _SIGNS_OF_MORE
        sign = next((name for name in signs if _promises_more(value_at(page, name))), None)
        if sign and (paging.items or _lists_in(page)):
            advice = "Say in paging how to reach them, or set paging to false to read one page."
            raise Stop(Failed(f'The answer from {endpoint.name} has more pages, going by its "{sign}". {advice}'))
        return None
    if paging.by == "cursor":
        path, _, query = url.partition("?")
        kept = [pair for pair in query.split("&") if pair and unquote_plus(pair.partition("=")[0]) != paging.param]
        return with_query(f"{path}?{'&'.join(kept)}" if kept else path, {paging.param: mark})
    return resolve_url(endpoint, url, str(mark), "gave as its next page")


def _promises_more(value: Any) -> bool:
    return isinstance(value, bool | int | str) and bool(value)


def _next_link(reply: Reply) -> str | None:
    for target, parameters in _LINK.findall(reply.headers.get("Link", "")):
        relation = _RELATION.search(parameters)
        if relation and "next" in (relation[1] or relation[2] or "").lower().split():
            return str(target)
    return None
