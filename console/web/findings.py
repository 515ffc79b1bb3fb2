"""A request's frozen findings, arranged for its page. Nothing here looks at a list again."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from console.approvals.wording import count_text, size_text
from engine.core.data import Json
from engine.core.money import format_money

GRAVE = frozenset({"no_where", "repeat", "secret", "wrong_unit", "new_account", "deletes", "failed_before"})


class Summary(NamedTuple):
    """One list of a request. `found` is what the engine found in it."""

    name: str
    noun: Sequence[str]
    found: Json

    @property
    def others(self) -> int:
        """Count the recipients, or else the calls, that its first few leave unnamed."""
        return int((self.found["recipients"] or self.found["count"]) - self.found["named"])

    @property
    def ticks(self) -> Iterator[str]:
        """Say what was compared over the whole list and holds."""
        found = self.found
        for amounts in found["amounts"]:
            if amounts["least"] == amounts["most"] and amounts["count"] > 1:
                which = f" in {amounts['currency']}" if found["amounts"][1:] else ""
                each = format_money(amounts["most"], amounts["currency"])
                yield f"All {count_text(amounts['count'], self.noun)}{which} are for {each} each."
        if found["distinct"] == "recipients":
            yield "No recipient is named twice, whatever the case or spaces."
        elif found["distinct"]:
            yield "No two calls are exactly the same. Planpin cannot tell whom they are for."

    @property
    def change(self) -> str:
        """Say how it differs from what the last run sent."""
        if not (last := self.found.get("last")):
            return ""
        sentences = [f"It made {size_text(last['size'], self.noun)}."]
        if "new" in last:
            counts = {"new": last["new"], "no longer listed": last["gone"], "with another amount": last["changed"]}
            said = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
            sentences.append(f"Recipients now: {said}." if said else "The recipients are the same.")
        return " ".join(sentences)
