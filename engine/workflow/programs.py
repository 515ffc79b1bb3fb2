"""Build a `program` node, and a node for each thing that it allows, which gets a plan and an allowance of its own."""

import re

from engine.core import limits
from engine.core.data import Json
from engine.core.money import currency_code
from engine.core.values import is_whole, shown
from engine.workflow.fields import Report, read_fields
from engine.workflow.keys import ENTRY
from engine.workflow.nodes import EntryNode, ProgramNode

_PATH = re.compile(r"(/(\*|[^/*?#;%\\\x00-\x20]+))*/?")


def entries_of(program: ProgramNode, fields: Json, report: Report) -> list[EntryNode]:
    """Read `allow`, or `writes` for a rehearsal, and then the connections in `reads`."""
    allow, writes = fields.get("allow", []), dict.fromkeys(fields.get("writes", ()))
    if program.rehearse and (allow or not writes):
        report.add("rehearse", "it needs writes, the connections whose writes are listed, in place of allow.")
    elif writes and not program.rehearse:
        report.add("writes", "it goes with rehearse: true. Without a rehearsal, list the writes in allow.")
    elif not (allow or writes or fields.get("reads")):
        report.add("allow", "it is missing. Give allow, reads, or rehearse with writes.")
    if program.rehearse and (program.cond is not None or program.parent or program.asks):
        report.add("rehearse", "a rehearsed program has no cond, parent or approval, and is in no sub-workflow.")
    if len(allow) > limits.PROGRAM_ENTRIES:
        report.add("allow", f"it has more than the limit of {limits.PROGRAM_ENTRIES} entries.")
        return []
    found = [_entry(given, report, f"allow[{place}]") for place, given in enumerate(allow)]
    found += [{"kind": "rehearsed", "connection": name, "label": f"Writes to {name}"} for name in writes]
    named = {entry.get("connection") for entry in found}
    reads = [name for name in dict.fromkeys(fields.get("reads", ())) if name not in named]
    found += [{"kind": "read", "connection": name, "label": f"Reads of {name}"} for name in reads]
    shared: Json = {"type": "entry", "parent": program.id, "capabilities": program.capabilities}
    return [
        EntryNode(id=f"{program.id}/{number}", module=program.module, asks=program.asks, **shared, **entry)
        for number, entry in enumerate(found, 1)
    ]


def _entry(given: Json, report: Report, where: str) -> Json:
    for name in given.keys() - ENTRY.keys():  # a mistyped limit would bind nothing
        report.add(f"{where}.{name[:60]}", f"an entry has no such key. Its keys are {', '.join(ENTRY)}.")
    entry = read_fields({name: value for name, value in given.items() if name in ENTRY}, ENTRY, report, where)
    has = {name for name, value in given.items() if value is not None}
    if "spend" in entry:
        entry["spend"] = _spend(entry["spend"], report, f"{where}.spend")
    if "action" in has:
        kind, needs, may = "action", {"action", "count"}, {"connection", "spend"}
    elif has & {"method", "path"}:
        kind, needs, may = "path", {"connection", "method", "path", "count"}, {"headers"}
    else:
        kind, needs, may = "model", {"connection", "spend"}, {"count"}
    for name in sorted(needs - has):
        report.add(f"{where}.{name}", "it is missing." + (" Or give action, or method and path." * (kind == "model")))
    for name in sorted(has & ENTRY.keys() - needs - may):
        cause = "only an action has a price, so it would limit nothing here." if name == "spend" else ""
        report.add(f"{where}.{name}", cause or f"it does not go with {'action' if kind == 'action' else 'the rest'}.")
    if "path" in entry and not (entry["path"] and _PATH.fullmatch(entry["path"])):
        report.add(f"{where}.path", "it must read like /tickets/*/notes, where * is one whole part, with no query.")
    if not all(isinstance(value, str) for value in entry.get("headers", {}).values()):
        report.add(f"{where}.headers", "each header's value must be text.")
    entry |= {"kind": kind, "method": entry.get("method", "").upper()}
    entry["headers"] = {name.lower(): value for name, value in entry.get("headers", {}).items()}
    headers = "".join(f", with {name}: {value}" for name, value in entry["headers"].items())
    labels = {"path": f"{entry['method']} {entry.get('path')}{headers}", "model": "Model calls"}
    return entry | {"label": labels.get(kind, entry.get("action", ""))}


def _spend(given: Json, report: Report, where: str) -> dict[str, int]:
    spend = {}
    for code, minor in given.items():
        try:
            spend[currency_code(code)] = minor
        except ValueError as error:
            report.add(where, str(error))
        if not (is_whole(minor) and 0 < minor <= limits.SIGNED_INTEGER):
            report.add(f"{where}.{code[:60]}", f"it must be minor units from 1 up, such as 1999, not {shown(minor)}.")
    if not given:
        report.add(where, "it must name a currency, as in {USD: 1999}.")
    return spend
