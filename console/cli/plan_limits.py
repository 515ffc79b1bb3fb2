"""Check a plan against the limits that a pipeline gives: `--max-spend` and `--max-count`."""

import re
from collections.abc import Iterator, Sequence

from engine.core.errors import Invalid, Problem
from engine.core.money import currency_code, format_money, format_spend, parse_amount
from engine.core.values import shown
from engine.planning.plan import Plan
from engine.planning.wording import count_words, noun_of

_LIMIT = re.compile(r"\s*(\S+?)\s*([A-Za-z]{3})?\s*")


def over_limits(plan: Plan, *, max_spend: Sequence[str] = (), max_count: int | None = None) -> list[str]:
    """Say why the plan may not fit. An unknown figure does not fit, and nor does a currency that has no limit."""
    found = []
    if max_count is not None and (plan.count.value is None or plan.count.value > max_count):
        found.append(f"The plan has {count_words(plan.count, noun_of(plan))}, and the limit is {max_count:,}.")
    if max_spend:
        found += _overspent(plan, _read_limits(max_spend))
    return found


def _overspent(plan: Plan, allowed: dict[str, int]) -> Iterator[str]:
    if plan.spend.value is None:
        yield f"The plan's spend is unknown, and the limit is {format_spend(allowed)}."
        return
    verb = "spends" if plan.spend.kind == "exact" else "may spend"
    for code, minor in plan.spend.value.items():
        if minor > allowed.get(code, 0):
            limit = (
                f"the limit is {format_money(allowed[code], code)}" if code in allowed else f"{code} has no limit set"
            )
            yield f"The plan {verb} {format_money(minor, code)}, and {limit}."


def _read_limits(texts: Sequence[str]) -> dict[str, int]:
    allowed: dict[str, int] = {}
    for code, minor in map(_read_limit, texts):
        if code in allowed:
            raise Invalid([Problem("--max-spend", f"It is given twice for {code}.")])
        allowed[code] = minor
    return allowed


def _read_limit(text: str) -> tuple[str, int]:
    found = _LIMIT.fullmatch(text)
    try:
        if found is None:
            raise ValueError(f'{shown(text)} is not a limit. Write one like "500.00" or "500 EUR".')
        code = currency_code(found[2] or "USD")
        return code, 0 if re.fullmatch(r"0+(\.0+)?", found[1]) else parse_amount(found[1], code)
    except ValueError as error:
        raise Invalid([Problem("--max-spend", str(error))]) from None
