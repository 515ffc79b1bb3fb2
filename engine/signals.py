"""Each is sent inside the transaction that makes it true, so what a receiver stores commits with it or not at all."""

from django.dispatch import Signal

hold_opened = Signal()  # hold
hold_closed = Signal()  # hold, in its final state
run_ended = Signal()  # run

# Sent after the commit instead. It only saves waiting for the sweep, so it may be lost.
nudged = Signal()  # run_id
