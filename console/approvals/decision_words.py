"""Word one person's decision, the same on a request's page, a run's timeline and the audit trail."""

from collections import defaultdict

from django.db.models import Q

from console.approvals.wording import moment_text, names_text, noun_of, size_text
from console.models.approvals import Decision
from engine.models import Hold
from engine.planning.terms import Terms

_NAMED = 20
_SAID = {
    "happened": "happened",
    "resend": "did not happen, to be sent again",
    "unsent": "did not happen, to stay unsent",
}


def decision_text(made: Decision, hold: Hold) -> str:
    """Finish a sentence that begins with the decider's name."""
    if made.decision == Decision.Choice.REJECT:
        return "rejected it"
    terms = Terms.from_json(made.terms or {})
    if terms.outcomes:
        return f"said that {_outcomes_text(hold, terms)}"
    parts = [f"approved {size_text(made.size, noun_of(hold)) if made.size and made.size['count'] else 'it'}"]
    if lowered := [f"#{index + 1:,}" for amounts in terms.amend.values() for index in sorted(amounts)]:
        parts.append(f"lowering the amount of {_some(lowered)}")
    if terms.not_before and terms.not_before > made.at:
        parts.append(f"to start on {moment_text(terms.not_before)}")
    return ", ".join(parts)


def _outcomes_text(hold: Hold, terms: Terms) -> str:
    assert hold.step is not None
    names = [key.split("-", 2)[2].rpartition("-")[0] for key in terms.outcomes]  # see `effect_key`
    named = Q(identity__in=names) | Q(index__in=[name for name in names if name.isdigit()])
    said = defaultdict[str, list[str]](list)
    for effect in hold.step.effects.filter(named).defer("args", "result", "source").order_by("index"):
        if word := terms.outcomes.get(effect.key):
            about = ", ".join(filter(None, [effect.recipient, "" if hold.run.erased_at else word.record]))
            said[word.outcome].append(f"#{effect.index + 1:,}" + (f" ({about})" if about else ""))
    return "; ".join(f"{_some(items)} {_SAID[outcome]}" for outcome, items in said.items())


def _some(names: list[str]) -> str:
    return names_text([*names[:_NAMED], *([f"{len(names) - _NAMED:,} more"] if names[_NAMED:] else [])])
