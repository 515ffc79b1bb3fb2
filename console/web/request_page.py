"""Everything that a request's page shows, worked out only when its template asks."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from django.http import QueryDict

from console.approvals import eligibility, request_summary, wording
from console.models.accounts import User
from console.models.approvals import ApprovalRequest, Decision, Signature
from console.web import previews
from console.web.each_items import EachPage, each_page
from console.web.failures import Cause, causes_of
from console.web.findings import GRAVE, Summary
from console.web.graph import Graph
from console.web.graph_labels import Outline, graph_of, outline_of
from console.web.items import ItemPage, ItemQuery, current_items, page_of, waiting_items, whole_number
from console.web.terms import ListLimit, TermsForm, name_of
from engine import api
from engine.core.data import Json, data_digest
from engine.core.errors import Conflict, Invalid
from engine.core.sizes import Size
from engine.models import Attempt, AttemptOutcome, Effect, EffectState, HoldKind, ItemState, Step
from engine.planning.plan import NodePlan, Plan
from engine.planning.terms import Terms
from engine.workflow.templates import as_text

LISTS_NAMED = 3


@dataclass(frozen=True)
class Offer:
    """What the approve button grants. `seal` comes back with it, to prove that the form still says the same."""

    text: str = ""
    rest: str = ""
    seal: str = ""
    verdict: Json | None = None
    problems: tuple[str, ...] = ()


class Doubt(NamedTuple):
    effect: Effect
    where_to_look: str
    outcome: str
    record: str


class People(NamedTuple):
    why_not: str | None  # why the reader may not decide
    signed: Signature | None  # what fills the reader's seat, while it waits for others
    yet_to_sign: list[str]
    shortfall: str | None


def seal_of(terms: Terms) -> str:
    return data_digest(terms.to_json())


class RequestPage:
    def __init__(self, approval: ApprovalRequest, reader: User, proof: str) -> None:
        self.approval, self.hold, self.run = approval, approval.hold, approval.hold.run
        self.document: Json = self.hold.document
        self.reader, self.proof = reader, proof
        self._data: QueryDict = QueryDict()
        self.reads_changes = False

    def browse(self, data: QueryDict) -> None:
        """Choose the list and the items that are shown."""
        self._data = data

    def take(self, data: QueryDict) -> None:
        self.browse(data)
        self.form.take(data)
        self.reads_changes = "changes" in data  # never by merely opening the page

    # What is asked

    @cached_property
    def plan(self) -> Plan:
        return Plan.from_json(self.document["plan"]) if self.hold.kind == HoldKind.PLAN else self.run.stored_plan()

    @cached_property
    def steps(self) -> list[Step]:
        return list(self.run.steps.all())

    @cached_property
    def outline(self) -> Outline:
        return outline_of(self.run)

    @cached_property
    def nodes(self) -> list[NodePlan]:
        return request_summary.nodes_in_question(self.hold, self.plan)

    @property
    def systems(self) -> str:
        return request_summary.systems_text(self.nodes)

    @property
    def undoing(self) -> list[request_summary.Undoing]:
        return request_summary.undoing(self.nodes)

    @property
    def comparison(self) -> dict[str, list[request_summary.Bar]]:
        return request_summary.comparison(self.hold)

    @cached_property
    def graph(self) -> Graph:
        return graph_of(self.outline, self.plan, self.steps, self.hold)

    @cached_property
    def budgets(self) -> list[tuple[api.BudgetShare, str, str]]:
        """List each budget's share, why it does not fit, and the recipient who ends highest."""
        shares = api.budget_shares(self.hold)
        effects = Effect.objects.filter(pk__in=[share.effect_id for share in shares if share.effect_id])
        names: dict[int | None, str] = dict(effects.values_list("pk", "recipient"))
        return [(share, api.explain_share(share), names.get(share.effect_id, "")) for share in shares]

    @cached_property
    def causes(self) -> list[Cause]:
        return causes_of([step for step in self.steps if step.pk == self.hold.step_id])

    @property
    def is_judged_step(self) -> bool:
        return self.hold.step is not None and not (self.hold.step.is_call or self.hold.step.is_entry)

    @cached_property
    def last_output(self) -> str:
        """The output that a yes passes on. The step has no output until then, so it is the last rejected attempt's."""
        rejected = Attempt.objects.filter(step=self.hold.step_id or 0, effect=None, outcome=AttemptOutcome.REJECTED)
        output = (rejected.order_by("id").values_list("data", flat=True).last() or {}).get("output")
        return "" if output is None else as_text(output)

    @cached_property
    def doubts(self) -> list[Doubt]:
        assert self.hold.step is not None
        keys = set(self.hold.doubts)
        unknown = self.hold.step.effects.filter(state=EffectState.UNKNOWN).order_by("index")
        effects = [effect for effect in unknown if effect.key in keys]
        return [
            Doubt(effect, place, *self.form.outcomes.get(effect.key, api.Word("")))
            for effect, place in zip(effects, api.places_to_look(self.hold.step, effects), strict=True)
        ]

    @property
    def reconciles(self) -> bool:
        return self.hold.is_reconciliation

    # Its lists

    @cached_property
    def flags(self) -> list[Json]:
        """The flags, each with its tone, and the position of its list if it names items there."""
        places = {limit.step.node: limit.step.position for limit in self.form.lists} if self.approval.is_open else {}
        return [
            flag
            | {"tone": "bad" if flag["kind"] in GRAVE else "warn"}
            | {"position": places.get(flag["node"]) if flag["items"] else None}
            for flag in self.hold.findings["flags"]
        ]

    @cached_property
    def summaries(self) -> list[Summary]:
        """A summary of each list. Those that move money come first, and then the longest."""
        steps = {step.node: step for step in self.steps}
        found = [
            Summary(name_of(steps[name], node), node.noun, summary)
            for name, summary in self.hold.findings["lists"].items()
            if (node := self.plan.node(name))
        ]
        return sorted(found, key=lambda each: (not each.found["amounts"], -each.found["count"]))[:LISTS_NAMED]

    @property
    def has_findings(self) -> bool:
        warned = self.hold.kind == HoldKind.PLAN and self.plan.warnings
        return bool(warned or self.summaries or self.hold.findings["last_run"] or self.budgets)

    @cached_property
    def chosen_flag(self) -> Json | None:
        """The flag whose items are listed. Choosing another list drops it."""
        number = whole_number(self._data.get("see") or self._data.get("flag", ""))
        if number is None or number >= len(self.flags):
            return None
        position = str(self.flags[number]["position"])
        return self.flags[number] if "see" in self._data or self._data.get("list", position) == position else None

    @cached_property
    def listed(self) -> ListLimit | None:
        wanted = str(self.chosen_flag["position"]) if self.chosen_flag else self._data.get("list")
        first = next(iter(self.form.lists), None)
        return next((limit for limit in self.form.lists if str(limit.step.position) == wanted), first)

    @cached_property
    def items(self) -> ItemPage | None:
        if self.listed is None:
            return None
        step, flag = self.listed.step, self.chosen_flag
        items = current_items(step).filter(index__in=flag["items"]) if flag else waiting_items(step)
        return page_of(items, ItemQuery() if "see" in self._data else ItemQuery.read(self._data))

    @cached_property
    def rows(self) -> list[tuple[previews.Row, str]]:
        """The items on this page, each with the lower amount that was typed for it."""
        if not (self.listed and self.items):
            return []
        step, lowered = self.listed.step, self.listed.lowered
        show = self.hold.findings["lists"].get(step.node, {}).get("show", ())
        return [(row, lowered.get(row.effect.index, "")) for row in previews.rows_of(step, self.items.rows, show)]

    def named_item(self, field: str) -> Effect | None:
        """Find the waiting item whose index is in a field of the form or the address."""
        index = whole_number(self._data.get(field, ""))
        return (
            waiting_items(self.listed.step).filter(index=index).first() if self.listed and index is not None else None
        )

    @cached_property
    def mail(self) -> previews.Mail | None:
        if not (self.listed and self.items and self.items.rows):
            return None
        return previews.mail_of(self.named_item("read") or self.items.rows[0], self.plan.node(self.listed.step.node))

    @property
    def offers_changes(self) -> bool:
        """Whether to offer the rows that would change. Only someone who could approve the write may have them read."""
        return bool(self.items and previews.is_sql(self.items.rows) and not self.people.why_not)

    @property
    def changes(self) -> list[previews.Outcome]:
        if not (self.reads_changes and self.offers_changes and self.listed and self.items):
            return []
        return list(previews.outcomes_of(self.listed.step, self.items.rows))

    # The decision

    @cached_property
    def each_items(self) -> EachPage | None:
        """The list to choose from, where it is that of an `each` with no calls to show yet."""
        if not (self.listed and (step := self.listed.step).is_each):
            return None
        return each_page(
            step, step.items.filter(state=ItemState.WAITING, admitted=False), "", self._data.get("start", "")
        )

    @cached_property
    def form(self) -> TermsForm:
        return TermsForm(self.hold, self.plan, self.steps, self.approval.terms, self.outline.currency)

    @cached_property
    def decisions(self) -> list[Decision]:
        return list(self.approval.decisions.select_related("user"))

    @cached_property
    def signatures(self) -> list[Decision]:
        return eligibility.signatures(self.approval)

    @cached_property
    def people(self) -> People:
        panel = eligibility.panel_of(self.approval)
        return People(
            why_not=panel.why_not(self.reader),
            signed=panel.waits_for_others(self.reader, self.signatures),
            yet_to_sign=list(panel.yet_to_sign(self.signatures).values_list("username", flat=True)),
            shortfall=panel.shortfall(),
        )

    @cached_property
    def shows_limits(self) -> bool:
        """Whether someone has narrowed it, or it can be granted only in part: an offer with a problem has no seal."""
        return bool(self.approval.terms) or not self.is_proposal

    @cached_property
    def offer(self) -> Offer:
        try:
            typed = self.form.terms()
            terms = self.form.or_proposal(typed)
            if left := self._unanswered(terms):
                return Offer(rest=f"Say what became of {wording.count_text(left, wording.noun_of(self.hold))} first.")
            if (
                self.approval.terms and not typed
            ):  # its size was worked out when it was proposed, perhaps over a million items
                return self._offer(Size.from_json(self.approval.size), terms, seal_of(typed), self.approval.verdict)
            grant = api.preview(self.hold, terms)
        except (Invalid, Conflict) as error:
            return Offer(problems=tuple(str(error).splitlines()))
        return self._offer(grant.size, terms, seal_of(typed), grant.verdict.to_json())

    @cached_property
    def signed_as(self) -> Offer:
        """What the button said when the request was approved."""
        terms = Terms.from_json(self.approval.terms)
        return self._offer(Size.from_json(self.approval.size), terms, "", self.approval.verdict)

    def _unanswered(self, terms: Terms) -> int:
        """Count the answers that it still needs. A run that has ended waits for none, so there one is enough."""
        if self.hold.kind != HoldKind.UNKNOWN_OUTCOME:
            return 0
        if self.reconciles:
            return 0 if terms.outcomes else 1
        return len(set(self.hold.doubts) - set(terms.outcomes))

    def _offer(self, size: Size, terms: Terms, seal: str, verdict: Json) -> Offer:
        about = (self.hold, self.plan, size, terms)
        return Offer(request_summary.button_text(*about), request_summary.rest_text(*about), seal, verdict)

    @property
    def is_proposal(self) -> bool:
        return self.offer.seal == seal_of(Terms())

    @property
    def lacks_proof(self) -> str:
        """The proof that policy wants for this offer, if the reader has not given it."""
        needed = self.offer.verdict["proof"] if self.offer.verdict else "link"
        return "" if eligibility.proves(self.proof, needed) else str(needed)
