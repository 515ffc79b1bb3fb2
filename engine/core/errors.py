"""The engine's exceptions."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    """One mistake in a user's input: `place` reads like `node "charge", row 14, amount`."""

    place: str
    cause: str
    node: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}" if self.place else self.cause


class PlanpinError(Exception):
    """The base of the engine's errors. Its message is written for the user and holds no secret."""


class Invalid(PlanpinError):
    """The input is wrong. Exit status 2, HTTP 400."""

    def __init__(self, problems: Iterable[Problem] | str) -> None:
        self.problems = (Problem("", problems),) if isinstance(problems, str) else tuple(problems)
        super().__init__("\n".join(map(str, self.problems)))


class Conflict(PlanpinError):
    """The call is well formed, but things no longer stand as it assumes. Exit status 1, HTTP 409."""


class BrokenSeal(PlanpinError):
    """Something stored differs from what was signed."""


class MissingKey(PlanpinError):
    """The database names a key that this process cannot read."""
