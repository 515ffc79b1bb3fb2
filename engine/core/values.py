"""Check the values in a workflow or its inputs, and name them in messages."""

import difflib
import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from typing import Any, Self

from engine.core import limits
from engine.core.data import printable
from engine.core.errors import Invalid, Problem

MOST_PROBLEMS = 1000
TOO_DEEP = f"lists and objects are nested deeper than the limit of {limits.NESTING}."
TOO_LARGE = f"it is larger than the limit of {limits.INPUT_BYTES >> 20} MB."
_UNSENDABLE = re.compile("[\0\ud800-\udfff]")
_CODE_FENCE = re.compile(r"\A```\w*(?=[\r\n])|(?<=[\r\n])```\s*\Z")
_DEEPEST_STORED = 2 * limits.NESTING  # data at the limit, inside a template at the limit
_LONGEST_INTEGER = 10**4000  # Python itself refuses to write a whole number of more than 4,300 digits


class LongNumber(float):
    """A number written with more digits than a float holds. Money is read from `text`, so it is never rounded."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = str(text)
        return number


def read_float(text: str) -> float:
    """Parse a decimal literal, as a `LongNumber` if a float would round it."""
    number = float(text)
    if repr(number) == text or not math.isfinite(number):
        return number
    try:
        return number if Decimal(repr(number)) == Decimal(text) else LongNumber(text)
    except ArithmeticError:  # an exponent that not even Decimal holds
        return LongNumber(text)


def shown(value: object) -> str:
    """Quote a value for a message."""
    if isinstance(value, Mapping):
        return "an object"
    if isinstance(value, list | tuple):
        return "a list"
    if isinstance(value, LongNumber):
        return printable(value.text, 60)
    if isinstance(value, str):
        return printable(json.dumps(value if len(value) <= 60 else f"{value[:59]}…", ensure_ascii=False))
    if isinstance(value, int) and abs(value) >= 10**60:
        return "a number of more than 60 digits"
    return printable(json.dumps(value, default=str), 60)


def is_whole(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def item_place(rows: object, position: int) -> str:
    """Name an item's place: `refunds.csv, row 14` as a spreadsheet counts, or `item 13` in any other list, from 1."""
    if hasattr(rows, "place_of"):
        return str(rows.place_of(position))
    numbers = getattr(rows, "row_numbers", None)
    if numbers is None:
        return f"item {position + 1}"
    return join_place(getattr(rows, "source", ""), f"row {numbers[position]}")


def join_place(*parts: str) -> str:
    return ", ".join(part for part in parts if part)


def at_node(node: str, cause: str, *where: str) -> Problem:
    return Problem(join_place(f'node "{node}"', *where), cause, node)


def in_node(node: str, error: Invalid, *where: str) -> Invalid:
    """Return the same problems, placed in a node."""
    return Invalid(
        each if each.node else replace(at_node(node, each.cause, *where, each.place), line=each.line)
        for each in error.problems
    )


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """Normalise a name, so that `amount_cents`, `amountCents` and `Amount-Cents` are one."""
    return re.sub(r"[\s_-]", "", name.lower())


def snake_case(text: str) -> str:
    return "_".join(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", text).lower()))


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower = {each.lower(): each for each in known}
    found = difflib.get_close_matches(name[:200].lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[found[0]] if found else None


def suggestion(name: str, known: Iterable[str]) -> str:
    near = nearest(name, known)
    return f" Did you mean {shown(near)}?" if near else ""


def without_code_fence(text: str) -> str:
    """Blank the ``` lines around text that was copied from a chat or a README. Line numbers stay as they were."""
    return _CODE_FENCE.sub("", text) if text.startswith("```") else text


def syntax_advice(text: str, line: int) -> str:
    """Name the usual reasons why a file does not parse, which a parser's own words do not."""
    lines = text.split("\n", line + 1)[: line + 1]
    here, before = lines[:line][-1], "".join(lines[:line][-2:])
    around = before + "".join(lines[line:])  # some versions of Python blame the comma's line, and some the bracket's
    for found, advice in (
        (here.startswith("```"), "Remove the ``` lines around it."),
        (here.lstrip().startswith(("//", "/*", "#")), "Comments need a YAML file, and start with #."),
        (re.search(r",\s*+[\]}]", around), "Remove the comma before the closing bracket."),
        ("\u00a0" in before, "There is a no-break space here or just before: type an ordinary one."),
        (re.search("[“”]", here), "Use straight quotes."),
        (here.lstrip(" ").startswith("\t") and text.lstrip()[0] not in "{[", "Indent with spaces, not tabs."),
    ):
        if found:
            return f" {advice}"
    return ""


def check_size(value: Any, place: str) -> None:
    """Refuse what would be too large or too deep to store. Templates can repeat a value many times at no cost."""
    weighed: dict[int, tuple[int, int]] = {}

    def weigh(part: Any, depth: int) -> tuple[int, int]:
        """Return about how many bytes it takes, and how many levels."""
        if id(part) not in weighed:
            size, levels = sum(map(len, part)) if isinstance(part, dict) else 0, 0
            for inner in part.values() if isinstance(part, dict) else part:
                if not isinstance(inner, dict | list):
                    size += len(inner) + 1 if isinstance(inner, str) else 1
                elif depth >= _DEEPEST_STORED:
                    raise Invalid([Problem(place, TOO_DEEP)])
                else:
                    inner_size, inner_levels = weigh(inner, depth + 1)
                    size, levels = size + inner_size + 1, max(levels, inner_levels)
            weighed[id(part)] = size, levels + 1
        return weighed[id(part)]

    size, levels = weigh([value], 0)
    if size > limits.INPUT_BYTES or levels > _DEEPEST_STORED:
        raise Invalid([Problem(place, TOO_LARGE if size > limits.INPUT_BYTES else TOO_DEEP)])


def check_value(value: Any, place: str) -> list[Problem]:
    """Name what JSON or a provider could not carry. Large whole numbers are kept."""
    return [Problem(join_place(place, where), cause) for where, cause in _faults(value, 0)]


def _faults(value: Any, depth: int) -> list[tuple[str, str]]:
    """List a value's faults. Places are worded on the way back out, so that clean data costs no text."""
    if isinstance(value, str):
        found = _UNSENDABLE.search(value)
        if found is None:
            return []
        what = "a NUL character" if found[0] == "\0" else "a lone surrogate, which is half of a character"
        return [("", f"{shown(value)} holds {what}. Remove it.")]
    if value is None:
        return []
    if isinstance(value, int):
        return [] if abs(value) < _LONGEST_INTEGER else [("", "a number has more than 4,000 digits. Write it as text.")]
    if isinstance(value, float):
        return [] if math.isfinite(value) else [("", f"{shown(value)} is not a number that JSON can hold.")]
    if not isinstance(value, dict | list):
        return [("", f"a {type(value).__name__} is not a JSON value.")]
    if depth >= limits.NESTING:
        return [("", TOO_DEEP)]
    faults: list[tuple[str, str]] = []
    keyed = isinstance(value, dict)
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        inside = _faults(inner, depth + 1)
        if keyed:
            inside += _faults(key, depth) if isinstance(key, str) else [("", "a key must be text.")]
        if inside:
            name = printable(str(key), 60) if keyed else item_place(value, key)
            faults += [(name if cause is TOO_DEEP else join_place(name, where), cause) for where, cause in inside]
            if len(faults) >= MOST_PROBLEMS:
                break
    return faults


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


def members(value: Any) -> dict[Any, Any]:
    """Return an object's values by name, or a list's by index. Any other value has none."""
    return value if isinstance(value, dict) else dict(enumerate(value)) if isinstance(value, list) else {}
