"""Stop a long-running process: cleanly on the first signal, and at once on the second."""

import signal
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def stop_on_signals() -> None:
    """Make Ctrl-C, SIGTERM or a closed terminal unwind the main thread, which waits for the calls in flight."""
    for each in STOP_SIGNALS:
        signal.signal(each, _stop)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        signal.signal(signal.SIGHUP, _stop)


def end_on_next_signal() -> None:
    for each in STOP_SIGNALS:
        signal.signal(each, signal.SIG_DFL)
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a closing terminal may send it twice


def _stop(number: int, frame: FrameType | None) -> None:
    end_on_next_signal()
    raise SystemExit(0)
