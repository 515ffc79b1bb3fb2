"""Check an object against its table of keys, and keep every mistake for one report."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from engine.core.data import Json
from engine.core.errors import Problem
from engine.core.values import join_place, nearest, plain_name, sentence_case, shown, suggestion
from engine.workflow.keys import CAPABILITIES, NODE, NODE_TYPES, Key
from engine.workflow.paths import inside

_NEAR = 0.82
# What other workflow languages call a key.
_OTHER_NAMES = {
    "cond": ("if", "when", "condition"),
    "for_each_max_size": ("maxsize", "maxitems", "foreachmax"),
    "max_spend_cents": ("maxspend",),
    "input_from": ("input", "inputs", "prompt"),
    "args": ("arguments", "params"),
    "query": ("params",),
    "body": ("json", "data"),
}
# Limits that someone may write in the wrong place, where they would limit nothing.
_PLACED_LIMITS = {"for_each", "for_each_max_size", "once_key", "budget", "judge", "capabilities"}
_PLACED_LIMITS |= {*(CAPABILITIES.keys or ()), *(NODE_TYPES["agent"]["budget"].keys or ())} - {"providers"}
# Keys that decide whether, where or in what money moves, and that someone may write a level too high or too low.
_PLACED_CHOICES = ("approval", "cond", "connection", "currency", "on_failure")
_PLACED_KEYS = {*_PLACED_LIMITS, *_PLACED_CHOICES, *(NODE["retry"].keys or ()), "max_attempts", "on_cap", "parent"}
# Keys whose own keys are the author's to choose, so only its place shows that one has slipped out.
_OPEN_BLOCKS = ("args", "body", "query", "headers", "paging", "input_from", "inputs")
_REMARK = re.compile(r"x[-_].*|_.*|description|notes?|comments?|remarks?|title|name|tags|risk|branch|position|x|y")


@dataclass(frozen=True)
class Report:
    """Mistakes and warnings so far, and the place that new ones are in."""

    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    stray_keys: list[Problem] = field(default_factory=list)
    place: str = ""
    node: str | None = None

    def at(self, node: str) -> "Report":
        return replace(self, place=f'node "{node}"', node=node)

    def add(self, where: str, cause: str) -> None:
        self.problems.append(Problem(join_place(self.place, where), cause, self.node))

    def stray(self, where: str, cause: str) -> None:
        self.stray_keys.append(Problem(join_place(self.place, where), cause, self.node))

    def warn(self, where: str, sentence: str) -> None:
        text = f"{join_place(self.place, where)}: {sentence}"
        self.warnings.append(sentence_case(text) if self.place else text)


def read_fields(given: Json, keys: Mapping[str, Key], report: Report, where: str = "") -> Json:
    """Return the known keys whose values fit. A null counts as left out."""
    fields, above = {}, ""
    for name, value in given.items():
        key, here = keys.get(name), inside(where, name[:60])
        if key and "integer" in key.schema.get("type", ()) and type(value) is float and value.is_integer():
            value = int(value)  # some programs write every number with a point
        if key is None:
            _check_unknown(name, given, keys, report, here, above)
            continue
        above = name
        if name in ("input_from", "inputs") and isinstance(value, dict):
            _check_inputs(value, str(given.get("code")), report, here)
        if value is None:
            if name in _PLACED_LIMITS or name == "providers":
                report.warn(here, "it is empty, so it limits nothing.")
        elif not key.fits(value):
            hint = _hint(value, key) if isinstance(value, str) else ""
            report.add(here, f"it must be {key.wanted}, not {shown(value)}.{hint}")
        else:
            fields[name] = read_fields(value, key.keys, report, here) if key.keys else value
    for name, key in keys.items():
        if key.required and given.get(name) is None:
            report.add(inside(where, name), f"it is missing. It must be {key.wanted}.")
    return fields


def _hint(text: str, key: Key) -> str:
    if key.schema.get("type") in ("integer", "number") and re.fullmatch("[1-9][0-9]*", text):
        return " Remove the quotes."
    return suggestion(text, key.schema.get("enum", ()))


def _check_unknown(name: str, given: Json, keys: Mapping[str, Key], report: Report, where: str, above: str) -> None:
    """Report a key that is not known. `above` is the last known key before it."""
    if name in ("for_each", "once_key") and report.node:
        report.add(where, "only effect, http and each nodes may have it.")
    elif name in ("if_refused", "tolerated_failures") and report.node:
        place = "a node inside an each" if name == "if_refused" else "an each node"
        report.stray(where, f"only {place} may have it.")
    elif name not in _PLACED_LIMITS and (meant := _meant(plain_name(name), given, keys)):
        report.add(where, f"there is no such key, so it would be ignored. Did you mean {shown(meant)}?")
    elif name == "approval" and not report.node:  # RailCall's listings have it
        report.warn(where, "it means nothing in this place, and is ignored.")
    elif name in _PLACED_KEYS:
        report.stray(where, "it does nothing in this place. Check its indentation, or remove it.")
    elif above in _OPEN_BLOCKS and not _REMARK.fullmatch(name):
        report.stray(
            where, f"a node has no such key. Indent it under {above}, or start its name with x- if it is a note."
        )
    elif name.startswith(("max_", "limit")):
        report.warn(where, "it limits nothing in this place, and is ignored.")


def _check_inputs(inputs: Json, code: str, report: Report, where: str) -> None:
    if "cond" in inputs and "cond" not in code:
        report.stray(inside(where, "cond"), "it is no condition in this place. Check its indentation, or rename it.")


def _meant(plain: str, given: Json, keys: Mapping[str, Key]) -> str | None:
    for known, others in _OTHER_NAMES.items():
        if plain in others and known in keys and known not in given:
            return known
    limiting = {plain_name(known): known for known, key in keys.items() if key.limits}
    near = nearest(plain, [known for known in limiting if abs(len(known) - len(plain)) <= 2], _NEAR)
    return limiting[near] if near else None
