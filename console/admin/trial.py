"""Explain a rule: what it matches, in words, and which of the last runs it would have matched."""

from dataclasses import dataclass, field

from console.approvals.wording import estimate_text
from engine import api
from engine.core.errors import Invalid
from engine.models import Installation, PolicyRule, Run
from engine.planning.plan import Plan
from engine.planning.policy import Verdict, evaluate, match_rules
from engine.planning.rule_words import rule_words

RUNS_TRIED = 200


@dataclass(frozen=True)
class TriedRun:
    """A run that the rule matches, or whose verdict it changes."""

    run: Run
    size: str
    matches: bool
    note: str
    now: str
    then: str


@dataclass(frozen=True)
class Trial:
    words: str = ""
    problems: list[str] = field(default_factory=list)  # why it could not be saved and switched on today
    tried: int = 0
    runs: list[TriedRun] = field(default_factory=list)

    @property
    def matched(self) -> list[TriedRun]:
        return [each for each in self.runs if each.matches]

    @property
    def differences(self) -> list[TriedRun]:
        return [each for each in self.runs if each.now != each.then]


def try_rule(draft: PolicyRule, *, replacing: str) -> Trial:
    """Compare today's rules with the same rules with `draft` in place of the one named `replacing`."""
    try:
        draft.check_binds()
    except Invalid as error:
        return Trial(problems=[problem.cause for problem in error.problems])
    current, rates = api.rules(), Installation.exchange_rates()
    others = [rule for rule in current if rule.name != replacing]
    proposed = [*others, draft.rule] if draft.enabled else others
    runs, found = list(Run.objects.order_by("-created_at")[:RUNS_TRIED]), []
    for run in runs:
        stored = run.stored("plan")
        facts = api.run_facts(run, Plan.from_json(stored))
        answer, note = match_rules(facts, [*others, draft.rule], rates)[draft.rule]
        now, then = (_demand(evaluate(facts, rules, rates)) for rules in (current, proposed))
        if answer == "yes" or now != then:
            size = estimate_text(stored["count"], stored["spend"])
            found.append(TriedRun(run, size, answer == "yes", note, now, then))
    return Trial(rule_words(draft.when, rates.base_currency), tried=len(runs), runs=found)


def _demand(verdict: Verdict) -> str:
    if verdict.decision != "require_human":
        return "Blocked" if verdict.decision == "block" else "Approved at once"
    people = "1 person" if verdict.quorum == 1 else f"{verdict.quorum} people"
    groups = f" from {' and '.join(verdict.groups)}" if verdict.groups else ""
    proof = "" if verdict.proof == PolicyRule.Proof.LINK else f", {PolicyRule.Proof(verdict.proof).label.lower()}"
    return people + groups + proof
