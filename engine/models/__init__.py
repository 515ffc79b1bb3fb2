from engine.models.budgets import Budget, BudgetUse
from engine.models.catalog import CustomAction, Module, Runner, Tool
from engine.models.connections import Connection, Pace
from engine.models.effects import Attempt, AttemptOutcome, Effect, EffectState, OnceKey, Reason, Recipient
from engine.models.holds import Hold, HoldKind, HoldState, Pin
from engine.models.installation import Installation, SigningKey, Worker
from engine.models.items import EachItem, ItemState
from engine.models.policy import PolicyRule, StandingApproval
from engine.models.programs import Program, ProgramCall
from engine.models.runs import Event, Run, RunSource, RunState, Step, StepState, Stop

__all__ = [
    "Attempt",
    "AttemptOutcome",
    "Budget",
    "BudgetUse",
    "Connection",
    "CustomAction",
    "EachItem",
    "Effect",
    "EffectState",
    "Event",
    "Hold",
    "HoldKind",
    "HoldState",
    "Installation",
    "ItemState",
    "Module",
    "OnceKey",
    "Pace",
    "Pin",
    "PolicyRule",
    "Program",
    "ProgramCall",
    "Reason",
    "Recipient",
    "Run",
    "RunSource",
    "RunState",
    "Runner",
    "SigningKey",
    "StandingApproval",
    "Step",
    "StepState",
    "Stop",
    "Tool",
    "Worker",
]
