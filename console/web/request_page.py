"""Everything that a request's page shows, worked out only when its template asks."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from django.http import QueryDict

from console.approvals import eligibility, wording
from console.models.accounts import User
from console.models.approvals import ApprovalRequest, Decision, Signature
from console.web import request_summary
from console.web.failures import Cause, causes_of
from console.web.graph import Graph
from console.web.graph_labels import Outline, outline_of, picture, plan_of
from console.web.insights import Insights, insights_for, last_run_before
from console.web.items import ItemPage, ItemQuery, page_of, waiting_items
from console.web.terms import ListLimit, TermsForm
from engine import api
from engine.core.data import Json, data_digest
from engine.core.errors import Conflict, Invalid
from engine.core.sizes import Size
from engine.models import Attempt, AttemptOutcome, Effect, EffectState, HoldKind, Run, Step
from engine.planning.plan import NodePlan, Plan
from engine.planning.terms import Terms
from engine.workflow.templates import as_text

# A longer list is studied after its page has been shown, so that the figures never wait for it.
STUDY_AT_ONCE = 50_000
MOST_STUDIED = 3


@dataclass(frozen=True)
class Offer:
    """What the approve button grants. `seal` comes back with it, to prove that the form still says the same."""

    text: str = ""
    rest: str = ""
    seal: str = ""
    verdict: Json | None = None
    problems: tuple[str, ...] = ()


class Study(NamedTuple):
    limit: ListLimit
    insights: Insights | None
    last_size: Size | None

    @property
    def grew(self) -> bool:
        """By half or more, in its count or in any currency."""
        last, now = self.last_size or Size(), self.limit.size
        pairs = [(last.count, now.count), *((last.spend.get(code, 0), minor) for code, minor in now.spend.items())]
        return any(2 * after >= 3 * before for before, after in pairs)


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
    def __init__(self, approval: ApprovalRequest, reader: User, proof: str, *, patient: bool = False) -> None:
        self.approval, self.hold, self.run = approval, approval.hold, approval.hold.run
        self.document: Json = self.hold.document
        self.reader, self.proof, self.patient = reader, proof, patient
        self._data: QueryDict = QueryDict()

    def take(self, data: QueryDict) -> None:
        self._data = data
        self.form.take(data)

    # What is asked

    @cached_property
    def plan(self) -> Plan:
        return Plan.from_json(self.document["plan"]) if self.hold.kind == HoldKind.PLAN else plan_of(self.run)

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
        return picture(self.outline, self.plan, self.steps, self.hold)

    @cached_property
    def budgets(self) -> list[tuple[api.BudgetShare, str]]:
        return [(share, api.explain_share(share)) for share in api.budget_shares(self.hold)]

    @cached_property
    def causes(self) -> list[Cause]:
        return causes_of([step for step in self.steps if step.pk == self.hold.step_id])

    @property
    def is_judged_step(self) -> bool:
        return self.hold.step is not None and not self.hold.step.is_call

    @cached_property
    def last_output(self) -> str:
        """What a yes passes on. The step has no output until then, so it is the last rejected attempt's."""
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
    def last_run(self) -> Run | None:
        return last_run_before(self.run)

    @cached_property
    def studies(self) -> list[Study]:
        before = {step.node: step for step in self.last_run.steps.all()} if self.last_run else {}
        largest = sorted(self.form.lists, key=lambda limit: (not limit.size.spend, -limit.size.count))
        studies = []
        for limit in largest[:MOST_STUDIED]:
            compute = self.patient or limit.step.list_length <= STUDY_AT_ONCE
            last = before.get(limit.step.node)
            insights = insights_for(self.hold, limit.step, self.last_run, compute=compute)
            studies.append(Study(limit, insights, last.used if last else None))
        return studies

    @property
    def unstudied(self) -> bool:
        return any(study.insights is None for study in self.studies)

    @property
    def has_findings(self) -> bool:
        warned = self.hold.kind == HoldKind.PLAN and self.plan.warnings
        return bool(warned or self.studies or self.edited or self.document["forced"] or self.budgets)

    @property
    def edited(self) -> bool:
        return self.last_run is not None and self.last_run.workflow_digest != self.run.workflow_digest

    @cached_property
    def listed(self) -> ListLimit | None:
        wanted = self._data.get("list")
        first = next(iter(self.form.lists), None)
        return next((limit for limit in self.form.lists if str(limit.step.position) == wanted), first)

    @cached_property
    def items(self) -> ItemPage | None:
        return page_of(waiting_items(self.listed.step), ItemQuery.read(self._data)) if self.listed else None

    # The decision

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
        """Someone has narrowed it, or it can be granted only in part: an offer with a problem has no seal."""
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
        """How many more answers it needs. A run that has ended waits for none, so there one is enough."""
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
