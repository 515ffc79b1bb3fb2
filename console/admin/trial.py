"""What a rule would have done to past runs, had it been saved before them."""

from dataclasses import dataclass

from console.approvals.wording import estimate_text
from engine import api
from engine.models import PolicyRule, Run
from engine.planning.plan import Plan
from engine.planning.policy import Rule, Verdict, evaluate, facts_of

RUNS_TRIED = 200


@dataclass(frozen=True)
class Difference:
    run: Run
    size: str
    now: str
    then: str


@dataclass(frozen=True)
class Trial:
    tried: int
    differences: list[Difference]


def try_rule(draft: PolicyRule, *, replacing: str) -> Trial:
    """Sets today's rules beside the same rules with `draft` in place of the one named `replacing`."""
    current = api.rules()
    proposed = [rule for rule in current if rule.name != replacing]
    if draft.enabled:
        proposed.append(Rule(draft.name, draft.when, draft.decision, draft.quorum, draft.group, draft.proof))
    runs = list(Run.objects.order_by("-created_at")[:RUNS_TRIED])
    differences = []
    for run in runs:
        stored = run.stored("plan")
        facts = facts_of(Plan.from_json(stored), submitter=run.submitter, workflow=run.saved_name)
        now, then = evaluate(facts, current), evaluate(facts, proposed)
        if _demand(now) != _demand(then):
            size = estimate_text(stored["count"], stored["spend"])
            differences.append(Difference(run, size, _demand(now), _demand(then)))
    return Trial(len(runs), differences)


def _demand(verdict: Verdict) -> str:
    if verdict.decision != "require_human":
        return "Blocked" if verdict.decision == "block" else "Approved at once"
    people = "1 person" if verdict.quorum == 1 else f"{verdict.quorum} people"
    groups = f" from {' and '.join(verdict.groups)}" if verdict.groups else ""
    proof = "" if verdict.proof == PolicyRule.Proof.LINK else f", {PolicyRule.Proof(verdict.proof).label.lower()}"
    return people + groups + proof
