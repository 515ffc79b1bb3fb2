"""Recognise the ways in which an API says that a list goes on past the page in hand."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from engine.actions.bodies import value_at

# Names are compared in lower case, without punctuation.
_TRUE_IF_MORE = re.compile(
    r"(has|is)?(more(data|items|pages?|records|results|rows)?(available|incollection)?|next(page)?|truncated)"
    r"|exceededtransferlimit"
)
# GitHub's says whether a search timed out, so its false is no end.
_ONLY_IF_TRUE = re.compile(r"incompleteresults")
_FALSE_IF_MORE = re.compile(r"done|(is)?last(page)?|endofstream")
_NEXT = re.compile(
    r"(odata)?next(page|records)?(cursor|href|id|key|link|marker|number|offset|range|start|token|uri|url)?"
    r"|continuation(token)?|lastevaluatedkey"
)
# In a record, "next" or "next_id" is more often its neighbour or its next payment.
_SURELY_NEXT = re.compile(r"(odata)?next(page\w*|cursor|link|recordsurl|\w*token)|sforcelocator")
# Some services send these with every page, the last included, and a record may have a field of such a name.
_MAYBE_NEXT = re.compile(r"(end|after)?cursor|after(url)?|offset|continue|marker|scrollid|pagetoken")
_PAGE_COUNT = re.compile(r"(total|nb|num|numberof)?pages|(total)?pagecount|totalpage|lastpage")
_PAGE_NUMBER = re.compile(r"(current)?page(number|no|num)?")
_TOTAL = re.compile(
    r"total(count|elements|entries|hits|items|objects|records|results|rows|size)?|(odata)?count|nbhits|numfound"
    r"|total(item|record|result|row)s?count"
)
_SKIPPED = re.compile(r"offset|skip|start|startat")
# What stands under these is about the list, even beside an id: Xero gives every answer one.
_ABOUT_PAGES = ("pagination", "paging", "pageinfo")
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_HEADER_PREFIX = re.compile(r"x-(wp-|ms-|pagination-)?", re.IGNORECASE)
_RANGE = re.compile(r"(?!bytes)(?:\w+[ =])?(\d+)-\d+/(\d+)")
_DEEPEST = 6
_MOST_FIELDS = 200  # an object with more is data by key, and no envelope


class Field(NamedTuple):
    path: str  # dotted, or a header's name
    name: str
    value: Any
    in_record: bool = False  # it stands beside an id or below one, as an order's total does
    in_header: bool = False


class Signs:
    """What one page says of the rest of its list. Rows are not looked into."""

    def __init__(self, page: Any, headers: Mapping[str, str]) -> None:
        self._fields = [*_body_fields(page, "", False), *_header_fields(headers)]
        lists = {field.path: field.value for field in self._fields if isinstance(field.value, list)}
        self.lists: dict[str, list[Any]] = {"": page} if isinstance(page, list) else lists

    def _named(self, pattern: re.Pattern[str], *, in_records: bool = False) -> list[Field]:
        return [field for field in self._fields if pattern.fullmatch(field.name) and in_records >= field.in_record]

    def _number(self, pattern: re.Pattern[str]) -> Field | None:
        """Find the largest whole number whose name matches: beside a `total`, a `count` is that of the page."""
        numbered = [field._replace(value=_whole(field.value)) for field in self._named(pattern)]
        return max((field for field in numbered if field.value is not None), key=lambda f: f.value, default=None)

    def _flags(self, pages_read: int) -> list[tuple[Field, bool]]:
        """List each field that says outright whether there is more."""
        worded = map(_as_boolean, self._named(_TRUE_IF_MORE, in_records=True))
        flags = [(field, field.value) for field in worded]
        flags += [(field, field.value is False) for field in self._named(_FALSE_IF_MORE)]
        flags = [(field, more) for field, more in flags if isinstance(field.value, bool)]
        flags += [(field, True) for field in self._named(_ONLY_IF_TRUE) if field.value is True]
        if pages := self._number(_PAGE_COUNT):
            flags.append((pages, pages.value > max(pages_read, self.page_number or 0)))
        return flags

    @property
    def page_number(self) -> int | None:
        field = self._number(_PAGE_NUMBER)
        return field.value if field else None

    def says_end(self, pages_read: int) -> bool:
        flags = self._flags(pages_read)
        return bool(flags) and not any(more for _, more in flags)

    def has_empty_next(self) -> bool:
        fields = self._named(_NEXT)
        return bool(fields) and not any(_is_mark(field.value) for field in fields)

    def more(self, pages_read: int, *, guess: bool) -> Field | None:
        """Find the field that best shows that there is more. With `guess`, a bare cursor counts too."""
        if self.says_end(pages_read):
            return None
        if not self.lists:  # such as a page of CSV
            return next((one for one in self._named(_SURELY_NEXT) if one.in_header and _is_mark(one.value)), None)
        marks = [*self._named(_NEXT), *self._named(_SURELY_NEXT, in_records=True)]
        found = [field for field in marks if _is_mark(field.value)]
        found += [field for field, more in self._flags(pages_read) if more]
        if guess and not self.has_empty_next():
            cursors = (field for field in self._named(_MAYBE_NEXT) if isinstance(field.value, str) and field.value)
            found += [field for field in cursors if field.name != "offset" or _whole(field.value) is None]
        return found[0] if found else None

    def counts_a_search(self) -> bool:
        """Whether a total here counts matches: it stands beside a place in the list, or is Elasticsearch's."""
        return bool(self._number(_SKIPPED) or self._number(_PAGE_NUMBER)) or "hits.hits" in self.lists

    def total(self) -> Field | None:
        """Return the total, as the number of rows from this page on."""
        total, skipped = self._number(_TOTAL), self._number(_SKIPPED)
        return total._replace(value=total.value - skipped.value) if total and skipped else total


def is_sum_of(rows: list[Any], total: int) -> bool:
    """Whether `total` is the sum of a column, and so no count of rows."""
    columns = [name for name, value in rows[0].items() if _is_number(value)] if isinstance(rows[0], dict) else []
    cells: Iterator[list[Any]] = ([value_at(row, name) for row in rows] for name in columns if name != "id")
    return any(all(map(_is_number, column)) and sum(column) == total for column in cells)


def _as_boolean(field: Field) -> Field:
    """Read a flag written as text or as 0 or 1. Under a name such as `next_page`, a number is a page's."""
    if isinstance(field.value, str | int) and not field.name.startswith("next"):
        return field._replace(value=_BOOLEANS.get(str(field.value).lower(), field.value))
    return field


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e18


def _is_mark(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_is_mark, value.values()))
    return isinstance(value, int | str) and value not in (0, -1, "", "0", "-1", "null")


def _whole(value: Any) -> int | None:
    value = value.get("value") if isinstance(value, dict) else value  # Elasticsearch's total
    return int(value) if isinstance(value, int | str) and re.fullmatch(r"[0-9]{1,15}", str(value)) else None


def _plain(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.lower())


def _body_fields(value: Any, prefix: str, in_record: bool, depth: int = 0) -> Iterator[Field]:
    if not isinstance(value, dict) or depth > _DEEPEST or len(value) > _MOST_FIELDS:
        return
    in_record = in_record or "id" in value or "Id" in value
    for key, child in value.items():
        path = prefix + key
        if key in ("links", "link", "_links") and isinstance(child, list):
            for index, link in enumerate(child):
                if isinstance(link, dict) and "next" in (link.get("rel"), link.get("relation")):
                    target = "href" if "href" in link else "url"
                    yield Field(f"{path}.{index}.{target}", "nextlink", link.get(target), in_record)
        else:
            yield Field(path, _plain(key), child, in_record)
            yield from _body_fields(child, f"{path}.", in_record and _plain(key) not in _ABOUT_PAGES, depth + 1)


def _header_fields(headers: Mapping[str, str]) -> Iterator[Field]:
    for header, value in headers.items():
        if header.lower() == "content-range" and (found := _RANGE.fullmatch(value)):
            yield Field(header, "total", found[2], in_header=True)
            yield Field(header, "offset", found[1], in_header=True)
        else:
            name = _plain(_HEADER_PREFIX.sub("", header, 1))
            yield Field(header, name, {"true": True, "false": False}.get(value.lower(), value), in_header=True)
