"""A program's HTTP request, read strictly, and the protocol by which a catalog action recognises one as its own."""

import json
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, NoReturn
from urllib.parse import parse_qsl, quote, unquote

from engine.actions.addresses import check_path
from engine.actions.protocol import Action, BadArgument
from engine.core.data import Json
from engine.core.values import check_value, shown

FORM, JSON = "application/x-www-form-urlencoded", "application/json"
# Servers differ on these, so a path that has one may not be the path that was checked.
_UNCLEAR_IN_A_PATH = re.compile(r"[/\\;%?#\x00-\x1f\x7f]")
_METHOD_OVERRIDE = re.compile(r"[_$]+(http)?method|x?[-_]?(http[-_]?)?method[-_]?override|x[-_]http[-_]method", re.I)
_MOST_FIELDS = 10_000

# Reads a path of the connection, and gives the object that is there.
Reader = Callable[[str], Json]


@dataclass(frozen=True)
class Incoming:
    """A program's request, with `path` and `query` as sent. Reading a part that is ambiguous raises."""

    method: str
    path: str
    query: str
    headers: Mapping[str, str]  # names in lower case
    body: bytes

    @cached_property
    def segments(self) -> tuple[str, ...]:
        """The path's parts, decoded. A slash at its end makes none."""
        check_path(self.path)
        try:
            parts = tuple(unquote(part, errors="strict") for part in self.path.removesuffix("/").split("/")[1:])
        except UnicodeDecodeError:
            raise BadArgument("path", "it is not UTF-8") from None
        if not self.path.isascii() or any(not part.strip(". ") or _UNCLEAR_IN_A_PATH.search(part) for part in parts):
            raise BadArgument("path", "a part of it is empty, or holds a slash, a semicolon or an escape")
        return parts

    @property
    def clean_path(self) -> str:
        """The path that is sent on, built from the parts that were checked."""
        parts = "".join(f"/{quote(part, safe='@:,=+$!*()')}" for part in self.segments)
        return parts + "/" * self.path.endswith("/")

    def check_read(self) -> None:
        if self.body:
            raise BadArgument("body", f"a {self.method} has none")
        _refuse_override(name for name, _ in parse_qsl(self.query.replace(";", "&"), keep_blank_values=True))

    @cached_property
    def query_fields(self) -> Json:
        return _fields(self.query.encode("latin-1"), "query")

    @cached_property
    def content_type(self) -> str:
        kind, _, parameters = self.headers.get("content-type", "").lower().partition(";")
        if parameters.strip().replace('"', "") not in ("", "charset=utf-8", "charset=utf8"):
            raise BadArgument("Content-Type", "only UTF-8 is understood")
        return kind.strip()

    @property
    def is_form(self) -> bool:
        return bool(self.body) and self.content_type == FORM

    @cached_property
    def data(self) -> Any:
        """The body: a form's fields, a JSON value, or None if it is empty."""
        if not self.body:
            return None
        if self.is_form:
            if self.query:
                raise BadArgument("query", "servers differ on whether it or the form wins, so send only the form")
            if self.body.lstrip()[:1] in (b"{", b"["):
                raise BadArgument("Content-Type", f"it says that the body is a form. For JSON, send {JSON}")
            return _fields(self.body, "body")
        if not re.fullmatch(r"application/([\w.-]+\+)?json", self.content_type):
            raise BadArgument("Content-Type", f"only {JSON} and {FORM} are understood")
        value = _json(self.body)
        if isinstance(value, dict):
            _refuse_override(value)
            if both := sorted(value.keys() & self.query_fields.keys()):
                raise BadArgument(both[0], "it is both in the query and in the body")
        return value


def _refuse_override(names: Iterable[str]) -> None:
    for name in names:
        if _METHOD_OVERRIDE.fullmatch(name.strip()):
            raise BadArgument(name, "it could change the request's method")


def _fields(encoded: bytes, place: str) -> Json:
    """Parse a query or a form. Only a name that ends in [] may be repeated."""
    try:
        pairs = parse_qsl(encoded.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MOST_FIELDS)
    except ValueError:
        raise BadArgument(place, f"it is not UTF-8, or has more than {_MOST_FIELDS:,} fields") from None
    _refuse_override(name for name, _ in pairs)
    lists: dict[str, list[str]] = {}
    for name, value in pairs:
        if name.endswith("[]"):
            lists.setdefault(name, []).append(value)
    return _once_each([pair for pair in pairs if pair[0] not in lists]) | lists


def _once_each(pairs: list[tuple[str, Any]]) -> Json:
    fields: Json = {}
    for name, value in pairs:
        if name in fields:
            raise BadArgument(shown(name), "it is given twice")
        fields[name] = value
    return fields


def _exact(text: str) -> float:
    if Decimal(repr(number := float(text))) != Decimal(text):
        raise BadArgument("body", f"the number {shown(text)} would not be sent on exactly; send it as text")
    return number


def _no_constant(text: str) -> NoReturn:
    raise ValueError(text)


def _json(body: bytes) -> Any:
    try:
        value = json.loads(body.decode(), object_pairs_hook=_once_each, parse_float=_exact, parse_constant=_no_constant)
    except BadArgument:
        raise
    except (ValueError, ArithmeticError, RecursionError):
        raise BadArgument("body", "it is not JSON in UTF-8") from None
    if problems := check_value(value, "body"):
        raise BadArgument(problems[0].place, problems[0].cause.removesuffix("."))
    return value


class Served(Action):
    """An action that the gateway can offer to a program."""

    @abstractmethod
    def answer(self, args: Json, result: Any) -> Any:
        """Word a result as the provider would, for a rehearsal or where the provider's own answer was lost."""


class Routed(Served):
    """An action that a program can call by the provider's own API.

    The request is never passed on. The action makes its own from the arguments, so what is sent is what was priced.
    """

    @abstractmethod
    def is_route_of(self, method: str, segments: tuple[str, ...]) -> bool:
        """Whether a request to this path is this action's, whatever it holds."""

    @abstractmethod
    def arguments_of(self, request: Incoming, read: Reader) -> Json:
        """Read a request to its route. Raise `BadArgument` for one that sending these arguments would not honour."""
