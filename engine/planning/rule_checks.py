"""Refuse a rule that can never bind, or that does not mean what it seems to say."""

import operator
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from engine.actions.protocol import ActionClass
from engine.core.errors import Invalid, Problem
from engine.core.money import currency_code, exponent, format_money
from engine.core.rates import Rates
from engine.core.values import shown, suggestion
from engine.planning.policy import IN_BASE_CURRENCY, Facts, Rule, cause_of, run_rule, variables_of
from engine.planning.rule_syntax import RELATIONS, Expression, parse_rule

_CLASSES = [each.value for each in ActionClass]
_MACROS = ("all", "exists", "exists_one", "filter", "map")
_TEXT_TESTS = ("contains", "startsWith", "endsWith", "matches")
_COMPARE = dict(
    zip(RELATIONS, (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge), strict=True)
)


@dataclass(frozen=True, kw_only=True)
class Names:
    """What exists in an installation, for a rule to name."""

    connections: Collection[str] = ()
    actions: Collection[str] = ()
    irreversible_actions: Collection[str] = ()
    workflows: Collection[str] = ()
    users: Collection[str] = ()
    groups: Collection[str] = ()


class _Type(NamedTuple):
    """A type in a rule. `of` is a number's currency, or what a text or the items of a list are the names of."""

    kind: str
    of: str = ""


_ANY, _TRUTH, _NUMBER, _TEXT = _Type("any"), _Type("true or false"), _Type("a number"), _Type("text")
_LIST, _AMOUNTS = _Type("a list"), _Type("an amount for each currency")
_RESULTS = dict.fromkeys(_TEXT_TESTS, _TRUTH) | dict.fromkeys(("size", "int", "uint", "double"), _NUMBER)
_RESULTS["string"] = _TEXT
_VARIABLES = {
    "count": _NUMBER,
    "spend": _AMOUNTS,
    "class": _TEXT._replace(of="class"),
    "workflow": _TEXT._replace(of="saved workflow"),
    "submitter": _TEXT._replace(of="user"),
    "classes": _LIST._replace(of="class"),
    "connections": _LIST._replace(of="connection"),
    "actions": _LIST._replace(of="action"),
    "currencies": _LIST._replace(of="currency"),
}


def check_rule(rule: Rule, names: Names, rates: Rates) -> None:
    """Check a rule. Raise `Invalid`, with the rule's field as the place of each problem."""
    problems = list(_field_problems(rule, names))
    try:
        _check_when(rule, names, rates)
    except Exception as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else cause_of(error)
        problems.append(Problem("when", cause if cause.endswith("?") else f"{cause}."))
    if problems:
        raise Invalid(problems)


def _field_problems(rule: Rule, names: Names) -> Iterator[Problem]:
    if rule.decision != "require_human":
        for field in ("quorum", "group", "proof"):
            if getattr(rule, field) != getattr(Rule, field):
                yield Problem(field, f"{rule.decision} asks nobody, so a {field} would do nothing. Use require_human.")
    elif rule.group and rule.group not in names.groups:
        yield Problem("group", f"there is no group {shown(rule.group)}.{suggestion(rule.group, names.groups)}")


def _check_when(rule: Rule, names: Names, rates: Rates) -> None:
    tree, approves = parse_rule(rule.when), rule.decision == "auto_approve"
    known = {"class": _CLASSES, "connection": names.connections, "action": names.actions, "user": names.users}
    if not approves:  # an approval may come before its workflow: it covers no version until a person has
        known["saved workflow"] = ["", *names.workflows]
    in_base = dict.fromkeys(IN_BASE_CURRENCY, _NUMBER._replace(of=rates.base_currency))
    _Checker(known, _VARIABLES | in_base).type_of(tree)
    run_rule(rule.when, variables_of(Facts(count=1, spend={}, classes=("compensable",)), rates, rule.when))
    if not _can_be(tree, True):
        raise ValueError("no run can match it")
    if tree.kind == "||" and not _can_be(tree, False):
        raise ValueError("every run matches it. Did you mean && in place of ||?")
    if approves and not _can_be(tree, True, never=[ActionClass.IRREVERSIBLE.value, *names.irreversible_actions]):
        raise ValueError("it matches only irreversible writes, which no rule approves. Use a standing approval")


@dataclass(frozen=True)
class _Checker:
    """Works out each part's type, and raises `ValueError` at the first mistake."""

    known: Mapping[str, Collection[str]]
    variables: Mapping[str, _Type]

    def type_of(self, part: Expression) -> _Type:
        if part.kind == "literal":
            return {bool: _TRUTH, int: _NUMBER, float: _NUMBER, str: _TEXT}.get(type(part.value), _Type("null"))
        if part.kind == "name":
            if part.value not in self.variables:
                raise ValueError(f"there is no variable {shown(part.value)}.{suggestion(part.value, self.variables)}")
            return self.variables[part.value]
        if part.kind == "call":
            return self._call(part)
        types = [self.type_of(inner) for inner in part.parts]
        if part.kind == "field":
            return self._field(part, types[0])
        if part.kind == "index":
            return _NUMBER if types[0] == _AMOUNTS else _item_of(types[0])
        if part.kind in ("&&", "||", "!"):
            for inner, found in zip(part.parts, types, strict=True):
                if found not in (_TRUTH, _ANY):
                    raise ValueError(f"{inner.source} is {found.kind}, not true or false")
        elif part.kind == "in":
            self._membership(*part.parts)
        elif part.kind in RELATIONS:
            self._compare(part, types)
        elif part.kind in ("+", "-", "*", "/", "%"):
            if part.kind in ("+", "-") and len(types) == 2:
                self._compare(part, types)
            return _NUMBER if part.kind == "/" and types[0].of else max(types, key=lambda each: each.of)
        else:
            return _LIST if part.kind == "list" else _ANY
        return _TRUTH

    def _field(self, part: Expression, owner: _Type) -> _Type:
        if owner == _ANY:
            return _ANY
        if owner != _AMOUNTS:
            raise ValueError(f"{part.parts[0].source} is {owner.kind}, and has no field {shown(part.value)}")
        if (code := currency_code(part.value)) != part.value:
            raise ValueError(f"write the currency in capitals: spend.{code}")
        return _NUMBER._replace(of=code)

    def _call(self, part: Expression) -> _Type:
        name = part.value
        if name in _MACROS:
            items, variable, *bodies = part.parts
            listed = self.type_of(items)
            if listed.kind not in (_LIST.kind, _AMOUNTS.kind, _ANY.kind):
                raise ValueError(f"{items.source} is {listed.kind}, not a list")
            inner = _Checker(self.known, {**self.variables, variable.value: _item_of(listed)})
            for body in bodies:
                inner.type_of(body)
            return {"filter": _LIST._replace(of=listed.of), "map": _LIST}.get(name, _TRUTH)
        if name == "has":
            raise ValueError('has() is always true here. To test for a currency, write "EUR" in currencies')
        if name not in _RESULTS:
            raise ValueError(f"there is no function {shown(name)}.{suggestion(name, [*_RESULTS, *_MACROS])}")
        types = [self.type_of(inner) for inner in part.parts]
        if name in _TEXT_TESTS and len(types) == 2:
            subject, pattern = part.parts
            if name == "contains" and types[0].kind == _LIST.kind:
                self._membership(pattern, subject)
            elif types[0].kind not in (_TEXT.kind, _ANY.kind):
                raise ValueError(f"{subject.source} is {types[0].kind}, and {name} needs text")
            elif pattern.kind == "literal":
                run_rule(f'"".{name}({pattern.source})', {})
        return _RESULTS[name]

    def _membership(self, item: Expression, among: Expression) -> None:
        wanted, listed = self.type_of(item), self.type_of(among)
        if listed.kind not in (_LIST.kind, _AMOUNTS.kind, _ANY.kind):
            raise ValueError(f"{among.source} is {listed.kind}, not a list. Compare it with ==")
        self._fits(item, _item_of(listed), among)
        for each in among.parts if among.kind == "list" else ():
            self._fits(each, wanted, item)

    def _compare(self, part: Expression, types: list[_Type]) -> None:
        (left, right), (first, second) = part.parts, types
        if part.kind in ("<", "<=", ">", ">=") and first.kind == second.kind == _TEXT.kind:
            raise ValueError(f"{part.source} compares text by the alphabet. Use ==, != or in")
        if first.kind == second.kind == _NUMBER.kind and first.of and second.of and first.of != second.of:
            raise ValueError(f"{part.source} mixes {first.of} and {second.of}. Use total, which converts them")
        if part.kind != "+" or first.kind != _TEXT.kind:  # joined text is not a name
            self._fits(right, first, left)
            self._fits(left, second, right)

    def _fits(self, part: Expression, wanted: _Type, other: Expression) -> None:
        """Check that `part` could ever be equal to a value of the type `wanted`, which comes from `other`."""
        found = self.type_of(part)
        if _ANY in (found, wanted):
            return
        if found.kind != wanted.kind:
            hints = {_LIST.kind: ' Write "NAME" in LIST', _AMOUNTS.kind: " Write total, or spend.USD"}
            hint = hints.get(found.kind) or hints.get(wanted.kind, "")
            raise ValueError(f"{part.source} is {found.kind}, and {other.source} needs {wanted.kind}.{hint}")
        if part.kind == "list":
            for each in part.parts:
                self._fits(each, _item_of(wanted), other)
        elif part.kind == "literal" and wanted.of:
            self._check_literal(part, wanted.of)

    def _check_literal(self, part: Expression, of: str) -> None:
        value = part.value
        if isinstance(value, float):
            meant = int(Decimal(repr(value)).scaleb(exponent(of)))
            raise ValueError(
                f"amounts are whole minor units, so {part.source} means {format_money(int(value), of)}. "
                f"For {format_money(meant, of)}, write {meant}"
            )
        if of == "currency" and currency_code(value) != value:
            raise ValueError(f'write the currency in capitals: "{currency_code(value)}"')
        if of in self.known and value not in self.known[of]:
            raise ValueError(f"there is no {of} {shown(value)}.{suggestion(value, self.known[of])}")


def _item_of(listed: _Type) -> _Type:
    of = "currency" if listed == _AMOUNTS else listed.of
    return _TEXT._replace(of=of) if of else _ANY


def _can_be(part: Expression, truth: bool, never: Collection[str] = ()) -> bool:
    """Whether some run could give `part` this truth. In doubt it could. No run has a class or action in `never`."""
    if part.kind == "literal":
        return part.value is truth
    if part.kind == "!":
        return _can_be(part.parts[0], not truth, never)
    if part.kind == "in":
        item, among = part.parts
        absent = among.variable in ("classes", "actions") and item.kind == "literal" and item.value in never
        return not (truth and (absent or (among.kind == "list" and not among.parts)))
    terms = part.operands(part.kind) if part.kind in ("&&", "||") else []
    if terms and (part.kind == "||") == truth:
        return any(_can_be(term, truth, never) for term in terms)
    tests: dict[str, list[tuple[str, Any]]] = {}
    for variable, relation, value in filter(None, (term.comparison for term in terms or [part])):
        tests.setdefault(variable, []).append((relation, value))
    return all(_can_be(term, truth, never) for term in terms) and all(
        any(
            all(_COMPARE[relation](sample, value) is truth for relation, value in asked)
            for sample in _samples(variable, [value for _, value in asked], never)
        )
        for variable, asked in tests.items()
    )


def _samples(variable: str, values: list[Any], never: Collection[str]) -> list[Any]:
    """List a value of the variable at each of `values`, and on each side of it."""
    if variable == "class":
        return [each for each in _CLASSES if each not in never]
    if isinstance(values[0], str):
        return [*values, "\0"]
    return [max(int(value) + step, 0) for value in values for step in (-1, 0, 1)]
