"""Who must agree to a run: the admins' rules, in CEL, over floors that no rule lowers."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

from engine.actions.protocol import ActionClass
from engine.core.data import Json, printable
from engine.core.errors import Invalid, Problem
from engine.core.money import currency_code
from engine.core.sizes import Size, Spend
from engine.core.values import shown, suggestion
from engine.planning.plan import Decision, NodePlan, Plan

if TYPE_CHECKING:
    from cel import Program

PROOFS = ("link", "sign_in", "second_factor")  # from weakest to strongest
_LONGEST_RULE = 2000
_CURRENCY = re.compile(r"""\bspend\s*(?:\.\s*(\w++)(?!\s*\()|\[\s*["'](\w+)["']\s*\])""")
_LOOP_VARIABLE = re.compile(r"\.\s*\w+\(\s*(\w+)\s*,")
_OPERATORS = re.compile(r"[_@!-]")
_FUNCTIONS = {"size", "contains", "startsWith", "endsWith", "matches", "int", "uint", "double", "string"}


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
    """What a rule can see. A figure that is unknown is None."""

    count: int | None = 0
    spend: Spend | None = None
    classes: tuple[str, ...] = ()  # of the nodes that may run, from mildest to strictest
    connections: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()
    workflow: str = ""
    submitter: str = ""
    floors: tuple[str, ...] = ()  # why a person is needed whatever the rules say
    forbidden: tuple[str, ...] = ()

    def variables(self, currencies: Iterable[str]) -> Json:
        """An unknown figure is left out, so that reading it is an error and never a zero."""
        known: Json = {
            "class": self.classes[-1] if self.classes else ActionClass.READ.value,
            "classes": list(self.classes),
            "connections": list(self.connections),
            "actions": list(self.actions),
            "workflow": self.workflow,
            "submitter": self.submitter,
        }
        if self.count is not None:
            known["count"] = self.count
        if self.spend is not None:
            known |= {"spend": dict.fromkeys(currencies, 0) | dict(self.spend), "currencies": sorted(self.spend)}
        return known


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


def facts_of(plan: Plan, *, submitter: str, workflow: str, total: Size | None = None) -> Facts:
    """`workflow` is the saved name: an author can write any title."""
    live = [node for node in plan.nodes if node.may_run]
    floors = [floor for node in live for floor in _floors(node)]
    if plan.over_max_spend:
        floors.append("The spend is over the workflow's own ceiling, so it can be approved only in part.")
    return Facts(
        count=plan.count.value if total is None else total.count,
        spend=plan.spend.value if total is None else total.spend,
        classes=tuple(each.value for each in ActionClass if any(node.action_class == each for node in live)),
        connections=tuple(sorted({name for node in live for name in node.uses.values() if name})),
        actions=tuple(sorted({action for node in live for action in (node.action, *node.uses)})),
        workflow=workflow,
        submitter=submitter,
        floors=tuple(floors),
        forbidden=plan.forbidden,
    )


def _floors(node: NodePlan) -> Iterable[str]:
    name = f'Node "{node.id}"'
    figures = {"count": node.count.value if node.writes else 0, "spend": node.spend.value}
    if unknown := [figure for figure, value in figures.items() if value is None]:
        yield f"{name} has a {' and a '.join(unknown)} that the plan cannot know."
    if node.action_class == ActionClass.IRREVERSIBLE:
        yield f"{name} cannot be undone."
    if node.over_bound:
        yield f"{name} has more items than its declared bound of {node.bound:,}."
    if node.asks and not node.writes:  # a write asks at its own checkpoint
        yield f"{name} asks for a person's approval."


def evaluate(facts: Facts, rules: Iterable[Rule]) -> Verdict:
    """All matching rules apply, and the strictest wins."""
    matched: dict[str, list[Rule]] = {"block": [], "require_human": [], "auto_approve": []}
    doubts = []
    for rule in rules:
        try:
            if _matches(rule, facts):
                matched[rule.decision].append(rule)
        except Exception as error:
            if facts.count is None or facts.spend is None:
                doubts.append(f'The rule "{rule.name}" is applied again when the figures are known.')
            else:
                doubts.append(f'The rule "{rule.name}" could not be evaluated ({_cause(error)}), so a person decides.')
                if rule.decision == "require_human":
                    matched[rule.decision].append(rule)
    blocking, asking, approving = matched.values()
    if blocking or facts.forbidden:
        reasons = (*facts.forbidden, *(f'The rule "{rule.name}" blocks it.' for rule in blocking))
        return Verdict("block", reasons, blocking[0].name if blocking else None)
    writes = facts.count != 0 or bool(facts.spend)
    if asking or doubts or facts.floors or (writes and not approving):
        reasons = (*map(_demand, asking), *facts.floors, *doubts)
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


def _matches(rule: Rule, facts: Facts) -> bool:
    program, named = _compiled(rule.when), _named_currencies(rule.when)
    answer = program.execute(facts.variables(named))
    if not isinstance(answer, bool):
        raise TypeError(f"it gives {shown(answer)}, not true or false")
    if rule.decision == "auto_approve" and named and not named.issuperset(facts.spend or ()):
        return False  # a limit in dollars says nothing of euros
    return answer


def _demand(rule: Rule) -> str:
    who = "a person" if rule.quorum <= 1 else f"{rule.quorum} people"
    group = f' of the group "{rule.group}"' if rule.group else ""
    proof = {"sign_in": ", signed in", "second_factor": ", signed in with a second factor"}.get(rule.proof, "")
    return f'The rule "{rule.name}" asks for {who}{group}{proof}.'


def check_rule(when: str) -> None:
    """Refuse a rule that could never be evaluated."""
    try:
        program, named = _compiled(when), _named_currencies(when)
        if wrong := [code for code in named if currency_code(code) != code]:
            raise ValueError(f"write the currency in capitals: spend.{wrong[0].upper()}")
        sample = Facts(count=1, spend=dict.fromkeys(named, 1), classes=("compensable",))
        known = sample.variables(named)
        for name in program.variables():
            if name not in known and name not in _LOOP_VARIABLE.findall(when):
                raise ValueError(f"there is no variable {shown(name)}.{suggestion(name, known)}")
        for name in program.functions():
            if not _OPERATORS.match(name) and name not in _FUNCTIONS:
                raise ValueError(f"there is no function {shown(name)}.{suggestion(name, _FUNCTIONS)}")
        _matches(Rule("", when), sample)
    except Exception as error:
        cause = _cause(error)
        raise Invalid([Problem("when", cause if cause.endswith("?") else f"{cause}.")]) from None


def _named_currencies(when: str) -> set[str]:
    return {dotted or quoted for dotted, quoted in _CURRENCY.findall(when)}


@lru_cache(maxsize=512)
def _compiled(when: str) -> "Program":
    import cel

    if not when.strip() or len(when) > _LONGEST_RULE:
        raise ValueError(f"a rule has from 1 to {_LONGEST_RULE:,} characters")
    try:
        return cel.compile(when)
    except ValueError as error:
        at = re.search(r"<input>:(\d+):(\d+)", str(error))
        raise ValueError("this is not valid CEL" + (f" at line {at[1]}, column {at[2]}" if at else "")) from None


def _cause(error: Any) -> str:
    text = f"there is no key {error}" if isinstance(error, KeyError) else str(error)
    return printable(text.partition("\n")[0], 200).rstrip(".")
