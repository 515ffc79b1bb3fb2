"""Reads a statement far enough to find its parameters and to refuse what could not be counted.

These checks give the author an early, clear error. The guard is the database's own: see postgres.py and sqlite.py.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from engine.actions.protocol import BadArgument

_TOKEN = re.compile(
    r"""
    (?P<blank> \s+ | --[^\r\n]* | /\*(?:(?!/\*|\*/).)*\*/ )
  | (?P<quoted> [Ee]'(?:[^'\\]|\\.|'')*' | '(?:[^']|'')*' | "[^"]*" | `[^`]*`
      | \$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$ )
  | (?P<open> ['"`] | /\* )
  | (?P<positional> \$[0-9]+ | %s\b | %\(\w+\)s )
  | (?<![\w:]) :(?P<parameter> [^\W\d]\w* )
  | (?P<word> \w[\w$]* )
  | .
    """,
    re.VERBOSE | re.DOTALL,
)
_VERBS = {False: ("SELECT", "WITH", "VALUES", "TABLE"), True: ("INSERT", "UPDATE", "DELETE", "MERGE", "WITH")}
# A rollback does not take back what these do, or they change how the statement is guarded.
_OUT_OF_REACH = re.compile(
    r"""\b(?: dblink\w* | set_config | setval | lo_export | query_to_xml\w* | ts_stat | ts_rewrite
    | pg_(?: terminate_backend | cancel_backend | reload_conf | promote | switch_wal | rotate_logfile | file_\w+
           | stat_reset\w* | \w*replication_\w*(?:slot|origin)_\w+ | \w+_replication_slot | logical_\w+ ))\b
    | \bU&" """,
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True)
class Statement:
    pieces: tuple[str | int, ...]  # text, and the numbers of parameters, from 1
    parameters: tuple[str, ...]

    def text(self, mark: str) -> str:
        """With each parameter written as `mark` and its number."""
        return "".join(piece if isinstance(piece, str) else f"{mark}{piece}" for piece in self.pieces)


def _refuse(cause: str) -> BadArgument:
    return BadArgument("statement", cause)


@lru_cache(maxsize=256)
def read_statement(text: str, writes: bool) -> Statement:
    if "\0" in text:
        raise _refuse("it holds a NUL character")
    if found := _OUT_OF_REACH.search(text):
        raise _refuse(f"{found[0]} can act outside the transaction, where nothing is counted or rolled back")
    pieces: list[str | int] = []
    parameters: dict[str, int] = {}
    verb, ended = "", False
    for token in _TOKEN.finditer(text):
        if token["open"]:
            raise _refuse("a quote or a comment is never closed, or one comment stands inside another")
        if token["positional"]:
            raise _refuse(f"write a parameter as :name, not as {token[0]}")
        if token[0] == ";":
            ended = True
        elif ended:
            if not token["blank"]:
                raise _refuse("it holds more than one statement; give each its own node")
        else:
            name = token["parameter"]
            pieces.append(parameters.setdefault(name, len(parameters) + 1) if name else token[0])
            verb = verb or (token["word"] or "").upper()
    if verb not in _VERBS[writes]:
        action = "sql.execute" if writes else "sql.query"
        raise _refuse(f"{action} runs a statement that starts with one of {', '.join(_VERBS[writes])}")
    return Statement(tuple(pieces), tuple(parameters))
