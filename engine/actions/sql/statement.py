"""Read a statement far enough to find its parameters and to refuse what could not be counted.

These checks give the author an early, clear error. The guard is the database's own: see postgres.py and sqlite.py.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from engine.actions.protocol import BadArgument

_TOKEN = re.compile(
    r"""
    (?P<blank> \s+ | --[^\r\n]* | /\*(?:(?!/\*|\*/).)*\*/ )
  | (?P<quoted> [Ee]'(?:[^'\\]|\\.|'')*' | '(?:[^']|'')*' | "[^"]*" | `[^`]*`
      | \$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$ )
  | (?P<open> ['"`] | /\* )
  | (?P<positional> [$?][0-9]+ | %s\b | %\(\w+\)s )
  | (?P<doubtful> (?<!@)\? | (?<![<@^])@\w[\w$]* | [$\#]\w[\w$]* | :[0-9]+ )
  | (?<![\w:]) :(?P<parameter> [^\W\d]\w* )
  | (?P<word> \w[\w$]* )
  | .
    """,
    re.VERBOSE | re.DOTALL,
)
# SQLite binds all that is `doubtful`, while PostgreSQL has operators that look the same, as in `data ? 'key'`.
# An operator follows a value, so after one of these it can only be a placeholder.
_BEFORE_A_VALUE = re.compile(
    r"[-=<>(,+*/%|&~]|SELECT|DISTINCT|FROM|WHERE|HAVING|ON|BY|LIMIT|OFFSET|RETURNING"
    r"|AND|OR|NOT|IS|I?LIKE|GLOB|BETWEEN|CASE|WHEN|THEN|ELSE"
)
_WRITES = ("INSERT", "UPDATE", "DELETE", "MERGE")
_VERBS = {False: ("SELECT", "WITH", "VALUES", "TABLE"), True: (*_WRITES, "WITH")}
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
    writes_in_with: bool  # the count that the statement reports leaves those rows out

    def text(self, mark: str) -> str:
        """Return the statement with each parameter written as `mark` and its number."""
        return "".join(piece if isinstance(piece, str) else f"{mark}{piece}" for piece in self.pieces)


def words_of(text: str) -> Iterator[tuple[str, bool]]:
    """Yield a statement's tokens without its comments, each with whether a blank comes before it."""
    spaced = False
    for token in _TOKEN.finditer(text):
        if not token["blank"] and token[0] != ";":
            yield token[0], spaced
        spaced = bool(token["blank"])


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
    verb, previous, ended, writes_in_with = "", "", False, False
    for token in _TOKEN.finditer(text):
        if token["open"]:
            raise _refuse("a quote or a comment is never closed, or one comment stands inside another")
        if token["positional"] or (token["doubtful"] and _BEFORE_A_VALUE.fullmatch(previous)):
            raise _refuse(f"write a parameter as :name, not as {token[0]}")
        if token[0] == ";":
            ended = True
        elif ended:
            if not token["blank"]:
                raise _refuse("it holds more than one statement; give each its own node")
        else:
            name = token["parameter"]
            pieces.append(parameters.setdefault(name, len(parameters) + 1) if name else token[0])
            word = (token["word"] or "").upper()
            verb = verb or word
            writes_in_with |= previous == "(" and word in _WRITES
            previous = previous if token["blank"] else token[0].upper()
    if verb not in _VERBS[writes]:
        action = "sql.execute" if writes else "sql.query"
        raise _refuse(f"{action} runs a statement that starts with one of {', '.join(_VERBS[writes])}")
    return Statement(tuple(pieces), tuple(parameters), writes_in_with)
