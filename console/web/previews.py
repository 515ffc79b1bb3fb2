"""Waiting items as people know them: a row of their list, a mail as it will be read, and rows before and after."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from django.http import HttpResponse

from console.web.items import arguments_of, pairs_of
from engine import api
from engine.actions.email import SendEmail
from engine.actions.protocol import Changes, Failed
from engine.actions.sql import Execute
from engine.core.data import printable
from engine.core.money import major_text
from engine.core.money_fields import is_named_like_money
from engine.models import Connection, Effect, EffectState, Step
from engine.planning.plan import NodePlan
from engine.workflow.templates import as_text

CELLS_SHOWN = 8
STATEMENTS_READ = 5
Pairs = list[tuple[str, str]]
# An author's HTML runs no script, sends no form and loads nothing, as in a mail program that blocks images.
_MAIL_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'"


class Row(NamedTuple):
    effect: Effect
    name: str
    place: str  # in its file
    cells: Pairs
    arguments: Pairs

    @property
    def waits(self) -> bool:
        return self.effect.state == EffectState.PENDING


def rows_of(step: Step, effects: Sequence[Effect], show: Sequence[str]) -> Iterator[Row]:
    """Give each effect the columns that its author chose, or else its first few, without saying anything twice."""
    for effect, source in api.source_rows(step, effects):
        name, picked = api.name_in(source.cells, show), api.chosen(source.cells, show)
        amount = (str(effect.amount), major_text(*effect.money)) if effect.money else ()
        cells = {
            column.removeprefix("original.") if "undoes" in source.cells and "amount" not in column else column: cell
            for column, cell in (picked or source.cells).items()
            if cell not in ("", name, effect.recipient) and not (cell in amount and is_named_like_money(column))
        }
        shown = pairs_of(cells, effect.currency)[: None if picked else CELLS_SHOWN]
        unsaid = [pair for pair in arguments_of(effect) if pair not in shown]
        if effect.action == SendEmail.id:
            unsaid = [pair for pair in unsaid if pair[0] not in ("text", "html")]
        yield Row(effect, name, f"row {source.number:,}" if source.number else "", shown, unsaid)


class Mail(NamedTuple):
    item: int  # its index
    headers: Pairs
    subject: str
    text: str
    has_html: bool


def mail_of(effect: Effect, node: NodePlan | None) -> Mail | None:
    if effect.action != SendEmail.id or node is None:
        return None
    options = Connection.objects.filter(name=node.uses[effect.action]).values_list("options", flat=True).first()
    args = {"from": (options or {}).get("from")} | effect.args
    headers = [
        (name.replace("_", " ").capitalize(), printable(", ".join(value) if isinstance(value, list) else value))
        for name in ("from", "to", "cc", "bcc", "reply_to")
        if (value := args.get(name))
    ]
    subject, text = (printable(as_text(args.get(name) or ""), 50_000) for name in ("subject", "text"))
    return Mail(effect.index, headers, subject, text, bool(args.get("html")))


def mail_html(effect: Effect) -> HttpResponse:
    """Serve a mail's HTML for the frame in its request's page."""
    headers = {"Content-Security-Policy": _MAIL_POLICY, "X-Frame-Options": "SAMEORIGIN"}
    return HttpResponse(printable(as_text(effect.args.get("html") or ""), 2_000_000), headers=headers)


class Record(NamedTuple):
    """A database row. `changes` has each column that would change, before and after; None if it would be deleted."""

    cells: Pairs
    changes: list[tuple[str, str, str]] | None


class Outcome(NamedTuple):
    number: int  # the item's, from 1
    touched: int = 0
    records: Sequence[Record] = ()
    problem: str = ""


def is_sql(effects: Sequence[Effect]) -> bool:
    return any(effect.action == Execute.id for effect in effects)


def outcomes_of(step: Step, effects: Sequence[Effect]) -> Iterator[Outcome]:
    effects = effects[:STATEMENTS_READ]
    for effect, found in zip(effects, api.changes_by(step, effects), strict=False):
        if isinstance(found, Changes):
            yield Outcome(effect.index + 1, found.count, [_record(*each) for each in found.records])
        elif isinstance(found, Failed):
            yield Outcome(effect.index + 1, problem=f"Its rows could not be read. {found.cause}")
        else:
            yield Outcome(effect.index + 1, problem="Only a plain UPDATE or DELETE of one table can be previewed.")


def _record(before: dict[str, object], after: dict[str, object] | None) -> Record:
    def text(value: object) -> str:
        return "NULL" if value is None else printable(as_text(value), 300)

    kept = [(printable(name, 60), text(value)) for name, value in before.items() if name not in (after or ())]
    changes = after and [(printable(name, 60), text(before.get(name)), text(value)) for name, value in after.items()]
    return Record(kept[:CELLS_SHOWN], changes or None)
