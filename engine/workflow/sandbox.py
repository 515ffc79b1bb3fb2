"""Authors' Python, run in Monty: another process, with no files, network, environment, clock or randomness."""

import ast
import atexit
import json
import os
import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from engine.core import limits
from engine.core.data import dumps, printable
from engine.core.errors import Invalid, Problem
from engine.core.values import TOO_DEEP, TOO_LARGE, at_node, check_value

if TYPE_CHECKING:
    from pydantic_monty import Monty, MontySession

SECONDS = 30.0
MEMORY_BYTES = 1024**3
_PROCESSES = 4

# Fed apart from the author's code, so that errors keep the author's line numbers.
_BEFORE = """
import json, re
_planpin_dumps, _planpin_next = json.dumps, next
def next(values, *default):
    return _planpin_next(iter(values), *default)
input = json.loads(_planpin_input)
_planpin_input = None
"""
_AUTHORS_FEED = "<python-input-1>"
_AFTER = "_planpin_dumps(output, allow_nan=False)"
_MISSING_SYNTAX = {ast.Delete: "del", ast.Yield: "yield", ast.YieldFrom: "yield"}

_lock = threading.Lock()
_pools: dict[int, "Monty"] = {}


def check_code(code: str) -> None:
    """Find at plan time the mistakes that would otherwise show only once earlier nodes have written."""
    try:
        parts = list(ast.walk(ast.parse(code)))
    except SyntaxError as error:
        raise Invalid([Problem(f"line {error.lineno or 1}", f"SyntaxError: {error.msg}")]) from None
    except (RecursionError, MemoryError):
        raise Invalid("the code is nested too deeply to read.") from None
    for part in parts:
        if isinstance(part, ast.Delete | ast.Yield | ast.YieldFrom):
            raise Invalid([Problem(f"line {part.lineno}", f"the sandbox has no `{_MISSING_SYNTAX[type(part)]}`.")])
    if not any(isinstance(part, ast.Name) and part.id == "output" and type(part.ctx) is ast.Store for part in parts):
        raise Invalid("the code never assigns `output`.")


def run_code(code: str, input: Any, node: str) -> Any:
    """Run the code, and return the value that it assigns to `output`."""
    import pydantic_monty

    try:
        with _pool().checkout(
            limits={"max_feed_duration_secs": SECONDS, "max_memory": MEMORY_BYTES},
            # With no handler for them, calls to the host fail: the same input always gives the same output.
            os_policy={"datetime": "call_host", "random_start": "call_host", "sleep": "zero"},
            assert_message_annotations=False,
        ) as session:
            text = _run(session, code, input, node)
    except pydantic_monty.MontyCrashedError as error:
        cause = _out_of_time() if error.timed_out else "the code crashed the sandbox. It may need too much memory."
        raise Invalid([at_node(node, cause, "code")]) from None
    if len(text) > limits.INPUT_BYTES:
        raise Invalid([at_node(node, TOO_LARGE, "output")])
    try:
        output = json.loads(text)
    except (RecursionError, ValueError):
        raise Invalid(
            [at_node(node, "it is nested too deeply, or holds a number too long to read.", "output")]
        ) from None
    if any(problem.cause == TOO_DEEP for problem in check_value(output, "")):
        raise Invalid([at_node(node, TOO_DEEP, "output")])
    return output


def _run(session: "MontySession", code: str, input: Any, node: str) -> str:
    from pydantic_monty import MontyRuntimeError, MontySyntaxError

    where = "input"
    try:
        session.feed_run(_BEFORE, inputs={"_planpin_input": dumps(input)})
        where = "code"
        session.feed_run(code + "\nNone", print_callback=lambda _stream, _text: None)
        where = "output"
        return str(session.feed_run(_AFTER))
    except (MontyRuntimeError, MontySyntaxError) as error:
        cause = printable(error.display("type-msg"), 500)
        if isinstance(error.exception(), TimeoutError):
            cause = _out_of_time()
        elif isinstance(error.exception(), MemoryError):
            cause = f"the code needs more than the limit of {MEMORY_BYTES >> 20:,} MB of memory."
        elif where == "input" and (faults := check_value(input, "input")):
            raise Invalid(at_node(node, fault.cause, fault.place) for fault in faults) from None
        lines = [f"line {frame.line}" for frame in error.traceback() if frame.filename == _AUTHORS_FEED]
        raise Invalid([at_node(node, cause, where, *lines[-1:])]) from None


def _out_of_time() -> str:
    return f"the code ran past the limit of {SECONDS:g} seconds."


def _pool() -> "Monty":
    """Return this process's sandbox pool. It is made on first use, since a pool does not survive a fork."""
    from pydantic_monty import Monty

    with _lock:
        if os.getpid() not in _pools:
            stack = ExitStack()
            _pools[os.getpid()] = stack.enter_context(Monty(max_processes=_PROCESSES, request_timeout=SECONDS * 2))
            atexit.register(stack.close)
        return _pools[os.getpid()]
