"""A rule's CEL as a program and as a tree. The CEL library runs rules but gives no tree to check or to word."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cel import Program

RELATIONS = ("==", "!=", "<", "<=", ">", ">=")
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_LONGEST_RULE = 2000
_BINDING = {"||": 1, "&&": 2, **dict.fromkeys([*RELATIONS, "in"], 3), "+": 4, "-": 4, "*": 5, "/": 5, "%": 5}
_CONSTANTS = {"true": True, "false": False, "null": None}
_TOKEN = re.compile(
    r"""(?P<comment>//.*)
    | (?P<text>[bB]?(?:[rR](?P<raw>'{3}|"{3}|'|")(?s:.*?)(?P=raw) | (?P<end>'{3}|"{3}|'|")(?s:\\.|.)*?(?P=end)))
    | (?P<whole>0[xX][0-9a-fA-F]+[uU]? | [0-9]++(?![eE]|\.[0-9])[uU]?)
    | (?P<decimal>[0-9]*\.?[0-9]+(?:[eE][+-]?[0-9]+)?)
    | \w+ | [=!<>]= | && | \|\| | \S""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Expression:
    """A node of a rule's tree. `kind` is an operator, or literal, name, field, index, call, list, map or choice.

    `value` is a literal's value, or the name of a variable, field or function. A method's first part is its receiver.
    """

    kind: str
    source: str
    parts: tuple["Expression", ...] = ()
    value: Any = None

    def walk(self) -> Iterator["Expression"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    @property
    def variable(self) -> str | None:
        """The variable that this is, such as `count` or `spend.USD`, if it is one."""
        if self.kind == "field" and self.parts[0].variable == "spend":
            return f"spend.{self.value}"
        return self.value if self.kind == "name" else None

    @property
    def comparison(self) -> tuple[str, str, Any] | None:
        """Its variable, relation and value, if it compares a variable with a literal, whichever comes first."""
        if self.kind not in RELATIONS:
            return None
        left, right = self.parts
        if left.variable and right.kind == "literal":
            return left.variable, self.kind, right.value
        if right.variable and left.kind == "literal":
            return right.variable, _MIRRORED.get(self.kind, self.kind), left.value
        return None

    def operands(self, operator: str) -> list["Expression"]:
        """List the terms of a chain such as `a && b && c`."""
        return [term for part in self.parts for term in part.operands(operator)] if self.kind == operator else [self]


@lru_cache(maxsize=512)
def compile_rule(when: str) -> "Program":
    import cel

    if not when.strip() or len(when) > _LONGEST_RULE:
        raise ValueError(f"a rule has from 1 to {_LONGEST_RULE:,} characters")
    try:
        return cel.compile(when)
    except ValueError as error:
        at = re.search(r"<input>:(\d+):(\d+)", str(error))
        raise ValueError("this is not valid CEL" + (f" at line {at[1]}, column {at[2]}" if at else "")) from None


@lru_cache(maxsize=512)
def parse_rule(when: str) -> Expression:
    """Parse a rule into a tree. Raise `ValueError` for what is not CEL."""
    compile_rule(when)
    return _Parser(when).expression()


class _Parser:
    """Precedence climbing, over text that is already known to be CEL."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._tokens = [token for token in _TOKEN.finditer(source) if not token["comment"]]
        self._at = 0

    def expression(self) -> Expression:
        start, test = self._at, self._binary(1)
        if not self._take("?"):
            return test
        chosen = self.expression()
        self._take(":")
        return self._made("choice", start, (test, chosen, self.expression()))

    def _binary(self, least: int) -> Expression:
        start, left = self._at, self._unary()
        while _BINDING.get(operator := self._peek(), 0) >= least:
            self._at += 1
            left = self._made(operator, start, (left, self._binary(_BINDING[operator] + 1)))
        return left

    def _unary(self) -> Expression:
        start = self._at
        if self._take("!"):
            return self._made("!", start, (self._unary(),))
        if not self._take("-"):
            return self._member()
        operand = self._unary()
        if operand.kind == "literal" and isinstance(operand.value, int | float):
            return self._made("literal", start, value=-operand.value)
        return self._made("-", start, (operand,))

    def _member(self) -> Expression:
        start, found = self._at, self._primary()
        while self._peek() in (".", "["):
            if self._take("."):
                name = self._next()[0]
                kind, arguments = ("call", self._until(")")) if self._take("(") else ("field", ())
                found = self._made(kind, start, (found, *arguments), name)
            else:
                self._next()
                (key,) = self._until("]")
                named = key.kind == "literal" and isinstance(key.value, str)
                kind, parts = ("field", (found,)) if named else ("index", (found, key))
                found = self._made(kind, start, parts, key.value)
        return found

    def _primary(self) -> Expression:
        start, token = self._at, self._next()
        text = token[0]
        if text == "(":
            return self._until(")")[0]
        if text in ("[", "{"):
            kind, end = ("list", "]") if text == "[" else ("map", "}")
            return self._made(kind, start, self._until(end))
        if token.lastgroup or text in _CONSTANTS:
            return self._made("literal", start, value=_value_of(token))
        if self._take("("):
            return self._made("call", start, self._until(")"), text)
        return self._made("name", start, value=text)

    def _until(self, end: str) -> tuple[Expression, ...]:
        parts = []
        while not self._take(end):
            if not (self._take(",") or self._take(":")):
                parts.append(self.expression())
        return tuple(parts)

    def _made(self, kind: str, start: int, parts: tuple[Expression, ...] = (), value: Any = None) -> Expression:
        source = self._source[self._tokens[start].start() : self._tokens[self._at - 1].end()]
        return Expression(kind, source, parts, value)

    def _peek(self) -> str:
        return self._tokens[self._at][0] if self._at < len(self._tokens) else ""

    def _next(self) -> re.Match[str]:
        self._at += 1
        return self._tokens[self._at - 1]

    def _take(self, text: str) -> bool:
        found = self._peek() == text
        self._at += found
        return found


def _value_of(token: re.Match[str]) -> Any:
    return compile_rule(token[0]).execute({}) if token.lastgroup else _CONSTANTS[token[0]]
