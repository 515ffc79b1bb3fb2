"""The calls that the console may make. It may read the engine's tables, but it changes runs only through these."""

from engine.planning.terms import Ceiling, Part, Terms
from engine.runtime.autonomy.confinement import CannotConfine, describe_confinement
from engine.runtime.budgets import BudgetShare, budget_shares, budget_used
from engine.runtime.controls import cancel, pause, reconcile, resume, set_halted
from engine.runtime.crew import Crew, work_until_idle
from engine.runtime.doubt import places_to_look
from engine.runtime.granting import expire, grant, refuse
from engine.runtime.holds import lock_hold, record_decision
from engine.runtime.keys import decrypt_secret, encrypt_secret, prepare_keys, public_keys_pem, rotate_key
from engine.runtime.pins import Approver, pin_json
from engine.runtime.previews import Grant, preview
from engine.runtime.receipts import receipt_lines
from engine.runtime.registry import catalog, endpoint, rules, solo
from engine.runtime.retention import erasable, erase
from engine.runtime.retry import retry
from engine.runtime.standing import close_standing, request_standing, sign_standing, standing_changes, standing_verdict
from engine.runtime.submission import plan, submit
from engine.runtime.undo import undo

__all__ = [
    "Approver",
    "BudgetShare",
    "CannotConfine",
    "Ceiling",
    "Crew",
    "Grant",
    "Part",
    "Terms",
    "budget_shares",
    "budget_used",
    "cancel",
    "catalog",
    "close_standing",
    "decrypt_secret",
    "describe_confinement",
    "encrypt_secret",
    "endpoint",
    "erasable",
    "erase",
    "expire",
    "grant",
    "lock_hold",
    "pause",
    "pin_json",
    "places_to_look",
    "plan",
    "prepare_keys",
    "preview",
    "public_keys_pem",
    "receipt_lines",
    "reconcile",
    "record_decision",
    "refuse",
    "request_standing",
    "resume",
    "retry",
    "rotate_key",
    "rules",
    "set_halted",
    "sign_standing",
    "solo",
    "standing_changes",
    "standing_verdict",
    "submit",
    "undo",
    "work_until_idle",
]
