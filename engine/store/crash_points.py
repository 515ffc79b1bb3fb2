"""Named instants at which a test can end the process: before and after each commit and each send."""

from collections.abc import Callable

on_reach: Callable[[str], None] | None = None


def crash_point(when: str, what: str) -> None:
    if on_reach:
        on_reach(f"{when} {what}")
