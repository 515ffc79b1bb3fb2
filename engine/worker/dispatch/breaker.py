"""The breaker, over a window of the items that finished most recently: `.` for a good one, `x` for a bad."""

WINDOW = 100
IN_A_ROW = 20
IN_THE_WINDOW = 50


def tripped(recent: str) -> bool:
    return recent.endswith("x" * IN_A_ROW) or recent.count("x") >= IN_THE_WINDOW


def note(recent: str, good: bool) -> str:
    """Once tripped it stays so, whatever the calls still in flight bring back."""
    return recent if tripped(recent) else (recent + ("." if good else "x"))[-WINDOW:]
