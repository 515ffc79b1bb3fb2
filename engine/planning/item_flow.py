"""The rules of an item's way through an `each`, from its notes: for each stage that it came to, what became of it."""

from collections.abc import Mapping
from typing import Literal

from engine.core.data import Json
from engine.workflow.nodes import Node

Notes = Mapping[str, Json]


def comes_to(node: Node, notes: Notes) -> bool:
    """Whether an item reaches a stage. It stops at a failure, and after a refusal goes only to that one's handlers."""
    refused = None
    for stage, note in notes.items():
        if note.get("refused"):
            refused = stage
        elif note["state"] == "failed" or "reason" in note:
            return False
    return node.handles == refused


def outcome(notes: Notes) -> Literal["done", "handled", "failed", "skipped"]:
    """Say how an item ended that has been through every stage."""
    ended: Literal["done", "handled", "failed", "skipped"] = "skipped"
    for note in notes.values():
        if "reason" in note:
            return "skipped"
        if note["state"] == "failed" and not note.get("refused"):
            return "failed"
        if note["state"] == "failed":
            ended = "failed"
        elif note["state"] == "succeeded":
            ended = "handled" if ended in ("failed", "handled") else "done"
    return ended


def failure(message: str, code: str = "", *, refused: bool = False) -> Json:
    return {"state": "failed", "error": {"code": code, "message": message}} | ({"refused": True} if refused else {})
