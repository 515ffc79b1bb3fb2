"""The breaker, over a window of the items that finished most recently: `.` for a good one, `x` for a bad.

In an `each` with `tolerated_failures`, a refusal is an `r`, and only that limit counts it.
"""

from engine.workflow.nodes import CallNode, Node

WINDOW = 100
IN_A_ROW = 20
IN_THE_WINDOW = 50


def tolerance_of(node: Node) -> int | None:
    return node.stage.tolerated_failures if isinstance(node, CallNode) and node.stage else None


def tripped(recent: str, tolerated: int | None = None) -> bool:
    faults = recent.replace("r", "")
    return faults.endswith("x" * IN_A_ROW) or faults.count("x") >= IN_THE_WINDOW or recent.count("r") > (tolerated or 0)


def note(recent: str, good: bool, *, refused: bool = False, tolerated: int | None = None) -> str:
    """Add an item's outcome to the window. Once tripped it stays so, whatever the calls in flight bring back."""
    mark = "." if good else "r" if refused and tolerated is not None else "x"
    return recent if tripped(recent, tolerated) else (recent + mark)[-WINDOW:]
