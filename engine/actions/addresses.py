"""Parse URLs, and check that they lie under a connection's address. Nothing else can be called."""

import ipaddress
import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

import idna

from engine.actions.protocol import BadArgument

_PORTS = {"http": 80, "https": 443}
_KEPT_AS_WRITTEN = "/%:@!$&'()*+,;=?[]"
_UNSAFE = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]")
# Some servers read a backslash as a slash, and drop what follows a semicolon.
_DOT_SEGMENT = re.compile(r"(?:^|[/\\])\.\.?(?:$|[/\\;])")


class Address(NamedTuple):
    scheme: str
    host: str
    port: int
    path: str
    query: str

    @property
    def origin(self) -> tuple[str, str, int]:
        return self.scheme, self.host, self.port


def parse_url(url: str, name: str = "url") -> Address:
    if _UNSAFE.search(url):
        raise BadArgument(name, "it holds a control character or a backslash")
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise BadArgument(name, "its host or port cannot be read") from None
    if parts.scheme not in _PORTS or not parts.hostname or " " in parts.netloc:
        raise BadArgument(name, "it must start with http:// or https:// and name a host")
    if "@" in parts.netloc:
        raise BadArgument(name, "it must not hold a user or password; those belong in the connection's secret")
    if _DOT_SEGMENT.search(unquote(unquote(parts.path))):
        raise BadArgument(name, 'it has "." or ".." as a part of its path')
    host = ascii_host(parts.hostname, name)
    return Address(parts.scheme, host, _PORTS[parts.scheme] if port is None else port, *parts[2:4])


def ascii_host(host: str, name: str) -> str:
    """Encode a host for DNS. Python's own codec follows IDNA 2003, which turns straße into another domain, strasse."""
    try:
        return host.lower() if host.isascii() else idna.encode(host, uts46=True).decode()
    except UnicodeError:
        raise BadArgument(name, "its domain is not a valid international name") from None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse_proxy(url: str) -> tuple[Address, str]:
    """Return a proxy's address, and the user that it names, if any."""
    user, address = "", url
    if found := re.fullmatch(r"(\w+://)(.*)@(.*)", url):
        user, address = found[2], found[1] + found[3]
    if ":" in user:
        raise BadArgument("proxy", "options are not encrypted, so name only the user here, and give its password apart")
    proxy = parse_url(address, "proxy")
    if proxy.scheme != "http":
        raise BadArgument("proxy", "it must start with http://")
    return proxy, unquote(user)


@lru_cache(maxsize=256)
def parse_base(base_url: str) -> Address:
    base = parse_url(base_url, "address")
    if "?" in base_url or "#" in base_url:
        raise BadArgument("address", "it must not have a query or a fragment")
    return base._replace(path=base.path.rstrip("/"))


def target_of(base_url: str, url: str) -> str:
    """Return the path and query to request. Raise `BadArgument` unless `url` is under the connection's address."""
    base, wanted = parse_base(base_url), parse_url(url)
    if wanted.origin != base.origin or not f"{wanted.path}/".startswith(f"{base.path}/"):
        raise BadArgument("url", f"it is not under the connection's address, {base_url}")
    return quote((wanted.path or "/") + (f"?{wanted.query}" if wanted.query else ""), safe=_KEPT_AS_WRITTEN)


def is_under(base_url: str, url: str) -> bool:
    try:
        target_of(base_url, url)
    except BadArgument:
        return False
    return True


def join_path(base_url: str, path: str) -> str:
    return base_url.rstrip("/") + (path if path[:1] in ("", "/", "?") else f"/{path}")


def check_path(path: str, name: str = "path") -> None:
    if re.match(r"[A-Za-z][\w+.-]*://|//", path):
        raise BadArgument(name, "it must be a path under the connection's address, not a whole URL")
    if "#" in path:
        raise BadArgument(name, 'a "#" would cut the path short; write it as %23')
    parse_url(join_path("http://connection", path), name)
