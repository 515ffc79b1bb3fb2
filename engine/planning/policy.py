"""Decide who must approve a run: the admins' rules, in CEL, over floors that no rule lowers.

What cannot be measured against a limit is not within it. A figure that cannot be had is left out of a rule's
variables, so that reading it is an error and never a zero, and a limiting rule that fails so applies.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, reduce
from typing import Any, Literal, NamedTuple, Self

from engine.actions.protocol import ActionClass
from engine.core.currency_signs import iso_codes
from engine.core.data import Json, printable
from engine.core.rates import NO_RATES, Rates
from engine.core.sizes import Spend, max_spend
from engine.core.values import shown
from engine.planning.allowances import Allowance, total_of
from engine.planning.plan import Decision, Estimate, NodePlan, Plan
from engine.planning.rule_syntax import compile_rule, parse_rule

PROOFS = ("link", "sign_in", "second_factor")  # from weakest to strongest
IN_BASE_CURRENCY = ("total", "largest")


@dataclass(frozen=True)
class Rule:
    name: str
    when: str
    decision: str = "require_human"
    quorum: int = 1
    group: str = ""
    proof: str = "link"


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What a rule can see of a run. A figure that is not known yet is None."""

    count: int | None = 0
    spend: Spend | None = None
    largest: Spend | None = None
    unpriced: bool = False  # it may move money that `spend` does not count, and never will
    classes: tuple[str, ...] = ()  # of the nodes that may run, from mildest to strictest
    connections: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()
    workflow: str = ""
    version_approved: bool = False  # a person has approved a run of this version of the saved workflow
    submitter: str = ""
    floors: tuple[str, ...] = ()  # why a person is needed whatever the rules say
    forbidden: tuple[str, ...] = ()


@dataclass(frozen=True)
class Verdict:
    decision: Decision
    reasons: tuple[str, ...] = ()
    rule: str | None = None  # the rule that decided, if one did
    quorum: int = 1
    groups: tuple[str, ...] = ()
    proof: str = "link"

    def to_json(self) -> Json:
        return asdict(self) | {"reasons": list(self.reasons), "groups": list(self.groups)}

    @classmethod
    def from_json(cls, verdict: Json) -> Self:
        values: Json = {name: tuple(value) if isinstance(value, list) else value for name, value in verdict.items()}
        return cls(**values)


class Match(NamedTuple):
    """How a rule bears on a run. With `ask` it does not apply, but no other rule may approve the run either."""

    answer: Literal["yes", "no", "ask"]
    note: str = ""


def facts_of(
    plan: Plan,
    *,
    submitter: str,
    workflow: str,
    version_approved: bool = False,
    granted: Mapping[str, Allowance] | None = None,
) -> Facts:
    """Gather the facts of a plan, or of the run as it would be with the allowances `granted`.

    `workflow` is the saved name: an author can write any title.
    """
    nodes = [_beyond_its_list(node, (granted or {}).get(node.id)) for node in plan.nodes]
    live = [node for node in nodes if node.may_run]
    floors = [floor for node in live for floor in _floors(node)]
    if plan.over_max_spend:
        floors.append("The spend is over the workflow's own ceiling, so it can be approved only in part.")
    if any(node.writes for node in live):
        floors += [
            f'It writes as the saved workflow "{name}" does, whose budget does not count it. Reject it if it is a copy.'
            for name in plan.resembles
        ]
    facts = Facts(
        count=plan.count.value,
        spend=plan.spend.value,
        largest=_largest((node.largest, node.spend.value or {}) for node in live),
        unpriced=any(node.unpriced for node in live),
        classes=tuple(each.value for each in ActionClass if any(node.action_class == each for node in live)),
        connections=tuple(sorted({name for node in live for name in node.uses.values() if name})),
        actions=tuple(sorted({action for node in live for action in node.actions})),
        workflow=workflow,
        version_approved=version_approved,
        submitter=submitter,
        floors=tuple(floors),
        forbidden=plan.forbidden,
    )
    if granted is None:
        return facts
    total = total_of(granted)
    return replace(
        facts,
        count=total.count,
        spend=total.spend,
        largest=_largest((each.largest, each.size.spend) for each in granted.values()),
        unpriced=facts.unpriced or any(each.unpriced for each in granted.values()),
    )


def _beyond_its_list(node: NodePlan, granted: Allowance | None) -> NodePlan:
    """Judge a rehearsed connection that is granted a write off its list by all that it could do."""
    if node.listed is None or granted is None or not (granted.named or granted.items is None) or not granted.size:
        return node
    count = Estimate("at_most", granted.size.count)
    return replace(node, listed=None, action_class=ActionClass.IRREVERSIBLE, count=count)


def _largest(nodes: Iterable[tuple[Spend | None, Spend]]) -> Spend:
    """Find the largest single amount in each currency. Where nothing limits it, it could be a node's whole spend."""
    each = (
        spend if largest is None else {code: min(minor, largest.get(code, 0)) for code, minor in spend.items()}
        for largest, spend in nodes
    )
    return reduce(max_spend, each, dict[str, int]())


def _floors(node: NodePlan) -> Iterable[str]:
    name = f'Node "{node.id}"'
    figures = {"count": node.count.value if node.writes else 0, "spend": node.spend.value}
    if node.unpriced:
        yield f"{name} may move money that has no price."
    elif unknown := [figure for figure, value in figures.items() if value is None]:
        yield f"{name} has a {' and a '.join(unknown)} that the plan cannot know."
    if node.action_class == ActionClass.IRREVERSIBLE:
        yield f"{name} cannot be undone."
    if node.over_bound:
        yield f"{name} has more items than its declared bound of {node.bound:,}."
    if node.asks and not node.writes:  # a write asks at its own checkpoint
        yield f"{name} asks for a person's approval."


def evaluate(facts: Facts, rules: Collection[Rule], rates: Rates = NO_RATES) -> Verdict:
    """Apply every matching rule. The strictest wins."""
    found = match_rules(facts, rules, rates)
    blocking, asking, approving = (
        [rule for rule, match in found.items() if match.answer == "yes" and rule.decision == decision]
        for decision in ("block", "require_human", "auto_approve")
    )
    if blocking or facts.forbidden:
        reasons = (*facts.forbidden, *(f'The rule "{rule.name}" blocks it.' for rule in blocking))
        reasons += tuple(found[rule].note for rule in blocking if found[rule].note)
        return Verdict("block", reasons, blocking[0].name if blocking else None)
    writes = facts.count != 0 or bool(facts.spend)
    in_doubt = any(match.answer == "ask" for match in found.values())
    if asking or in_doubt or facts.floors or (writes and not approving):
        reasons = (*map(_demand, asking), *facts.floors, *(match.note for match in found.values() if match.note))
        strictest = max(asking, key=lambda rule: rule.quorum, default=None)
        return Verdict(
            "require_human",
            reasons or ("It writes, and no rule approves it without a person.",),
            strictest.name if strictest else None,
            quorum=max(strictest.quorum, 1) if strictest else 1,
            groups=tuple(sorted({rule.group for rule in asking if rule.group})),
            proof=max((rule.proof for rule in asking), key=PROOFS.index, default=PROOFS[0]),
        )
    if writes:
        return Verdict("auto_approve", (f'The rule "{approving[0].name}" approves it.',), approving[0].name)
    return Verdict("auto_approve", ("It writes nothing.",))


def _demand(rule: Rule) -> str:
    who = "a person" if rule.quorum <= 1 else f"{rule.quorum} people"
    group = f' of the group "{rule.group}"' if rule.group else ""
    proof = {"sign_in": ", signed in", "second_factor": ", signed in with a second factor"}.get(rule.proof, "")
    return f'The rule "{rule.name}" asks for {who}{group}{proof}.'


def match_rules(facts: Facts, rules: Collection[Rule], rates: Rates) -> dict[Rule, Match]:
    """Say how each rule bears on the run."""
    found = {rule: _approves(rule, facts, rates) for rule in rules if rule.decision == "auto_approve"}
    limiting = [rule for rule in rules if rule not in found]
    # A rule that approves €50 says nothing of €50,000, so its currencies count as named only where it matches.
    naming = [*limiting, *(rule for rule, match in found.items() if match.answer == "yes")]
    unnamed = set(facts.spend or ())
    for terms in (terms_of(rule.when) for rule in naming):
        unnamed -= terms.named | ({rates.base_currency} if terms.converts else set())
    return found | {rule: _limits(rule, facts, rates, unnamed) for rule in limiting}


class RuleTerms(NamedTuple):
    """The figures that a rule reads."""

    limited: frozenset[str] = frozenset()  # the currencies that it reads as spend.CODE
    named: frozenset[str] = frozenset()  # those, and any that it has as text
    converts: bool = False  # it reads total or largest
    counts: bool = False


@lru_cache(maxsize=512)
def terms_of(when: str) -> RuleTerms:
    try:
        parts = list(parse_rule(when).walk())
    except (ValueError, RecursionError):
        return RuleTerms()  # running it fails too, and says why
    variables = {part.variable or "" for part in parts}
    limited = frozenset(name.removeprefix("spend.") for name in variables if name.startswith("spend."))
    texts = {part.value for part in parts if part.kind == "literal" and part.value in iso_codes()}
    return RuleTerms(limited, limited | texts, not variables.isdisjoint(IN_BASE_CURRENCY), "count" in variables)


def _approves(rule: Rule, facts: Facts, rates: Rates) -> Match:
    terms, variables = terms_of(rule.when), variables_of(facts, rates, rule.when)
    try:
        matches = run_rule(rule.when, variables)
        by_name = matches and not facts.version_approved and not run_rule(rule.when, variables | {"workflow": ""})
    except Exception as error:
        return Match("ask", _failure(rule, facts, error))
    measured = all(code in terms.limited or (terms.converts and rates.has(code)) for code in facts.spend or ())
    if not matches or ((terms.limited or terms.converts) and not measured):
        return Match("no")  # a limit in dollars says nothing of euros
    if by_name:
        return Match("no", f'The rule "{rule.name}" approves this version only after a person has approved it once.')
    return Match("yes")


def _limits(rule: Rule, facts: Facts, rates: Rates, unnamed: Collection[str]) -> Match:
    """Match a `require_human` or `block` rule, which also counts the spend in currencies that no rule names."""
    terms, variables = terms_of(rule.when), variables_of(facts, rates, rule.when)
    try:
        if run_rule(rule.when, variables):
            return Match("yes")
    except Exception as error:
        return Match("ask" if _waits(rule, facts) else "yes", _failure(rule, facts, error))
    if not unnamed or "spend" not in variables:
        return Match("no")
    spend, lacking = dict(variables["spend"]), set[str]()
    for own in terms.limited:
        converted = {code: rates.convert(variables["spend"][code], code, own) for code in unnamed}
        if None in converted.values():
            lacking.update(code for code in (own, *unnamed) if not rates.has(code))
            del spend[own]
        else:
            spend[own] += sum(filter(None, converted.values()))
    variables["spend"] = spend
    if unrated := {code for code in unnamed if terms.converts and not rates.has(code)}:
        variables = {name: value for name, value in variables.items() if name not in IN_BASE_CURRENCY}
    try:
        if not run_rule(rule.when, variables):
            return Match("no")
        return Match("yes", f'The rule "{rule.name}" counts {" and ".join(sorted(unnamed))} at the set rate.')
    except Exception:
        missing = " or ".join(sorted(lacking | unrated))
        note = f'The rule "{rule.name}" cannot measure the spend, since no rate is set for {missing}.'
        # A ban on dollars is no ban on euros, but a ban on a total covers every currency.
        return Match("ask" if rule.decision == "block" and not unrated else "yes", note)


def _waits(rule: Rule, facts: Facts) -> bool:
    """Whether the rule may lack only a figure that will be known before anything is granted."""
    return (facts.count is None and terms_of(rule.when).counts) or (facts.spend is None and not facts.unpriced)


def _failure(rule: Rule, facts: Facts, error: Exception) -> str:
    if _waits(rule, facts):
        return f'The rule "{rule.name}" is applied again when the figures are known.'
    if facts.unpriced:
        return f'The rule "{rule.name}" cannot measure money that has no price.'
    return f'The rule "{rule.name}" could not be evaluated ({cause_of(error)}).'


def variables_of(facts: Facts, rates: Rates, when: str) -> Json:
    """Build the variables for one rule. `total` and `largest` count only the currencies that have a rate."""
    known: Json = {
        "class": facts.classes[-1] if facts.classes else ActionClass.READ.value,
        "classes": list(facts.classes),
        "connections": list(facts.connections),
        "actions": list(facts.actions),
        "workflow": facts.workflow,
        "submitter": facts.submitter,
    }
    if facts.count is not None:
        known["count"] = facts.count
    if facts.spend is not None and not facts.unpriced:
        known |= {
            "spend": dict.fromkeys(terms_of(when).limited, 0) | dict(facts.spend),
            "currencies": sorted(facts.spend),
            "total": sum(_in_base(facts.spend, rates)),
            "largest": max(_in_base(facts.largest or {}, rates), default=0),
        }
    return known


def _in_base(spend: Spend, rates: Rates) -> list[int]:
    return [rates.convert(minor, code) or 0 for code, minor in spend.items()]


def run_rule(when: str, variables: Json) -> bool:
    answer = compile_rule(when).execute(variables)
    if not isinstance(answer, bool):
        raise TypeError(f"it gives {shown(answer)}, not true or false")
    return answer


def cause_of(error: Any) -> str:
    text = f"there is no key {error}" if isinstance(error, KeyError) else str(error)
    return printable(text.partition("\n")[0], 200).rstrip(".")
