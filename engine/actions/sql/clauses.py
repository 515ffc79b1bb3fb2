"""Split a write into its clauses, to tell an approver which rows it would touch and how. It guards nothing."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from engine.actions.hazards import Hazards
from engine.actions.sql.statement import words_of
from engine.core.data import printable

AFTER, TOTAL = "planpin after ", "planpin total"  # names of the columns that a preview adds
_ALWAYS_TRUE = re.compile(r"TRUE|[1-9]\d*|(\S+) = \1|\S+ I?LIKE '%+'|(?:\w+ \. )?ID (?:IS NOT NULL|> (?:= )?0)")
_CLAUSES = ("SET", "FROM", "USING", "WHERE", "RETURNING", "ORDER", "LIMIT")


class Token(NamedTuple):
    text: str
    depth: int  # a bracket stands at the depth around it
    spaced: bool  # a blank comes before it

    @property
    def word(self) -> str:
        return self.text.upper()


class Preview(NamedTuple):
    """A query for the rows that a write would change. Its column `AFTER + N` is the new value of `assigned[N]`."""

    query: str
    assigned: tuple[str, ...]


def _tokens(statement: str) -> list[Token]:
    tokens, depth = [], 0
    for text, spaced in words_of(statement):
        depth -= text in (")", "]")
        tokens.append(Token(text, depth, spaced))
        depth += text in ("(", "[")
    return tokens


def _text(tokens: Sequence[Token]) -> str:
    return "".join(" " * token.spaced + token.text for token in tokens).strip()


def _split(tokens: Sequence[Token], word: str) -> list[list[Token]]:
    depth, parts = min((token.depth for token in tokens), default=0), [list[Token]()]
    for token in tokens:
        if (token.word, token.depth) == (word, depth):
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _writes(tokens: Sequence[Token]) -> Iterator[dict[str, list[Token]]]:
    """Yield the clauses of each UPDATE and DELETE, by their first words."""
    for place, verb in enumerate(tokens):
        if verb.word in ("UPDATE", "DELETE") and (not place or tokens[place - 1].text in ("(", ")")):
            clauses, current, previous = {verb.word: list[Token]()}, verb.word, ""
            for token in takewhile(lambda token: token.depth >= verb.depth, tokens[place + 1 :]):  # noqa: B023
                if token.depth == verb.depth and token.word in _CLAUSES and previous != "DISTINCT":
                    clauses[current := token.word] = []
                else:
                    clauses[current].append(token)
                previous = token.word
            yield clauses


def _is_always_true(condition: Sequence[Token], nesting: int = 0) -> bool:
    for word, combine in (("OR", any), ("AND", all)):
        if len(parts := _split(condition, word)) > 1:
            return combine(_is_always_true(part, nesting) for part in parts)
    bracketed = (
        condition[2:] and condition[0].text == "(" and all(t.depth > condition[0].depth for t in condition[1:-1])
    )
    if bracketed and nesting < 10:
        return _is_always_true(condition[1:-1], nesting + 1)
    return bool(_ALWAYS_TRUE.fullmatch(" ".join(token.word for token in condition)))


@lru_cache(maxsize=256)
def hazards_of(statement: str) -> Hazards:
    tokens, found = _tokens(statement), {}
    if any(token.word == "DELETE" for token in tokens):
        found["deletes"] = "would delete rows"
    for clauses in _writes(tokens):
        verb = "delete" if "DELETE" in clauses else "change"
        table = printable(_text(clauses.get("UPDATE") or clauses.get("FROM", [])), 60)
        if verb == "delete":
            found["deletes"] = f"would delete rows of {table}"
        if "WHERE" not in clauses:
            found["no_where"] = f"would {verb} every row of {table}: there is no WHERE"
        elif _is_always_true(clauses["WHERE"]):
            found["no_where"] = f"would {verb} every row of {table}: the WHERE is always true"
    return found


def preview_of(statement: str, most: int) -> Preview | None:
    """Turn a plain UPDATE or DELETE of one table into a query. None for any other statement."""
    tokens = _tokens(statement)
    if tokens[0].word not in ("UPDATE", "DELETE"):
        return None
    clauses = next(_writes(tokens))
    table = clauses.get("UPDATE") or clauses.pop("FROM", [])
    if not table or table[0].word == "OR" or clauses.keys() - {"UPDATE", "DELETE", "SET", "WHERE", "RETURNING"}:
        return None
    assignments = _split(clauses["SET"], ",") if "SET" in clauses else []
    if any(len(each) < 3 or each[1].text != "=" or each[2].word == "DEFAULT" for each in assignments):
        return None
    after = "".join(f', ({_text(each[2:])}) AS "{AFTER}{number}"' for number, each in enumerate(assignments))
    where = f" WHERE {_text(clauses['WHERE'])}" if "WHERE" in clauses else ""
    query = f'SELECT *{after}, count(*) OVER () AS "{TOTAL}" FROM {_text(table)}{where} LIMIT {most}'
    return Preview(query, tuple(each[0].text.strip('"`') for each in assignments))
