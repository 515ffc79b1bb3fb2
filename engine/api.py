"""The calls that the console may make. It may read the engine's tables, but it changes runs only through these."""

from engine.admission.budgets import budget_shares, explain_share, plan_shares
from engine.admission.changes import changes_by
from engine.admission.copies import parse_for_budgets
from engine.admission.doubt import places_to_look
from engine.admission.holds import SEALS_A_PIN
from engine.admission.standing import (
    close_standing,
    request_standing,
    sign_standing,
    standing_verdict,
    why_not_covered,
)
from engine.admission.undo import undo
from engine.commands.available import available_commands
from engine.commands.cancel import cancel
from engine.commands.erase import erasable, erase
from engine.commands.grant import expire, grant, refuse
from engine.commands.pause import pause, resume, set_halted
from engine.commands.preview import Grant, preview
from engine.commands.programs import finish_program, needs_program, start_program, waiting_program
from engine.commands.reconcile import reconcile
from engine.commands.repeat_terms import require_answer_on_repeats
from engine.commands.retry import retry
from engine.commands.statement import listers_of, make_statement
from engine.commands.submit import plan, submit
from engine.gateway.answers import Answer
from engine.gateway.answers import error as gateway_error
from engine.gateway.gateway import Gateway
from engine.ledger.budgets import BudgetShare, budget_used, budgets_used
from engine.ledger.earmarks import wake_budget_holds
from engine.ledger.holds import lock_hold, record_decision
from engine.ledger.pins import Approver
from engine.planning.terms import Part, Terms, Word
from engine.store.item_reports import ItemReport, item_reports, stage_name, stages_of
from engine.store.keys import decrypt_secret, encrypt_secret, prepare_keys, public_keys_pem, rotate_key
from engine.store.outputs import node_output, part_of
from engine.store.pins import pin_json
from engine.store.program_keys import KEY as PROGRAM_KEY
from engine.store.receipts import receipt_lines
from engine.store.registry import catalog, endpoint, plan_here, rules, run_facts, verdict_here
from engine.store.rows import Prepared
from engine.store.search import find_writes
from engine.store.sources import SourceRow, cells_of, chosen, name_in, source_row, source_rows
from engine.store.waits import Wait, wait_of
from engine.worker.nodes.confinement import CannotConfine, describe_confinement
from engine.worker.pool import SLOTS, WorkerPool, work_until_idle

__all__ = [
    "PROGRAM_KEY",
    "SEALS_A_PIN",
    "SLOTS",
    "Answer",
    "Approver",
    "BudgetShare",
    "CannotConfine",
    "Gateway",
    "Grant",
    "ItemReport",
    "Part",
    "Prepared",
    "SourceRow",
    "Terms",
    "Wait",
    "Word",
    "WorkerPool",
    "available_commands",
    "budget_shares",
    "budget_used",
    "budgets_used",
    "cancel",
    "catalog",
    "cells_of",
    "changes_by",
    "chosen",
    "close_standing",
    "decrypt_secret",
    "describe_confinement",
    "encrypt_secret",
    "endpoint",
    "erasable",
    "erase",
    "expire",
    "explain_share",
    "find_writes",
    "finish_program",
    "gateway_error",
    "grant",
    "item_reports",
    "listers_of",
    "lock_hold",
    "make_statement",
    "name_in",
    "needs_program",
    "node_output",
    "parse_for_budgets",
    "part_of",
    "pause",
    "pin_json",
    "places_to_look",
    "plan",
    "plan_here",
    "plan_shares",
    "prepare_keys",
    "preview",
    "public_keys_pem",
    "receipt_lines",
    "reconcile",
    "record_decision",
    "refuse",
    "request_standing",
    "require_answer_on_repeats",
    "resume",
    "retry",
    "rotate_key",
    "rules",
    "run_facts",
    "set_halted",
    "sign_standing",
    "source_row",
    "source_rows",
    "stage_name",
    "stages_of",
    "standing_verdict",
    "start_program",
    "submit",
    "undo",
    "verdict_here",
    "wait_of",
    "waiting_program",
    "wake_budget_holds",
    "why_not_covered",
    "work_until_idle",
]
