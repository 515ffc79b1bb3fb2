"""The part of a request's form in which an approver narrows it, read into `Terms`."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from django.http import QueryDict

from console.web.items import whole_number
from engine.core.data import Json, printable
from engine.core.errors import Invalid, Problem
from engine.core.money import currency_code, major_text, parse_amount
from engine.core.sizes import Size
from engine.models import Hold, HoldKind, Step
from engine.planning.plan import NodePlan, Plan
from engine.planning.terms import OUTCOMES, REPEAT_WORDS, Ceiling, Part, Terms, Word

LIST_KINDS = (HoldKind.OVERRUN, HoldKind.CHECKPOINT)
ASK = Ceiling(count=0)


def read_amount(text: str, currency: str) -> int:
    """Major units as a person types them. Commas pass only where they group thousands, as the page writes them."""
    whole, point, fraction = text.strip().partition(".")
    first, *groups = whole.split(",")
    if groups and not (0 < len(first) <= 3 and not first.startswith("0") and all(len(g) == 3 for g in groups)):
        raise ValueError(f'"{text.strip()[:30]}" is not an amount. Use a point for decimals, as in 1,200.50.')
    return parse_amount("".join([first, *groups]) + point + fraction, currency)


def read_count(text: str) -> int:
    count = whole_number(text)
    if count is None or text.strip() not in (str(count), f"{count:,}"):
        raise ValueError(f'"{text.strip()[:30]}" is not a whole number, such as 100.')
    return count


@dataclass
class Limit:
    """A count and amounts for one node, as typed."""

    step: Step
    name: str
    noun: Sequence[str]
    amounts: dict[str, str]
    count: str = ""

    def show(self, ceiling: Ceiling) -> None:
        self.count = "" if ceiling.count is None else str(ceiling.count)
        self.amounts |= {code: major_text(minor, code) for code, minor in (ceiling.spend or {}).items() if minor}

    def take(self, data: QueryDict) -> None:
        self.count = data.get(f"count-{self.step.position}", "").strip()
        self.amounts = {code: data.get(f"amount-{self.step.position}-{code}", "").strip() for code in self.amounts}

    def ceiling(self) -> Ceiling:
        spend = {code: 0 if text == "0" else read_amount(text, code) for code, text in self.amounts.items() if text}
        return Ceiling(read_count(self.count) if self.count else None, spend or None)


@dataclass(kw_only=True)
class ListLimit(Limit):
    """A frozen list, of which a part may be granted."""

    size: Size
    excluded: set[int] = field(default_factory=set)
    rest: str = "skip"
    asks: bool = False  # it has a checkpoint of its own, and a part is granted only there

    def show_part(self, part: Part) -> None:
        self.show(part.limit)
        if part.limit.spend is not None:  # a currency that it does not name gets nothing, which an empty box would hide
            self.amounts = {code: text or "0" for code, text in self.amounts.items()}
        self.excluded, self.rest = set(part.exclude), part.rest

    def take(self, data: QueryDict) -> None:
        """Rows that were on the page are as their boxes say. The others are as they were."""
        if self.asks:
            return
        super().take(data)
        before, listed, kept = (
            _indexes(data.getlist(f"{name}-{self.step.position}")) for name in ("out", "rows", "keep")
        )
        self.excluded = (before | listed) - kept
        self.rest = "ask" if data.get(f"rest-{self.step.position}") == "ask" else "skip"

    def part(self) -> Part | None:
        limit = self.ceiling()
        if limit == Ceiling() and not self.excluded:
            return None
        if limit.spend is not None:  # a currency whose box is empty is not limited
            limit = Ceiling(limit.count, {**self.size.spend, **limit.spend})
        return Part(limit, frozenset(self.excluded), "ask" if self.rest == "ask" else "skip")

    @property
    def excluded_text(self) -> str:
        return ",".join(map(str, sorted(self.excluded)))


@dataclass(kw_only=True)
class OpenLimit(Limit):
    """A node whose items are not known yet."""

    node: NodePlan
    ask: bool = False
    currency: str = ""  # typed too, where the plan does not know it

    @property
    def unknown(self) -> bool:
        return self.node.count.value is None or self.node.spend.value is None

    def take(self, data: QueryDict) -> None:
        super().take(data)
        self.ask = f"ask-{self.step.position}" in data
        if self.currency:
            self.currency = data.get(f"currency-{self.step.position}", "").strip() or self.currency

    def ceiling(self) -> Ceiling:
        if self.ask:
            return ASK
        if not self.currency:
            return super().ceiling()
        code = currency_code(self.currency)
        typed = next(iter(self.amounts.values()))
        return Limit(self.step, self.name, self.noun, {code: typed}, self.count).ceiling()


def _indexes(texts: Iterable[str]) -> set[int]:
    numbers = (whole_number(piece) for text in texts for piece in text.split(","))
    return {number for number in numbers if number is not None}


class TermsForm:
    """It starts as the standing proposal. `terms()` is empty for as long as it still says the same."""

    def __init__(self, hold: Hold, plan: Plan, steps: Sequence[Step], proposal: Json, currency: str) -> None:
        self._hold, self._proposal = hold, Terms.from_json(proposal)
        self.lists: list[ListLimit] = []
        self.open: list[OpenLimit] = []
        self.outcomes = dict(self._proposal.outcomes)
        self.repeats = (self._proposal.repeats or "skip") if hold.repeats else ""
        for step in steps:
            node = plan.node(step.node)
            if hold.kind == HoldKind.PLAN and node and node.writes and node.count.value != 0:
                self._add_planned(step, node, currency)
            elif hold.kind in LIST_KINDS and step.pk == hold.step_id:
                size = Size.from_json(hold.document["requested"])
                self._add_list(step, name_of(step, node), hold.document["noun"], size, self._proposal.part)
        self._at_first = self._read()

    @property
    def divisible(self) -> list[ListLimit]:
        return [limit for limit in self.lists if not limit.asks]

    def _add_list(
        self, step: Step, name: str, noun: Sequence[str], size: Size, part: Part | None, *, asks: bool = False
    ) -> None:
        limit = ListLimit(step, name, noun, dict.fromkeys(size.spend, ""), size=size, asks=asks)
        limit.show_part(part or Part())
        self.lists.append(limit)

    def _add_planned(self, step: Step, node: NodePlan, currency: str) -> None:
        name = name_of(step, node)
        if node.frozen:
            size = Size(node.count.value or 0, node.spend.value or {})
            self._add_list(step, name, node.noun, size, self._proposal.parts.get(node.id), asks=node.asks)
            return
        if node.unpriced:  # no ceiling bounds it: people are asked once its list is known
            return
        ceiling = self._proposal.ceilings.get(node.id, Ceiling())
        with suppress(ValueError):
            currency = currency_code(node.known.get("currency"))
        priced = node.spend.value if node.spend.value is not None else node.each
        codes = list(priced if priced is not None else ceiling.spend or [currency])
        limit = OpenLimit(step, name, node.noun, dict.fromkeys(codes, ""), node=node)
        limit.currency = codes[0] if priced is None and len(codes) == 1 else ""
        if ceiling.count == 0:
            limit.ask = not limit.unknown
        else:
            limit.show(ceiling)
        self.open.append(limit)

    def take(self, data: QueryDict) -> None:
        for limit in (*self.lists, *self.open):
            limit.take(data)
        if self.repeats and data.get("repeats") in REPEAT_WORDS:
            self.repeats = str(data["repeats"])
        said = {key: data.get(f"outcome-{key}", "") for key in self._hold.doubts}
        self.outcomes = {
            key: Word(outcome, printable(data.get(f"record-{key}", "").strip(), 255) if outcome == "happened" else "")
            for key, outcome in said.items()
            if outcome in OUTCOMES
        }

    def terms(self) -> Terms:
        terms = self._read()
        return Terms() if terms == self._at_first else terms

    def or_proposal(self, typed: Terms) -> Terms:
        """What an approval says: the terms that were typed, or else the proposal's, with the word on repeats."""
        return replace(typed or self._proposal, repeats=self.repeats)

    def _read(self) -> Terms:
        # A node that the proposal narrows is always named, or clearing its boxes would sign the proposal.
        parts = {node: Part() for node in self._proposal.parts}
        ceilings = {node: Ceiling() for node in self._proposal.ceilings}
        problems = []
        for limit in (*self.lists, *self.open):
            try:
                if isinstance(limit, ListLimit):
                    if part := limit.part():
                        parts[limit.step.node] = part
                elif (ceiling := limit.ceiling()) != Ceiling():
                    ceilings[limit.step.node] = ceiling
            except ValueError as error:
                problems.append(Problem(limit.name, str(error)))
        if problems:
            raise Invalid(problems)
        if self._hold.kind in LIST_KINDS:
            return Terms(part=next(iter(parts.values()), Part() if self._proposal.part else None), repeats=self.repeats)
        return Terms(ceilings=ceilings, parts=parts, outcomes=self.outcomes, repeats=self.repeats)


def name_of(step: Step, node: NodePlan | None) -> str:
    return node.label if node and node.label else step.node
