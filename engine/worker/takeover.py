"""End early the leases of workers that are known to have gone. All other leases are left to lapse."""

import logging
import time
from datetime import timedelta

from django.db import connection, transaction
from django.utils import timezone

from engine.ledger.runs import lock_run, update_run, wake
from engine.models import EffectState, Run, Worker
from engine.store.registry import catalog
from engine.store.rows import Prepared
from engine.worker.dispatch.rate_limit import close_lanes
from engine.worker.presence import TRUST_S, forget, held_session_keys, is_running_here, session_key

log = logging.getLogger(__name__)

_FORGOTTEN_AFTER = timedelta(days=1)
_workers = Prepared(lambda: Worker.objects.values_list("name", "alive_until"))


class WorkerMonitor:
    """Watches the other workers' locks.

    A free lock file proves a death. A closed session does not, so it must stay closed for `TRUST_S`: by then a worker
    that lives has either connected again or stopped starting calls.
    """

    def __init__(self, own_name: str) -> None:
        self._own_name = own_name
        self._closed_since: dict[str, float] = {}

    def look(self) -> None:
        closed_since, self._closed_since = self._closed_since, {}  # after an error of our own, the count starts again
        elsewhere = []
        for name, alive_until in _workers():
            running = name == self._own_name or is_running_here(name)
            if running is False:
                _take_over(name, surely_dead=True)
            elif running is None and alive_until < timezone.now() - _FORGOTTEN_AFTER:
                forget(name)
            elif running is None:
                elsewhere.append(name)
        if elsewhere and connection.vendor == "postgresql":
            asked_at, held = time.monotonic(), held_session_keys()
            closed = [name for name in elsewhere if session_key(name) not in held]
            self._closed_since = {name: closed_since.get(name, time.monotonic()) for name in closed}
            for name, since in self._closed_since.items():
                if asked_at - since >= TRUST_S:
                    _take_over(name, surely_dead=False)


def _take_over(name: str, *, surely_dead: bool) -> None:
    close_lanes(name)
    leased, spared = Run.with_drafts.filter(due_at__gt=timezone.now(), leased=True, leased_to=name), False
    for run_id in leased.values_list("id", flat=True):
        with transaction.atomic():
            run = lock_run(run_id)
            if not run.leased or run.leased_to != name:
                continue
            if not surely_dead and _has_unrepeatable_call(run):
                spared = True
                continue
            update_run(run, due_at=timezone.now())
            wake(run)  # should its worker come back first, that one records its calls and claims no more
        log.warning("The worker %s has gone, so its run is due at once.", name, extra={"run": str(run_id)})
    if not spared:
        forget(name)


def _has_unrepeatable_call(run: Run) -> bool:
    """Whether a task, or a write that cannot be resent, is under way: a worker that lives may yet record its end."""
    actions = catalog()
    sending = run.effects.filter(state=EffectState.SENDING).values_list("action", flat=True).distinct()
    return any(action is None or (action.writes and not action.key_lifetime_s) for action in map(actions.get, sending))
