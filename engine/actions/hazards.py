"""What an approver should be told of one call: whom it names, and signs that it deletes or was filled in wrongly."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from engine.core.values import plain_name, shown, snake_case

# By a flag's kind, what the call does, as the end of a sentence that begins with the calls' names.
Hazards = dict[str, str]

DELETES: Hazards = {"deletes": "would delete data"}
_DELETING = re.compile(r"(?<![a-z])(delete|destroy|purge|erase|wipe|truncate)(?![a-z])")
# The likelier first.
_PAYEE_NAMES = (
    *("to", "recipient", "payee", "beneficiary", "customer", "customerid", "vendor", "vendorid", "supplier"),
    *("supplierid", "employee", "employeeid", "user", "userid", "email", "phone", "iban", "accountnumber"),
    *("destination", "accountid", "account"),
)
# Each starts with plain text, which is many times quicker to search for than their alternation.
_LEFTOVERS = (r"\{\{ ?\w[\w. ]{0,60}\}\}", r"#(?:N/A|REF!|VALUE!|NAME\?|DIV/0!)", r"\[object Object\]")
_LEFTOVERS_IN_PROSE = (
    r"\{[a-zA-Z_]{3,30}\}",
    r"\[(?i:(?:first ?|your |customer )?name|date|amount|link|insert\b[^\]]{0,40}|todo|tbd)\]",
    r"\*\|\w{1,30}\|\*",
    r"Lorem ipsum",
    r"TODO\b",
    r"undefined\b",
    r"NaN\b",
    *(rf"{greeting} +(?:None|null)?[,!]" for greeting in ("Dear", "Hi", "Hello")),
)
_SECRETS = (r"k_live_\w{8}", r"AKIA[0-9A-Z]{16}", r"-----BEGIN [A-Z ]*PRIVATE KEY", r"ghp_\w{20}", r"xox[bp]-\d")
_leftovers, _leftovers_in_prose, _secrets = (
    [*map(re.compile, each)] for each in (_LEFTOVERS, _LEFTOVERS_IN_PROSE, _SECRETS)
)


@lru_cache(maxsize=256)
def says_delete(name: str) -> bool:
    """Whether an action's id, or the last part of a path, has a word for deleting."""
    return bool(_DELETING.search(snake_case(name)))


def named_payee(args: Any) -> list[str]:
    """Find whom a call is for by the names of its fields, at any depth."""
    found = min(_payees(args), default=None, key=lambda ranked: ranked[0])
    return [found[1]] if found else []


@lru_cache(maxsize=1024)
def _rank(name: str) -> int | None:
    return _PAYEE_NAMES.index(plain) if (plain := plain_name(name)) in _PAYEE_NAMES else None


def _payees(value: Any) -> Iterator[tuple[int, str]]:
    for name, child in value.items() if isinstance(value, Mapping) else ():
        if isinstance(child, dict):
            yield from _payees(child)
        elif type(child) in (str, int) and child != "" and (rank := _rank(name)) is not None:
            yield rank, str(child)


def leftovers_in(text: str, *, prose: bool = False) -> Hazards:
    """Look for what a template or a spreadsheet left behind, and in a message also for a secret key."""
    found: Hazards = {}
    for pattern in _leftovers_in_prose if prose else _leftovers:
        if leftover := pattern.search(text):
            found["unfilled"] = f"would say {shown(leftover[0])}, which looks unfinished"
            break
    if prose and any(pattern.search(text) for pattern in _secrets):
        found["secret"] = "would give away what looks like a secret key"
    return found
