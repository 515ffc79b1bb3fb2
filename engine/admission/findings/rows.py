"""Checks of whom a list names, and of rows that do not belong with the others."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from engine.admission.findings import listing as names
from engine.admission.findings.listing import Column, Flag, Listing

_RULES_OUT = re.compile(
    r"\b(?<!not )(already \w+|refunded|disputed?|chargeback|fraud\w*|deceased|unsubscribed|opted out|bounced|blocked"
    r"|do not \w+|don't \w+|on hold|duplicate|terminated|suspended|deleted|inactive)\b"
)
_SETTLED = re.compile(r"paid|cancell?ed|void(ed)?|closed|written off|churned")  # which a refund's row may well say
_YES, _NO = {"true", "yes", "y", "1", "x"}, {"false", "no", "n", "0"}
_UNIFORM_FROM = 20


def sharing(keys: Sequence[int], places: Iterable[int]) -> list[list[int]]:
    """Group the places whose keys are equal, the largest group first. A key of 0 is no value."""
    if len(set(keys)) == len(keys):
        return []
    groups: dict[int, dict[int, None]] = {key: {} for key, times in Counter(keys).items() if key and times > 1}
    for key, place in zip(keys, places, strict=True):
        if key in groups:
            groups[key][place] = None
    return sorted((list(group) for group in groups.values() if len(group) > 1), key=len, reverse=True)


def _numbers(listing: Listing, group: Sequence[int]) -> str:
    shown = [f"#{listing.indexes[place] + 1:,}" for place in group[:3]]
    return " and ".join(shown) if len(group) == 2 else ", ".join(shown) + (", …" if group[3:] else "")


def _flat(groups: Iterable[Sequence[int]]) -> list[int]:
    return [place for group in groups for place in group]


def check_duplicates(listing: Listing) -> Iterator[Flag]:
    """Flag one recipient on several items, equal calls, and a reference or an account that several rows share."""
    everywhere, noun = range(len(listing)), listing.noun[1]
    groups = sharing(listing.payees, listing.payee_places)
    if groups:
        first, others = groups[0], len(groups) - 1
        more = (
            f" {others:,} other {'recipient gets' if others == 1 else 'recipients get'} several too." if others else ""
        )
        gets = f"all {len(first):,}" if len(first) == len(listing) > 2 else f"{len(first):,}"
        text = f"{listing.who(first[0])} gets {gets} {noun} ({_numbers(listing, first)}).{more}"
        yield listing.flag("same_recipient", _flat(groups), text)
    seen = set(_flat(groups))
    if equal := [group for group in sharing(listing.contents, everywhere) if not seen.issuperset(group)]:
        first = equal[0]
        text = f"{len(first):,} {noun} are exactly the same ({_numbers(listing, first)}): {listing.who(first[0])}."
        yield listing.flag("duplicate", _flat(equal), text)
    seen.update(_flat(equal))
    for column in listing.columns:
        is_reference = names.REFERENCE.fullmatch(column.plain)
        if not (is_reference or names.ACCOUNT.fullmatch(column.plain) or names.CONTACT.fullmatch(column.plain)):
            continue
        groups = sharing(column.keys, everywhere)
        if 2 * len(set(column.keys)) <= len(listing):  # most rows share it, so it names no one thing
            continue
        if groups := [group for group in groups if not seen.issuperset(group)]:
            first = groups[0]
            pair = f"{listing.label(first[0])} and {listing.label(first[1])}"
            text = f'{pair} have the same "{column.name}": {listing.cell(column, first[0])}.'
            more = f" In all, {len(_flat(groups)):,} {noun} share one." if groups[1:] or first[2:] else ""
            yield listing.flag("duplicate" if is_reference else "same_account", _flat(groups), text + more)
            seen.update(_flat(groups))


def check_odd_rows(listing: Listing) -> Iterator[Flag]:
    """Flag the few rows that say they should not be here, look made up, or differ where all others agree."""
    made_up = {*listing.test_data, *(place for column in listing.columns for place in column.test_data)}
    if made_up and 2 * len(made_up) < len(listing):
        text = f"{listing.some(len(made_up))} for what looks like test data: {listing.label(min(made_up))}."
        yield listing.flag("test_data", list(made_up), text)
    for column in listing.columns:
        if column.is_argument:
            yield from _odd_values(listing, column)
            continue
        marked = {key for key, text in column.words.items() if _rules_out(listing, column, text.strip().lower())}
        places = [place for place, key in enumerate(column.keys) if key in marked] if marked else []
        if places and (2 * len(places) <= len(listing) or not names.STATUS.fullmatch(column.plain)):
            says = f'{listing.label(places[0])} has "{column.name}": {listing.cell(column, places[0])}'
            yield listing.flag("ruled_out", places, f"{listing.some(len(places))} may not belong in this list: {says}.")


def _rules_out(listing: Listing, column: Column, text: str) -> bool:
    if names.SAYS_NO.fullmatch(column.plain):
        return text in _YES
    if names.SAYS_YES.fullmatch(column.plain):
        return text in _NO and len(column.words) > 1
    text = text.replace("_", " ")
    settled = listing.noun[0] != "refund" and any(listing.amounts[:1]) and _SETTLED.fullmatch(text)
    return bool(names.STATUS.fullmatch(column.plain) and (settled or _RULES_OUT.search(text)))


def _odd_values(listing: Listing, column: Column) -> Iterator[Flag]:
    if len(listing) < _UNIFORM_FROM or column.is_money or "currency" in column.plain:
        return
    few, counts = max(1, len(listing) // 50), Counter(column.keys)
    [(usual, times)] = counts.most_common(1)
    if 0 < counts[0] <= few:
        blank = [place for place, key in enumerate(column.keys) if not key]
        text = f'{listing.some(len(blank))} with an empty "{column.name}": {listing.label(blank[0])}.'
        yield listing.flag("unfilled", blank, text)
    elif usual in column.words and 0 < len(listing) - times <= few:
        odd = [place for place, key in enumerate(column.keys) if key != usual]
        others = f"{times:,} others have {column.words[usual][:60] or 'none'}"
        text = f'{listing.label(odd[0])} has "{column.name}": {listing.cell(column, odd[0])}, while {others}.'
        yield listing.flag("odd_value", odd, text)


def check_hazards(listing: Listing) -> Iterator[Flag]:
    """Flag what the action itself says of its calls."""
    for kind, (does, places) in listing.hazards.items():
        first = listing.effect(places[0]).recipient if kind == "deletes" and does.endswith("data") else ""
        first = first or (listing.label(places[0]) if len(places) < len(listing) else "")
        example = f"{':' if len(places) == 1 else ', such as'} {first}" if first else ""
        yield listing.flag(kind, places, f"{listing.some(len(places))} {does}{example}.")
