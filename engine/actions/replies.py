"""The provider's own answer to a call, caught on its way to the action and made fit to give to a program."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from urllib.parse import urljoin

from engine.actions.addresses import target_of
from engine.actions.secrets import hide, hide_in_bytes
from engine.actions.transport import Reply
from engine.core.data import dumps

# Cookies, challenges and whatever else belongs to the real credential stay behind.
_PASSED_HEADERS = re.compile(
    r"content-(type|disposition|language)|retry-after(-ms)?|(x-)?request-id|(x-)?rate-?limit.*|etag|last-modified"
    r"|link|location|stripe-(version|should-retry)|x-(total|page|per-page|next-page|prev-page)[\w-]*"
)
_caught: ContextVar[list[Reply] | None] = ContextVar("caught", default=None)


@contextmanager
def catching_replies() -> Iterator[list[Reply]]:
    """Collect, in this thread, the answers to writes and the refusals of reads."""
    token = _caught.set(replies := list[Reply]())
    try:
        yield replies
    finally:
        _caught.reset(token)


def note_reply(reply: Reply, *, writes: bool) -> None:
    if (replies := _caught.get()) is not None and (writes or reply.status >= 400):
        replies.append(reply)


def passed_headers(headers: Mapping[str, str], secret: str) -> dict[str, str]:
    passed = {name.lower(): value for name, value in headers.items() if _PASSED_HEADERS.fullmatch(name.lower())}
    return {name: " ".join(hide(value, secret).split()) for name, value in passed.items()}


def without_secret(reply: Reply, secret: str) -> Reply:
    if reply.status == 401:  # providers quote both ends of a key that they refuse
        said = {"message": "The provider does not accept the connection's secret.", "code": "invalid_api_key"}
        return json_reply(401, {"error": said | {"type": "invalid_request_error"}})
    return Reply(reply.status, passed_headers(reply.headers, secret), hide_in_bytes(reply.body, secret))


def json_reply(status: int, value: object) -> Reply:
    return Reply(status, {"content-type": "application/json"}, dumps(value).encode())


def with_links_through(gateway: str, base_url: str, asked: str, headers: Mapping[str, str]) -> dict[str, str]:
    """Point a redirect and the links to other pages back at the gateway. A client would take its key anywhere else."""

    def through(reference: str) -> str:
        with suppress(ValueError):
            target = target_of(base_url, urljoin(asked, reference).partition("#")[0])
            return gateway + target[len(target_of(base_url, base_url).rstrip("/")) :]
        return ""

    found = dict(headers)
    if (location := found.pop("location", None)) and through(location):
        found["location"] = through(location)
    links = re.findall(r"<([^>]*)>([^<]*)", found.pop("link", ""))
    if kept := [f"<{through(url)}>{rest.rstrip(', ')}" for url, rest in links if through(url)]:
        found["link"] = ", ".join(kept)
    return found
