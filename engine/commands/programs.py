"""Start and finish a run's program."""

import uuid
from typing import Any

from django.db import transaction
from django.utils import timezone

from engine.core.errors import Conflict, Invalid
from engine.core.values import check_value
from engine.ledger.runs import append_event, lock_run, wake
from engine.models import Program, Run, RunState, Step, StepState
from engine.models.programs import refused_words
from engine.store.keys import master_key
from engine.store.pins import refusing_a_broken_seal, verified_pin
from engine.store.program_keys import hash_of, new_key
from engine.store.records import output_seal


def waiting_program(run: Run) -> Program | None:
    """Find the program that the run has come to, unless it has said that it is done."""
    return Program.objects.filter(step__run=run, step__state=StepState.ACTIVE, finished=False).first()


def needs_program(run: Run) -> bool:
    """Whether a program of the run may still be started, now or later."""
    left = [s for s in run.steps.all() if s.type == "program" and s.state in (StepState.WAITING, StepState.ACTIVE)]
    if run.ending or not left:
        return False
    return run.looking or len(left) > Program.objects.filter(step__in=left, finished=True).count()


def _program_of(run: Run) -> Program:
    program = waiting_program(run)
    if run.state != RunState.RUNNING or run.stop:
        raise Conflict(f"This run does not wait for a program: it is {'stopping' if run.stop else run.state}.")
    if program is None:
        raise Conflict("This run does not wait for a program, or a worker has not come to it yet.")
    return program


@transaction.atomic
def start_program(run_id: uuid.UUID, *, by: str, token: int | None = None) -> str:
    """Give out a new key. The last one stops working, and what was done under it is answered from the record."""
    run = lock_run(run_id)
    program, key = _program_of(run), new_key(run.id)
    with refusing_a_broken_seal():
        if (pin := verified_pin(run)).is_early(timezone.now()):
            raise Conflict(f"This run was approved to start on {pin.not_before:%Y-%m-%d at %H:%M} UTC.")
    program.start, program.key_hash, program.token = program.start + 1, hash_of(key), token
    program.save()
    append_event(run, "program.started", node=program.step.node, by=by, start=program.start, rehearsal=run.looking)
    wake(run)
    return key


@transaction.atomic
def finish_program(
    run_id: uuid.UUID, *, by: str, output: Any = None, key: str | None = None, unless_refused: bool = False
) -> Run:
    """Take the key away. A worker waits for the calls that are still open, and goes on with `output`.

    With `key`, only the start that has this key is finished. With `unless_refused`, only one that has no write left.
    """
    if problems := check_value(output, "output"):
        raise Invalid(problems)
    run = lock_run(run_id)
    program = _program_of(run)
    if not program.key_hash and (program.start or Program.objects.filter(step__run=run, finished=True).exists()):
        # This may be the finish of a rehearsal or of an earlier program again, whose answer was lost.
        raise Conflict("The program that this run now waits for has not been started.")
    if key is not None and hash_of(key) != program.key_hash:
        raise Conflict("The program has been started again since this key was given out.")
    if unless_refused and (refused := program.count_refused()):
        raise Conflict(refused_words(refused))
    program.finished, program.key_hash = True, ""
    program.save()
    if not run.looking:
        seal = output_seal(master_key(), program.step, output)
        Step.objects.filter(pk=program.pk).update(output=output, output_seal=seal)
    append_event(run, "program.finished", node=program.step.node, by=by, rehearsal=run.looking)
    wake(run)
    return run
