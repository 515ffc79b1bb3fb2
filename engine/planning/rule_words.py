"""Put a rule's condition into words, with its amounts as money."""

from typing import Any

from engine.core.money import format_money
from engine.planning.rule_syntax import Expression, parse_rule

_RELATIONS = {"==": "is", "!=": "is not", "<": "is under", "<=": "is at most", ">": "is over", ">=": "is at least"}
_SUBJECTS = {
    "count": "its number of writes",
    "total": "its total spend",
    "largest": "its largest amount",
    "class": "its strictest class",
    "workflow": "its saved name",
    "submitter": "its submitter",
}
_ITEMS = {"connections": "connection", "actions": "action", "classes": "class", "currencies": "currency"}
_TEXT_TESTS = {"contains": "contains", "startsWith": "starts with", "endsWith": "ends with", "matches": "matches"}
_QUANTIFIERS = {"all": "every", "exists": "some", "exists_one": "exactly one"}


def rule_words(when: str, base_currency: str) -> str:
    """Word a rule that passes its checks. A part for which there are no plain words is quoted as written."""
    tree = parse_rule(when)
    if tree.value is True:
        return "It matches every run."
    return f"It matches a run if {_Wording(base_currency, _SUBJECTS).of(tree)}."


class _Wording:
    def __init__(self, base_currency: str, subjects: dict[str, str]) -> None:
        self._base, self._subjects = base_currency, subjects

    def of(self, part: Expression) -> str:
        if part.kind in ("&&", "||"):
            return (" and " if part.kind == "&&" else " or ").join(map(self._nested, part.operands(part.kind)))
        if part.kind == "!":
            inner = part.parts[0]
            return self._membership(inner, negated=True) or f"it is not so that {self._nested(inner)}"
        return self._comparison(part) or self._membership(part) or self._call(part) or f"`{part.source}` holds"

    def _nested(self, part: Expression) -> str:
        return f"({self.of(part)})" if part.kind in ("&&", "||") else self.of(part)

    def _subject(self, variable: str | None) -> str | None:
        name, _, currency = (variable or "").partition(".")
        return f"its spend in {currency}" if currency else self._subjects.get(name)

    def _value(self, variable: str, value: Any) -> str:
        if isinstance(value, str):
            return f'"{value}"'
        currency = self._base if variable in ("total", "largest") else variable.partition(".")[2]
        return format_money(value, currency) if currency else f"{value:,}"

    def _comparison(self, part: Expression) -> str | None:
        if part.comparison is None:
            return None
        variable, relation, value = part.comparison
        if (variable, value) == ("workflow", ""):
            return f"it {'is not' if relation == '==' else 'is'} a saved workflow"
        subject = self._subject(variable)
        return subject and f"{subject} {_RELATIONS[relation]} {self._value(variable, value)}"

    def _membership(self, part: Expression, *, negated: bool = False) -> str | None:
        if part.kind != "in":
            return None
        item, among = part.parts
        if item.kind == "literal" and among.variable in _ITEMS:
            return f'it {"does not use" if negated else "uses"} the {_ITEMS[among.variable]} "{item.value}"'
        subject = self._subject(item.variable)
        if not subject or among.kind != "list" or any(each.kind != "literal" for each in among.parts):
            return None
        values = ", ".join(self._value(item.variable or "", each.value) for each in among.parts)
        return f"{subject} is {'none' if negated else 'one'} of {values}"

    def _call(self, part: Expression) -> str | None:
        if part.kind != "call" or len(part.parts) < 2:
            return None
        receiver, argument, *body = part.parts
        if part.value in _QUANTIFIERS and receiver.variable in _ITEMS:
            noun = _ITEMS[receiver.variable]
            inner = _Wording(self._base, self._subjects | {argument.value: f"that {noun}"})
            return f"for {_QUANTIFIERS[part.value]} {noun} that it uses, {inner._nested(body[0])}"
        subject = self._subject(receiver.variable)
        if part.value in _TEXT_TESTS and subject and argument.kind == "literal":
            return f'{subject} {_TEXT_TESTS[part.value]} "{argument.value}"'
        return None
