"""Read every page of a list, or say why not. A first page alone would be a silent undercount."""

import math
import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, Self, TypeVar
from urllib.parse import parse_qsl, unquote_plus

from engine.actions.answers import Stop
from engine.actions.arguments import optional_text, refuse_others, whole_number
from engine.actions.bodies import value_at
from engine.actions.page_signs import Field, Signs, is_sum_of
from engine.actions.protocol import BadArgument, Endpoint, Failed, RateLimited, Unknown, Unreached
from engine.actions.requests import Request, accepted_body, perform, resolve_url, with_query
from engine.actions.transport import response_cap
from engine.core import limits
from engine.core.data import dumps, printable
from engine.core.values import snake_case

T = TypeVar("T")

DEFAULT_MAX_PAGES = 1000
_WAITS_FOR_A_PAGE = 3
_LINK = re.compile(r"<([^>]*)>([^<]*)")
_RELATION = re.compile(r';\s*rel\s*=\s*(?:"([^"]*)"|([^\s;,]*))', re.IGNORECASE)
# These can mean nothing but the next page, so they are followed unasked: OData's and Salesforce's.
_NEXT_URL_FIELDS = ("@odata.nextLink", "odata.nextLink", "nextRecordsUrl")
_COUNTED = ("page", "offset")
_ID_FIELDS = ("id", "Id", "ID", "_id", "uuid", "gid", "sid")
_KEY_NAME = re.compile(r"(^|_)(id|key|no|number|ref|reference|uuid)$")


class Page(NamedTuple):
    url: str
    body: Any
    size: int
    link: str | None
    signs: Signs


@dataclass(frozen=True)
class Paging:
    """How to page through a list. `items`, `next` and `more` are dotted paths into a page; `key` is one into a row."""

    by: str = "link"
    items: str = ""
    next: str = ""
    more: str = ""
    param: str = ""
    key: str | Literal[False] = ""
    check_total: bool = True
    max_pages: int = DEFAULT_MAX_PAGES

    @classmethod
    def from_json(cls, given: Any) -> Self | None:
        """Read the `paging` argument. `false` asks for the first page alone, and gives None."""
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
            by, check_total = optional_text(given, "by") or "link", given.get("check_total", True)
            if not isinstance(check_total, bool):
                raise BadArgument("check_total", "it must be true or false")
            texts["param"] = texts["param"] or (by if by in _COUNTED else "")
            key = given.get("key") is not False and optional_text(given, "key")
            paging = cls(by=by, key=key, check_total=check_total, max_pages=most, **texts)
        except BadArgument as error:
            raise BadArgument(f"paging.{error.name}", error.cause) from None
        needs = {"link": (), "url": ("next",), "cursor": ("next", "param"), "page": (), "offset": ()}
        if paging.by not in needs:
            raise BadArgument("paging.by", 'it must be "link", "url", "cursor", "page" or "offset"')
        for name in needs[paging.by]:
            if not texts[name]:
                raise BadArgument(f"paging.{name}", f'paging by "{paging.by}" needs it')
        if paging.next and "next" not in needs[paging.by]:
            raise BadArgument("paging.by", 'with "next" it must be "url" or "cursor"')
        return paging


def waiting_out_limits(read: Callable[[], T], endpoint: Endpoint) -> T:
    """Wait out a 429, or a 503's Retry-After, on a later page. Starting over could meet it each time."""
    for _ in range(_WAITS_FOR_A_PAGE):
        try:
            return read()
        except Stop as stop:
            wait_s = stop.outcome.retry_after_s if isinstance(stop.outcome, RateLimited | Unreached) else None
            if wait_s is None and isinstance(stop.outcome, RateLimited):
                wait_s = 1.0
            if wait_s is None or wait_s > endpoint.timeout_s:
                raise
            time.sleep(wait_s)
    return read()


def past_limit(endpoint: Endpoint, limit: str) -> Stop:
    cause = f"The list from {endpoint.name} goes on past the limit of {limit}. No part of it was used."
    return Stop(Failed(cause, code="too_large"))


def read_pages(endpoint: Endpoint, request: Request, paging: Paging) -> Any:
    """Read every page, and return the first with the rows of all pages in its list."""
    pages = each_page(endpoint, request, paging)
    first, rows = next(pages), None
    for page in pages:
        rows = rows or _Rows(endpoint, paging, first)
        rows.add(page)
    if paging.items:
        _rows_at(endpoint, first.body, paging.items)
    _check_total(endpoint, paging, first, several_pages=rows is not None)
    return first.body


def refuse_first_page(endpoint: Endpoint, body: Any, headers: Mapping[str, str], advice: str) -> None:
    """Stop a read that cannot be paged if its answer says that there is more."""
    signs = Signs(body, headers)
    sign = signs.more(1, guess=True) or (None if signs.says_end(1) else _unmet_total(signs, ""))
    if sign or _next_link(headers):
        raise _more_pages(endpoint, sign.path if sign else "Link", advice)


def doubt_first_page(endpoint: Endpoint, body: Any, headers: Mapping[str, str]) -> None:
    """Stop a POST, which may be a search, if its answer is plainly one page of a list, and no record.

    It may also have been a write, so it is in doubt and has not failed.
    """
    signs = Signs(body, headers)
    if _id_of(body) is not None or not any(signs.lists.values()) or signs.says_end(1):
        return
    sign = signs.more(1, guess=False) or (_unmet_total(signs, "") if signs.counts_a_search() else None)
    if sign or _next_link(headers):
        advice = "Only a GET is paged. Narrow the search, or set paging to false to use one page."
        raise Stop(Unknown(str(_more_pages(endpoint, sign.path if sign else "Link", advice)), resend=False))


def each_page(endpoint: Endpoint, request: Request, paging: Paging) -> Iterator[Page]:
    """Yield each page before working out the next, so that a caller who needs only one is never stopped."""
    first = _read_page(endpoint, request)
    seen, size = {first.url}, first.size

    def read(url: str) -> Page:
        nonlocal size
        if url in seen:
            raise _circle(endpoint)
        if len(seen) >= paging.max_pages:
            raise past_limit(endpoint, f"{paging.max_pages:,} pages (paging.max_pages)")
        seen.add(url)
        page = waiting_out_limits(partial(_read_page, endpoint, replace(request, url=url)), endpoint)
        size += page.size
        if size > response_cap(endpoint):
            raise past_limit(endpoint, f"{response_cap(endpoint):,} bytes")
        return page

    yield first
    yield from (_counted_pages if paging.by in _COUNTED else _linked_pages)(endpoint, paging, first, read)


def _read_page(endpoint: Endpoint, request: Request) -> Page:
    url, reply = perform(endpoint, request)
    body = accepted_body(endpoint, reply, writes=False)
    return Page(url, body, len(reply.body), _next_link(reply.headers), Signs(body, reply.headers))


def _linked_pages(endpoint: Endpoint, paging: Paging, page: Page, read: Callable[[str], Page]) -> Iterator[Page]:
    """Yield the pages after `page`, where each names the next."""
    count = 1
    while not (paging.more and value_at(page.body, paging.more) is False):
        if paging.by == "link":
            fields = page.body if isinstance(page.body, dict) else {}
            mark = page.link or next((fields[key] for key in _NEXT_URL_FIELDS if fields.get(key)), None)
        else:
            mark = value_at(page.body, paging.next)
        if mark is None or mark is False or mark == "":
            if paging.more and value_at(page.body, paging.more):
                raise _more_pages(endpoint, paging.more, _advice(None))
            if sign := page.signs.more(count, guess=paging.by == "link" and count == 1):
                raise _more_pages(endpoint, sign.path, _advice(sign))
            return
        if paging.by == "cursor":
            page = read(_with_parameter(page.url, paging.param, mark))
        else:
            page = read(resolve_url(endpoint, page.url, str(mark), "gave as its next page"))
        count += 1
        yield page


def _counted_pages(endpoint: Endpoint, paging: Paging, page: Page, read: Callable[[str], Page]) -> Iterator[Page]:
    """Yield the pages after `page`, until one is empty or says that it is the last. A short page proves nothing."""
    path, total = _list_path(endpoint, paging, page), page.signs.total()
    rows = list(_rows_at(endpoint, page.body, path))
    count, row_count = 1, len(rows)
    # A total that the first page already meets may be a count of that page alone.
    wanted = total.value if total and total.value > row_count else math.inf
    while rows and row_count < wanted and not _is_last(paging, page, count):
        asked = dict(parse_qsl(page.url.partition("?")[2])).get(paging.param, "")
        number = int(asked) if re.fullmatch(r"[0-9]{1,15}", asked) else None
        if paging.by == "page" and number is None:
            number = page.signs.page_number
        # Some services count from 0. Page 1 skips nothing, and is the first page again if this one does not.
        may_repeat = paging.by == "page" and number is None
        page = read(_with_parameter(page.url, paging.param, (number or 0) + (1 if paging.by == "page" else len(rows))))
        earlier, rows = rows, _rows_at(endpoint, page.body, path)
        if rows != earlier:
            total = page.signs.total()
            count, row_count, wanted = count + 1, row_count + len(rows), max(wanted, total.value if total else 0)
            yield page
        elif not may_repeat:
            raise _circle(endpoint)
    if not rows and (sign := page.signs.more(count, guess=False)) and sign.value is True:
        raise _more_pages(endpoint, sign.path, "Yet the page is empty. No part of the list was used.")


def _is_last(paging: Paging, page: Page, count: int) -> bool:
    if paging.more:
        return value_at(page.body, paging.more) is False
    return page.signs.says_end(count) or (page.signs.has_empty_next() and not page.signs.more(count, guess=False))


class _Rows:
    """Adds later pages' rows to the first page's list. A row that was on an earlier page is not added again."""

    def __init__(self, endpoint: Endpoint, paging: Paging, first: Page) -> None:
        self._endpoint, self._key, self._path = endpoint, paging.key, _list_path(endpoint, paging, first)
        self._rows = _rows_at(endpoint, first.body, self._path)
        self._places: dict[str | int, int] = {}
        self._ids_are_unique, self._likely_key = True, _likely_key(self._rows)
        self._remember(0)

    def add(self, page: Page) -> None:
        start = len(self._rows)
        for row in _rows_at(self._endpoint, page.body, self._path):
            place = None if self._key is False else self._places.get(self._identity(row))
            if place is None:
                self._rows.append(row)
            elif self._key or (self._ids_are_unique and _id_of(row) is not None and row == self._rows[place]):
                self._rows[place] = row
            else:
                raise self._ambiguous(place)
        if len(self._rows) > limits.FAN_OUT_ITEMS:
            raise past_limit(self._endpoint, f"{limits.FAN_OUT_ITEMS:,} items")
        self._remember(start)

    def _remember(self, start: int) -> None:
        for place in range(start, len(self._rows)) if self._key is not False else ():
            if self._places.setdefault(self._identity(self._rows[place]), place) != place:
                self._ids_are_unique = False

    def _identity(self, row: Any) -> str | int:
        """Return a row's id as text, or else a hash of the whole row."""
        found = value_at(row, self._key) if self._key else _id_of(row)
        if found is None and self._key:
            raise Stop(Failed(f'A row from {self._endpoint.name} has no "{self._key}" (paging.key).', code="bad_page"))
        if found is None and self._likely_key and isinstance(row, dict):
            found = row.get(self._likely_key)
        return hash(dumps(row)) if found is None else dumps(found)

    def _ambiguous(self, place: int) -> Stop:
        cause = (
            f"Row {place + 1:,} from {self._endpoint.name} seems to be on two pages, as when a list changes while it "
            "is read. No part of the list was used. Name the field that identifies a row in paging.key, "
            "or set that to false if rows may repeat."
        )
        return Stop(Failed(cause, may_pass=True, code="repeated_row"))


def _id_of(row: Any) -> Any:
    return next((row[key] for key in _ID_FIELDS if row.get(key) is not None), None) if isinstance(row, dict) else None


def _likely_key(rows: list[Any]) -> str:
    """Find a field such as invoice_number that differs on every row. It shows a repeat even if the row has changed."""
    if not rows or not all(isinstance(row, dict) for row in rows):
        return ""
    names = (name for name in rows[0] if _KEY_NAME.search(snake_case(name)))
    return next((name for name in names if len({dumps(row.get(name)) for row in rows}) == len(rows)), "")


def _check_total(endpoint: Endpoint, paging: Paging, first: Page, *, several_pages: bool) -> None:
    """Compare the rows that were read with the number that the first page gave."""
    ended = first.signs.says_end(1) or (paging.more and value_at(first.body, paging.more) is False)
    total = _unmet_total(first.signs, paging.items) if paging.check_total and not ended else None
    if total and several_pages:
        cause = (
            f'The pages from {endpoint.name} hold fewer rows than its "{printable(total.path, 100)}" says, as when a '
            "list changes while it is read. No part of it was used. If that is an estimate, set paging.check_total "
            "to false."
        )
        raise Stop(Failed(cause, may_pass=True, code="more_pages"))
    if total:
        advice = f"{_advice(total)} If that is no count of rows, set paging.check_total to false."
        raise _more_pages(endpoint, total.path, advice)


def _unmet_total(signs: Signs, path: str) -> Field | None:
    total, rows = signs.total(), signs.lists.get(path) or max(signs.lists.values(), key=len, default=[])
    if (
        total
        and 0 < len(rows) < total.value
        and not (total.name in ("total", "count") and is_sum_of(rows, total.value))
    ):
        return total
    return None


def _more_pages(endpoint: Endpoint, sign: str, advice: str) -> Stop:
    cause = f'The answer from {endpoint.name} has more pages, going by its "{printable(sign, 100)}". {advice}'
    return Stop(Failed(cause, code="more_pages"))


def _advice(sign: Field | None) -> str:
    way = '"page", "offset" or "cursor"'
    if sign and isinstance(sign.value, str) and not sign.in_header:
        way = '"url"' if re.match(r"https?://|[/?]", sign.value) else '"cursor" (with paging.param)'
        way += f' and paging.next to "{printable(sign.path, 100)}"'
    return f"Set paging.by to {way}, or set paging to false to read one page."


def _circle(endpoint: Endpoint) -> Stop:
    cause = f"The pages from {endpoint.name} go round in a circle. No part of the list was used."
    return Stop(Failed(cause, code="bad_page"))


def _list_path(endpoint: Endpoint, paging: Paging, first: Page) -> str:
    if paging.items:
        return paging.items
    paths = [path for path in first.signs.lists if "." not in path] or list(first.signs.lists)
    if len(paths) == 1:
        return paths[0]
    advice = "Name its list in paging.items, or set paging to false to read one page."
    raise Stop(Failed(f"The answer from {endpoint.name} has more pages. {advice}", code="more_pages"))


def _rows_at(endpoint: Endpoint, body: Any, path: str) -> list[Any]:
    rows = value_at(body, path)
    if not isinstance(rows, list):
        raise Stop(Failed(f'A page from {endpoint.name} has no list at "{path}".', code="bad_page"))
    return rows


def _with_parameter(url: str, name: str, value: Any) -> str:
    path, _, query = url.partition("?")
    kept = [pair for pair in query.split("&") if pair and unquote_plus(pair.partition("=")[0]) != name]
    return with_query(f"{path}?{'&'.join(kept)}" if kept else path, {name: value})


def _next_link(headers: Mapping[str, str]) -> str | None:
    for target, parameters in _LINK.findall(headers.get("Link", "")):
        relation = _RELATION.search(parameters)
        if relation and "next" in (relation[1] or relation[2] or "").lower().split():
            return str(target)
    return None
