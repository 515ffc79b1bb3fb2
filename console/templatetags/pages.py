"""How times, figures and states are written on every page."""

import json
import re
from datetime import UTC, datetime

from django import template
from django.utils import timezone
from django.utils.html import format_html
from django.utils.text import slugify

from console.approvals import request_summary, summary, wording
from console.approvals.decision_words import decision_text
from console.web import items
from console.web.drafts import stamp_of
from console.web.frame import Frame, frame_for
from console.web.progress import Progress
from engine import api
from engine.core import data
from engine.core import money as amounts
from engine.core.sizes import Spend
from engine.models import Run
from engine.planning.plan import NodePlan, Plan
from engine.planning.wording import flow_words

register = template.Library()

TONES = {
    "good": ("succeeded", "approved", "active", "done", "reversible"),
    "warn": (
        "handled",
        "awaiting_approval",
        "held",
        "paused",
        "partial",
        "open",
        "requested",
        "unknown",
        "compensable",
    ),
    "bad": ("failed", "refused", "rejected", "irreversible"),
    "busy": ("running", "sending", "settling", "freezing"),
}
TONE_OF = {state: tone for tone, states in TONES.items() for state in states}


@register.simple_tag(takes_context=True)
def frame(context: template.Context) -> Frame:
    return frame_for(context.get("request"))


@register.simple_tag(takes_context=True)
def draft_stamp(context: template.Context) -> str:
    """Write the hidden stamp of a form whose view `keeps_drafts`."""
    return format_html('<input type="hidden" name="stamp" value="{}">', stamp_of(context["request"]))


@register.simple_tag
def state_badge(state: str) -> str:
    label = state.replace("_", " ").capitalize()
    return format_html('<span class="badge {}">{}</span>', TONE_OF.get(state, "neutral"), label)


@register.filter
def as_data(value: object) -> str:
    return data.printable(json.dumps(value, ensure_ascii=False, indent=1), 5_000)


@register.filter
def cell_pairs(cells: dict[str, str]) -> list[tuple[str, str]]:
    return items.pairs_of(cells)


@register.filter
def flows(plan: Plan) -> list[tuple[str, str]]:
    """Name each `each` of a plan, and say what its items go through."""
    return [(each.label or each.id, flow_words(plan, each)) for each in plan.each]


@register.simple_tag
def scroller(name: str) -> str:
    """Open a div that scrolls sideways, by keyboard too. Close it yourself."""
    return format_html(
        '<div class="scroller" id="scroll-{}" role="group" aria-label="{}" tabindex="0">', slugify(name), name
    )


def _moment(value: datetime | str) -> datetime:
    return (datetime.fromisoformat(value) if isinstance(value, str) else value).astimezone(UTC)


def _utc(moment: datetime) -> str:
    return f"{moment.day} {moment:%b %Y, %H:%M} UTC"


@register.filter
def when(value: datetime | str | None) -> str:
    """Write a time in UTC. A script puts it in the reader's zone."""
    if not value:
        return ""
    moment = _moment(value)
    return format_html('<time datetime="{}" data-local>{}</time>', moment.isoformat(timespec="seconds"), _utc(moment))


@register.filter
def ago(value: datetime | str | None) -> str:
    """Write a time as `3 minutes ago`, or `in 2 days`."""
    if not value:
        return ""
    moment = _moment(value)
    seconds = (timezone.now() - moment).total_seconds()
    text = f"in {duration(-seconds)}" if seconds < -1 else "just now" if seconds < 60 else f"{duration(seconds)} ago"
    stamp = moment.isoformat(timespec="seconds")
    return format_html('<time datetime="{}" title="{}" data-local="title">{}</time>', stamp, _utc(moment), text)


@register.filter
def duration(seconds: float) -> str:
    units = (("day", 86_400, 2), ("hour", 3_600, 1.5), ("minute", 60, 1))
    unit, length = next(((unit, length) for unit, length, least in units if seconds >= length * least), ("second", 1))
    count = max(1, round(seconds / length))
    return f"{count:,} {unit}{'' if count == 1 else 's'}"


@register.filter
def number(value: int) -> str:
    return f"{value:,}"


@register.filter
def money(minor: int, currency: str) -> str:
    """Write an amount. With no currency, as in a budget of writes, it is a count."""
    return amounts.format_money(minor, currency) if currency else number(minor)


@register.filter
def spend(value: Spend) -> str:
    return amounts.format_spend(value)


@register.filter
def printable(text: object, limit: int = 2000) -> str:
    return data.printable(str(text), limit)


@register.filter
def percent(part: int, whole: int) -> str:
    """Write a width for SVG. What is more than nothing is never too thin to see."""
    return f"{min(100, max(1.2, 100 * part / whole)):.2f}%" if part > 0 and whole > 0 else "0%"


@register.filter
def share(part: int, whole: int) -> str:
    if not whole:
        return "all" if part else "none"
    return "under 1%" if 0 < 100 * part < whole else f"{100 * part // whole:,}%"


@register.filter
def plain(minor: int, currency: str) -> str:
    """Write an amount with no empty decimals, for the edges of a histogram."""
    return re.sub(r"\.0+$", "", amounts.format_money(minor, currency))


@register.filter
def kind_title(kind: str) -> str:
    return request_summary.KIND_TITLES[kind]


@register.filter
def progress(run: Run) -> Progress:
    return Progress(run.tally)


@register.filter
def wait(run: Run) -> api.Wait | None:
    return api.wait_of(run)


@register.filter
def known_arguments(node: NodePlan) -> list[tuple[str, str]]:
    return items.pairs_of(node.known, next(iter(node.each or node.spend.value or ()), ""))


register.filter("headline", wording.headline)
register.filter("size", wording.size_text)
register.filter("counted", wording.count_text)
register.filter("names", wording.names_text)
register.filter("estimate", request_summary.node_estimate)
register.filter("arguments", items.arguments_of)
register.filter("proposed", summary.proposed_text)
register.filter("granted", wording.granted_text)
register.filter("said", decision_text)
