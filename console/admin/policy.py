"""Policy rules and budgets."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from console.admin.base import Audited
from console.admin.forms import RowForm, code_box, group_choices
from console.admin.panel import site
from console.admin.trial import Trial, try_rule
from console.templatetags.pages import money
from engine import api
from engine.core.limits import SIGNED_INTEGER
from engine.core.money import currency_code, major_text, parse_amount
from engine.models import Budget, PolicyRule


class RuleForm(RowForm):
    when = forms.CharField(widget=code_box(3), help_text="A CEL expression over the facts listed below.")
    quorum = forms.IntegerField(min_value=1, initial=1, help_text="How many people must approve.")
    group = forms.ChoiceField(
        required=False, choices=lambda: group_choices("Any approver"), help_text="The group that they must be in."
    )
    trial: Trial | None = None

    def is_valid(self) -> bool:
        """Validate the rule. A trial counts as invalid, so the form shows its findings and saves nothing."""
        valid = super().is_valid()
        if valid and "_try" in self.data:
            self.trial = try_rule(self.instance, replacing=self.initial.get("name", ""))
            return False
        return valid


@admin.register(PolicyRule, site=site)
class Rules(Audited):
    about = "Which runs need whom. Every rule that matches applies, and the strictest wins."
    form = RuleForm
    fieldsets = [
        (None, {"fields": ["name", "when", "decision", "enabled"]}),
        ("If it needs people", {"fields": ["quorum", "group", "proof"]}),
    ]
    list_display = ["name", "when", "decision", "quorum", "group", "enabled"]
    change_form_template = "admin/rule_form.html"

    def more_about(self, request: HttpRequest, row: PolicyRule) -> dict[str, Any]:
        return {"saved_trial": try_rule(row, replacing=row.name)} if request.method == "GET" else {}


class BudgetForm(RowForm):
    limit = forms.CharField(help_text="An amount such as 25000.00, or with no currency a count of writes.")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        budget = self.instance
        if not budget.pk:
            scopes = [choice for choice in Budget.Scope.choices if choice[0] != Budget.Scope.STANDING]
            self.fields["scope"] = forms.ChoiceField(choices=scopes)
        elif budget.currency:
            self.initial["limit"] = major_text(budget.limit, budget.currency)

    def clean_currency(self) -> str:
        given = self.cleaned_data["currency"]
        try:
            return currency_code(given) if given else ""
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None

    def clean_limit(self) -> int:
        if "currency" in self.errors:
            return 0
        text, currency = self.cleaned_data["limit"], self.cleaned_data.get("currency", self.instance.currency)
        if not currency and "." in text:
            raise forms.ValidationError(
                "An amount needs its currency. Without one, the limit is a whole count of writes."
            )
        if not currency:
            return int(forms.IntegerField(min_value=0, max_value=SIGNED_INTEGER).clean(text))
        try:
            return parse_amount(text, currency)
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


@admin.register(Budget, site=site)
class Budgets(Audited):
    about = "Limits for a period that many runs share."
    form = BudgetForm
    fields = ["name", "scope", "target", "per", "period", "currency", "limit"]
    fixed = ("scope", "target", "per", "period", "currency")  # what has been used is counted in these terms
    list_display = ["name", "scope", "target", "per", "period", "allowed", "used"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Budget]:
        """Leave out standing approvals' budgets, which are part of what people signed."""
        return super().get_queryset(request).exclude(scope=Budget.Scope.STANDING)

    @admin.display(description="limit")
    def allowed(self, budget: Budget) -> str:
        return money(budget.limit, budget.currency)

    @admin.display(description="used so far")
    def used(self, budget: Budget) -> str:
        return "-" if budget.per else money(api.budget_used(budget), budget.currency)
