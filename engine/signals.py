"""The engine's signals. Each is sent inside the transaction that makes it true, so receivers commit with it."""

from django.dispatch import Signal

hold_opened = Signal()  # hold
hold_closed = Signal()  # hold, in its final state
run_ended = Signal()  # run
run_erased = Signal()  # run: whoever else keeps its data should erase it too

# Sent after the commit instead. It only saves waiting for the sweep, so it may be lost.
run_woken = Signal()  # run_id

# Asks what exists for a rule to name. Each receiver returns some of the fields of `rule_checks.Names`, as a dict.
names_wanted = Signal()
