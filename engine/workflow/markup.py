"""Tell an author's HTML from a row's, in text that the author's code has put together from both."""

import ast
import html
import re
from collections.abc import Collection, Iterable
from contextlib import suppress

# A tag's name, and all up to the end of its first address's host if no placeholder comes before that.
_OPENING = re.compile(
    r"""(<(?:[/!?]?[A-Za-z][\w:-]*+(?![^\s/>{%$])|!--|!\[))(?:[^<>{%$\n]{0,500}?://[\w.-]+["'/])?|<"""
)


def openings_in(texts: Iterable[object]) -> frozenset[str]:
    """Find how the tags in these texts begin."""
    return frozenset(
        found[0] for text in texts if isinstance(text, str) for found in _OPENING.finditer(text) if found[1]
    )


def openings_in_code(code: str | None) -> frozenset[str]:
    if code and "<" in code:
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError):  # its plan reports that
            return openings_in(part.value for part in ast.walk(ast.parse(code)) if isinstance(part, ast.Constant))
    return frozenset()


def with_only(openings: Collection[str], text: str) -> str:
    """Make text of every tag that does not begin in one of these ways."""

    def kept(found: re.Match[str]) -> str:
        return found[0] if found[0] in openings or found[1] in openings else "&lt;" + found[0][1:]

    return _OPENING.sub(kept, text) if openings else html.escape(text)
