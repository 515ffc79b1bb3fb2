"""Checks of a list's amounts and currencies, and the figures that sum them up."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from heapq import nlargest
from itertools import count, pairwise

from engine.admission.findings.listing import CEILING, Column, Flag, Listing
from engine.core.data import Json
from engine.core.money import currency_code, exponent, format_money

TIMES_TYPICAL = 5
_SLIPPED_A_DIGIT = 20  # a gap this wide is suspect however many items lie beyond it
_TINY = 50
_TOP, BINS = 3, 8


def by_currency(listing: Listing) -> dict[str, list[int]]:
    """Group the places of the items that have a price."""
    groups = defaultdict[str, list[int]](list)
    for place, code in enumerate(listing.currencies):
        if listing.amounts[place]:
            groups[code].append(place)
    return dict(sorted(groups.items()))


def least_outlier(ordered: Sequence[float]) -> float | None:
    """Find the least value that stands apart above the rest. A long tail, or a dearer plan that many have, does not."""
    size = len(ordered)
    low, typical, high = ordered[(size - 1) // 4], ordered[(size - 1) // 2], ordered[3 * (size - 1) // 4]
    fence = high * (high / low) ** 3  # Tukey's far fence, on a scale of ratios
    for place in range(bisect_left(ordered, TIMES_TYPICAL * typical), size):
        value, below = ordered[place], ordered[place - 1]
        few = size >= 4 and size - place <= max(1, size // 10)
        if value >= _SLIPPED_A_DIGIT * below or (few and value > below and value >= min(3 * below, fence)):
            return value
    return None


def _outliers(
    listing: Listing, places: Sequence[int], values: Sequence[float], say: Callable[[float], str], what: str = ""
) -> Iterator[Flag]:
    ordered = sorted(values[place] for place in places)
    if len(ordered) < 2:
        return
    typical = ordered[(len(ordered) - 1) // 2]
    if least := least_outlier(ordered):
        found = [place for place in places if values[place] >= least]
        top = max(found, key=values.__getitem__)
        more = f" {len(found) - 1:,} more {'is' if len(found) == 2 else 'are'} far above it too." if found[1:] else ""
        size = f"{say(values[top])}, {values[top] / typical:,.0f} times the typical {say(typical)}"
        yield listing.flag("outlier", found, f"{listing.label(top)}: {what}{size}.{more}")
    small = [place for place in places if values[place] * _TINY <= typical]
    if small and not what and ordered[len(small)] >= 10 * ordered[len(small) - 1]:
        low = min(small, key=values.__getitem__)
        only = f"{listing.label(low)} is only {say(values[low])}"
        yield listing.flag("tiny", small, f"{listing.some(len(small))} far below the typical {say(typical)}: {only}.")


def check_amounts(listing: Listing) -> Iterator[Flag]:
    groups = by_currency(listing)
    for code, places in groups.items():
        yield from _outliers(listing, places, listing.amounts, lambda minor: format_money(int(minor), code))  # noqa: B023
    yield from _odd_currencies(listing, groups)
    for column in listing.columns:
        if column.is_argument and _is_a_quantity(column, priced=bool(groups)):
            places = [place for place, number in enumerate(column.numbers) if number > 0]
            yield from _outliers(listing, places, column.numbers, _writing(listing, column), f'"{column.name}" is ')
        elif groups and not column.is_argument:
            yield from _against_its_row(listing, column)
    if not groups and (stated := _currency_column(listing)):
        named = defaultdict[str, list[int]](list)
        for place, key in enumerate(stated.keys):
            named[stated.words.get(key, "").strip().upper()[:10] or "no currency"].append(place)
        yield from _odd_currencies(listing, named)


def _is_a_quantity(column: Column, *, priced: bool) -> bool:
    words = {
        "percent",
        "discount",
        "quantity",
        "qty",
        "credit",
        "credits",
        "points",
        "days",
        "months",
        "seats",
        "total",
    }
    return not priced if column.is_money else not words.isdisjoint(column.plain.split())


def _currency_column(listing: Listing) -> Column | None:
    return next((column for column in listing.columns if column.is_argument and "currency" in column.plain), None)


def _writing(listing: Listing, column: Column) -> Callable[[float], str]:
    """Choose how to write a field's numbers. They are money only where its name and the call say which."""
    named = _currency_column(listing)
    if "cents" in column.plain and named and len(named.words) == 1:
        with suppress(ValueError):
            code = currency_code(*named.words.values())
            return lambda minor: format_money(round(minor), code)
    return lambda number: f"{number:,.2f}".removesuffix(".00")


def _odd_currencies(listing: Listing, groups: dict[str, list[int]]) -> Iterator[Flag]:
    usual = max(groups, key=lambda code: len(groups[code]), default="")
    for code, places in groups.items():
        if code != usual and len(places) <= max(1, len(listing) // 10) and len(groups[usual]) >= 2 * len(places):
            first = listing.label(places[0]) + (f", {listing.money(places[0])}" if listing.amounts[places[0]] else "")
            text = f"{listing.some(len(places))} in {code}, while {len(groups[usual]):,} are in {usual}: {first}."
            yield listing.flag("odd_currency", places, text)


def _against_its_row(listing: Listing, column: Column) -> Iterator[Flag]:
    """Compare the amounts with a column that says what was paid or is owed, or that is in cents."""
    in_cents = "cents" in column.plain.split()
    if not (in_cents or CEILING.fullmatch(column.plain)):
        return
    scales = {code: 10 ** exponent(code) if code else 0 for code in set(listing.currencies)}
    pairs = list(
        enumerate(zip(listing.amounts, column.numbers, map(scales.__getitem__, listing.currencies), strict=True))
    )
    if in_cents and all(scale > 1 and amount == stated * scale for _, (amount, stated, scale) in pairs):
        said = f'"{column.name}" is {listing.cell(column, 0)}, but {listing.money(0)} would be sent'
        yield listing.flag("wrong_unit", range(len(listing)), f"Cents seem to be read as whole units: {said}.")
    elif CEILING.fullmatch(column.plain):
        over = [
            place
            for place, (amount, most, scale) in pairs
            if scale and amount > most * (1 if in_cents else scale) + 0.5
        ]
        if over and 2 * len(over) < len(listing):
            first, code = over[0], listing.currencies[over[0]]
            most = format_money(round(column.numbers[first] * (1 if in_cents else scales[code])), code)
            said = f"{listing.label(first)} is {listing.money(first)} against {most}"
            yield listing.flag(
                "over_stated", over, f'{listing.some(len(over))} above the row\'s "{column.name}": {said}.'
            )


def stated_money(listing: Listing) -> str:
    """Add up the first field of unpriced calls that is named like money, as they write it."""
    named = _currency_column(listing)
    for column in listing.columns:
        if column.is_argument and column.is_money and not any(map(math.isnan, column.numbers)):
            sums = defaultdict[str, Decimal](Decimal)
            for place, number in enumerate(column.numbers):
                sums[named.words.get(named.keys[place], "").strip().upper()[:10] if named else ""] += Decimal(
                    str(number)
                )
            parts = [_stated(total, code, "cents" in column.plain) for code, total in sorted(sums.items())]
            return f'As written, "{column.name}" adds up to {" + ".join(parts[:5])}.'
    return ""


def _stated(total: Decimal, code: str, in_cents: bool) -> str:
    with suppress(ValueError):
        if in_cents:
            return format_money(round(total), currency_code(code))
    return f"{total.normalize():,f} {code}".strip()


def figures_of(listing: Listing) -> Iterator[Json]:
    """Sum up each currency's amounts, with the largest items and a histogram if they differ."""
    for code, places in by_currency(listing).items():
        ordered = sorted(listing.amounts[place] for place in places)
        least, most = ordered[0], ordered[-1]
        figures: Json = {"currency": code, "count": len(ordered), "least": least, "most": most}
        if least < most:
            top = nlargest(_TOP, places, key=listing.amounts.__getitem__)
            edges = bin_edges(least, most)
            within = Counter(bisect_left(edges, amount + 1) for amount in ordered)
            figures |= {
                "median": ordered[(len(ordered) - 1) // 2],
                "largest": [{"label": listing.label(place), "amount": listing.amounts[place]} for place in top],
                "bins": [
                    {"low": low, "high": high, "count": within[n]} for n, (low, high) in enumerate(pairwise(edges), 1)
                ],
                "tallest": max(within.values()),
            }
        yield figures


def bin_edges(least: int, most: int) -> list[int]:
    """Choose round figures that enclose the range: even steps, or growing ones where a few amounts dwarf the rest."""
    if most <= 50 * max(least, 1):
        steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
        step = next(step for step in steps if most // step - least // step < BINS)
        return list(range(least // step * step, most + step + 1, step))
    for digits in ((1, 2, 5), (1, 3), (1,)):
        ladder = [0, *(digit * 10**power for power in range(18) for digit in digits)]
        edges = [low for low, high in pairwise(ladder) if high > least and low <= most]
        if len(edges) <= BINS:
            break
    return [*edges, next(edge for edge in ladder if edge > most)]
