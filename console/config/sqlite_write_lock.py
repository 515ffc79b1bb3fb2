"""Queue the threads of a process fairly for SQLite's one write lock.

SQLite keeps no queue: whoever finds the lock taken sleeps and tries again, and a busy dispatcher has nearly always
taken it again by then. So a thread holds a mutex while it waits, and no other can ask until it has the lock.
"""

import threading
from collections.abc import Callable
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper

_WRITES = ("BEGIN", "INSERT", "UPDATE", "DELETE")
_TIMEOUT_S = 5  # after this a thread goes straight to SQLite, whose own timeout then decides
_turn = threading.Lock()


def queue_for_write_lock(connection: BaseDatabaseWrapper, **_: object) -> None:
    """Make a new SQLite connection queue for the write lock. It is a receiver of `connection_created`."""
    if connection.vendor == "sqlite" and _execute_in_turn not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _execute_in_turn)


def _execute_in_turn(execute: Callable[..., Any], sql: str, params: Any, many: bool, context: dict[str, Any]) -> Any:
    asks_for_the_lock = not context["connection"].connection.in_transaction and sql.startswith(_WRITES)
    has_turn = asks_for_the_lock and _turn.acquire(timeout=_TIMEOUT_S)
    try:
        return execute(sql, params, many, context)
    finally:
        if has_turn:
            _turn.release()
