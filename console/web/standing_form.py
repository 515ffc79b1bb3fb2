"""The form that asks for a standing approval."""

from datetime import UTC, datetime, time, timedelta
from typing import Any, NamedTuple

from django import forms
from django.http import QueryDict
from django.utils import timezone

from console.models.accounts import User
from console.web.terms import read_amount
from engine import api
from engine.core import limits
from engine.core.data import printable
from engine.core.money import currency_code
from engine.core.sizes import Size
from engine.models import Budget
from engine.planning.systems import action_of
from engine.workflow.nodes import AgentNode, CallNode, Node, TaskNode, Workflow

USUAL_DAYS = 90


class Bound(NamedTuple):
    name: str
    writes: forms.BoundField
    amount: forms.BoundField


def writing_nodes(workflow: Workflow) -> list[Node]:
    catalog = api.catalog()

    def writes(node: Node) -> bool:
        if isinstance(node, CallNode):
            return action_of(node, workflow, catalog).writes or node.claimed_class not in (None, "read")
        if isinstance(node, AgentNode):
            return any(action is None or action.writes for action in map(catalog.get, node.tools))
        return isinstance(node, TaskNode)

    return list(filter(writes, workflow.nodes))


class StandingForm(forms.Form):
    submitters = forms.MultipleChoiceField(label="Who may start it", widget=forms.CheckboxSelectMultiple)
    currency = forms.CharField(max_length=3)
    period = forms.ChoiceField(label="For each", choices=Budget.Period.choices, initial=Budget.Period.MONTH)
    last_day = forms.DateField(label="Last day (UTC)", widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"))

    def __init__(self, workflow: Workflow, user: User, data: QueryDict | None) -> None:
        last_day = timezone.now().date() + timedelta(days=USUAL_DAYS)
        super().__init__(
            data, initial={"submitters": [user.username], "currency": workflow.currency, "last_day": last_day}
        )
        self.nodes = writing_nodes(workflow)
        authors = User.objects.with_role("author").values_list("username", "username")
        self.fields["submitters"].choices = list(authors)  # type: ignore[attr-defined]
        for key in (*range(len(self.nodes)), "budget"):
            self.fields[f"count-{key}"] = forms.IntegerField(
                label="Most writes", min_value=0, max_value=limits.SIGNED_INTEGER
            )
            self.fields[f"amount-{key}"] = forms.CharField(
                label="Most money",
                required=False,
                widget=forms.TextInput({"inputmode": "decimal", "placeholder": "No money"}),
            )

    def _bound(self, key: int | str, name: str) -> Bound:
        return Bound(printable(name, 200), self[f"count-{key}"], self[f"amount-{key}"])

    def ceilings(self) -> list[Bound]:
        return [self._bound(key, node.label or node.id) for key, node in enumerate(self.nodes)]

    def budget(self) -> Bound:
        return self._bound("budget", "")

    def clean_currency(self) -> str:
        try:
            return currency_code(self.cleaned_data["currency"])
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None

    def clean(self) -> dict[str, Any]:
        given, code = self.cleaned_data, self.cleaned_data.get("currency")
        for key in (*range(len(self.nodes)), "budget"):
            text = given.get(f"amount-{key}")
            try:
                spend = {code: read_amount(text, code)} if text and code else {}
                given[f"size-{key}"] = Size(given.get(f"count-{key}", 0), spend)
            except ValueError as error:
                self.add_error(f"amount-{key}", str(error))
        return given

    def terms(self) -> dict[str, Any]:
        given = self.cleaned_data
        return {
            "submitters": given["submitters"],
            "ceilings": {node.id: given[f"size-{key}"] for key, node in enumerate(self.nodes)},
            "budget": given["size-budget"],
            "period": given["period"],
            "expires_at": datetime.combine(given["last_day"], time(23, 59, 59), UTC),
        }
