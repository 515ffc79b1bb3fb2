"""A node's `cond`: a template tested for truth, a comparison in text, or an object with `eq`."""

import json
import operator
import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

from engine.core.currency_signs import currencies_of
from engine.core.errors import Invalid, Problem
from engine.core.values import read_float, shown
from engine.workflow.paths import TEMPLATE, split
from engine.workflow.templates import Scope, as_text, render

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_OPERATOR = re.compile(r"==|!=|<=|>=|<|>")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]{1,3})?")
_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")
_WORD = re.compile(r"[\w.@:/+-]+")
_CONSTANTS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
# A table has only text, and a spreadsheet writes its booleans in its user's language.
_YES = "true yes y on wahr ja vrai oui verdadero verdadeiro vero sí si sim waar"
_NO = "false no n f off null none nan n/a - falsch nein faux non falso não onwaar nee nej nie fałsz ложь нет"
_NO += " nei falskt falsk usann epätosi nepravda hamis yanlış ☐"
_FLAGS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)
_ZERO = re.compile(r"[-+(]?(?P<before>\D{0,4}?)(?:0+[.,]?0*|[.,]0+)(?P<after>\D{0,4}?)\)?")
_FORMS = 'Write one template, one comparison such as "{{nodes.a.n}} > 0", or {"ctx": KEY, "eq": VALUE}.'


def holds(cond: Any, scope: Scope) -> bool:
    if cond is None or isinstance(cond, bool):
        return cond is not False
    if isinstance(cond, dict):
        return _same(render(tested(cond), scope, "cond"), cond["eq"])
    if TEMPLATE.fullmatch(cond.strip()):
        value = render(cond.strip(), scope, "cond")
        return _flag(value) is not False and bool(value.strip() if isinstance(value, str) else value)
    left, sign, right = _comparison(cond)
    return _compare(render(left, scope, "cond"), sign, render(right, scope, "cond"))


def tested(cond: Any) -> Any:
    """Return the part of a condition that holds its templates. The value of `eq` is data."""
    if not isinstance(cond, dict):
        return cond
    return "{{ctx." + cond["ctx"] + "}}" if "ctx" in cond else cond["value"]


def check_form(cond: Any) -> None:
    """Refuse what is not a condition, since almost any text would otherwise count as true."""
    if isinstance(cond, dict):
        if set(cond) not in ({"ctx", "eq"}, {"value", "eq"}) or not isinstance(cond.get("ctx", ""), str):
            raise _refusal(f"this object is not a condition. {_FORMS}")
        text = tested(cond)
        if not (isinstance(text, str) and TEMPLATE.fullmatch(text)):
            raise _refusal(f"{shown(text)} is not one template. {_FORMS}")
    elif isinstance(cond, str) and not TEMPLATE.fullmatch(cond.strip()):
        _comparison(cond)


@lru_cache(maxsize=256)  # a condition may be tested for a million items
def _comparison(text: str) -> tuple[Any, str, Any]:
    masked = _QUOTED.sub(_blank, TEMPLATE.sub(_blank, text))
    signs = list(_OPERATOR.finditer(masked))
    if len(signs) != 1 or not TEMPLATE.search(text):
        raise _refusal(f"{shown(text)} is not a condition. {_FORMS}")
    return _operand(text[: signs[0].start()].strip()), signs[0][0], _operand(text[signs[0].end() :].strip())


def _blank(found: re.Match[str]) -> str:
    return "_" * len(found[0])


def _operand(text: str) -> Any:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if len(text) < 100 and _NUMBER.fullmatch(text):
        return json.loads(text, parse_float=read_float)
    if _QUOTED.fullmatch(text):
        return text[1:-1]
    if text in ("[]", "{}"):
        return json.loads(text)
    if _WORD.fullmatch(text) or (text and [type(part) for part in split(text)] == [tuple]):
        return text
    raise _refusal(f"{shown(text)} is not a template, a number or quoted text. {_FORMS}")


def _flag(value: Any) -> bool | None:
    """Read a boolean, or text that spells one. None for anything else."""
    if not isinstance(value, str):
        return value if isinstance(value, bool) else None
    word = value.strip().lower()
    return False if _is_zero(word) else True if word == "1" else _FLAGS.get(word)


def _is_zero(text: str) -> bool:
    """Whether text spells zero. A table's amount keeps its sign, as in `$0.00`."""
    zero = _ZERO.fullmatch(text)
    sign = zero and (zero["before"] + zero["after"]).strip()
    return sign is not None and (sign in ("", "%") or bool(currencies_of(sign)))


def _same(left: Any, right: Any) -> bool:
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def _compare(left: Any, sign: str, right: Any) -> bool:
    """Compare two values. Text that spells a number or a boolean counts as one, since a table's cells are text."""
    numbers = _number(left), _number(right)
    if sign in ("==", "!="):
        if isinstance(left, bool) or isinstance(right, bool):
            return (_flag(left) == _flag(right)) == (sign == "==")
        both_text = isinstance(left, str) and isinstance(right, str)
        equal = _same(left, right) if both_text or None in numbers else numbers[0] == numbers[1]
        return equal == (sign == "==")
    if left is None or right is None:
        return False
    if None not in numbers:
        return bool(_ORDERS[sign](*numbers))  # type: ignore[arg-type]
    if isinstance(left, str) and isinstance(right, str) and numbers == (None, None):
        return bool(_ORDERS[sign](left, right))
    raise _refusal(f"{shown(left)} and {shown(right)} cannot be compared with {sign}.")


def _number(value: Any) -> Decimal | None:
    text = as_text(value) if isinstance(value, str | int | float) else ""
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def _refusal(cause: str) -> Invalid:
    return Invalid([Problem("cond", cause)])
