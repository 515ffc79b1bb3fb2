"""Call a function in a child process whose memory is capped.

A workbook of a few kilobytes can ask its reader for terabytes, and native code that is refused memory ends its
process. That process must not be the server.
"""

import gc
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from engine.core.errors import Invalid

T = TypeVar("T")
_CAP_BYTES = 3 << 30


def call_capped(function: Callable[..., T], *args: Any) -> T:
    """Return what the function returns, or raise its `Invalid`. Raise MemoryError if it needs more than the cap."""
    command = [sys.executable, "-P", "-m", __name__]
    child = subprocess.run(command, input=pickle.dumps((function, args)), capture_output=True, check=False)
    if child.returncode < 0 or b"MemoryError" in child.stderr:
        raise MemoryError
    if child.returncode:
        raise RuntimeError(f"The reading process failed: {child.stderr[-2000:].decode(errors='replace')}")
    result: T | Invalid = pickle.loads(child.stdout)
    if isinstance(result, Invalid):
        raise result
    return result


def _serve() -> None:
    if sys.platform == "linux":  # other systems accept this limit and do not enforce it, or have none
        import resource

        hard = resource.getrlimit(resource.RLIMIT_AS)[1]
        resource.setrlimit(resource.RLIMIT_AS, (_CAP_BYTES if hard < 0 else min(_CAP_BYTES, hard), hard))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    gc.disable()  # it would walk millions of cells again and again, in a process that is about to end
    function, args = pickle.load(sys.stdin.buffer)
    try:
        result = function(*args)
    except Invalid as error:
        result = error
    pickle.dump(result, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)


if __name__ == "__main__":
    _serve()
