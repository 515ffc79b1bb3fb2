"""Slack's Block Kit. All text is `plain_text`, so that a user's words are never markup, a link or a mention."""

from dataclasses import dataclass, field
from typing import Self

from console.notifications.notices import Notice, flatten, inert
from engine.core.data import Json

FIELD = "field"  # the block id and the action id of a card's one input
MOST_PARAGRAPHS = 20  # Slack takes 50 blocks
FACTS_A_BLOCK, MOST_FACTS = 10, 100


@dataclass
class Card:
    """One message. `summary` is what a notification shows of it."""

    summary: str
    blocks: list[Json] = field(default_factory=list)

    @classmethod
    def of(cls, notice: Notice) -> Self:
        notice = flatten(notice)
        card = cls(notice.subject, [{"type": "header", "text": _plain(notice.heading, 150)}])
        for flag in notice.flags:
            card.say(f"Check: {flag}")
        for paragraph in notice.paragraphs[:MOST_PARAGRAPHS]:
            card.say(paragraph)
        facts = [_plain(f"{label}: {value}", 2000) for label, value in notice.facts[:MOST_FACTS]]
        for start in range(0, len(facts), FACTS_A_BLOCK):
            card.blocks.append({"type": "section", "fields": facts[start : start + FACTS_A_BLOCK]})
        return card

    @classmethod
    def saying(cls, text: str) -> Self:
        return cls(text).say(text)

    def say(self, text: str) -> Self:
        if text:
            self.blocks.append({"type": "section", "text": _plain(text, 3000)})
        return self

    def ask(self, label: str, longest: int, *, optional: bool = False) -> Self:
        box = {"type": "plain_text_input", "action_id": FIELD, "max_length": longest}
        self.blocks.append(
            {"type": "input", "block_id": FIELD, "label": _plain(label, 2000), "element": box, "optional": optional}
        )
        return self

    def offer(self, *buttons: Json) -> Self:
        self.blocks.append({"type": "actions", "elements": list(buttons)})
        return self

    def to_json(self) -> Json:
        return {"text": inert(self.summary), "blocks": self.blocks}


def button(label: str, action: str, value: str, style: str) -> Json:
    return {"type": "button", "text": _plain(label, 75), "action_id": action, "value": value, "style": style}


def link_button(label: str, url: str) -> Json:
    return {"type": "button", "text": _plain(label, 75), "action_id": "open", "url": url}


def _plain(text: str, longest: int) -> Json:
    """Make a text object that fits Slack's limit. It is cut at a space, so that no figure loses its last digits."""
    if len(text) > longest:
        text = text[: longest - 1].rsplit(" ", 1)[0] + "…"
    return {"type": "plain_text", "text": inert(text), "emoji": False}
