"""A custom action's definition as fields. The engine's `read_definition` alone says what is valid."""

from typing import Any, get_args

from django import forms

from console.admin.forms import JsonBox, RowForm, code_box
from engine.actions.custom.definition import EXAMPLE, Definition, read_definition
from engine.actions.protocol import ActionClass
from engine.core.data import Json
from engine.core.errors import Invalid

SECTIONS: Any = [
    (None, {"fields": ["action_id", "summary", "noun", "review"]}),
    ("The call", {"fields": ["method", "path", "arguments", "query", "joined", "encoding", "fixed", "paging"]}),
    ("What it does", {"fields": ["action_class", "count", "recipient", "success", "undo"]}),
    ("Its price", {"fields": ["price__argument", "price__unit", "price__currency_argument", "price__currency"]}),
    ("If the answer is lost", {"fields": ["idempotency__header", "idempotency__lifetime_s", "lookup"]}),
]
# Each field's place in the definition: `price__unit` is "unit" inside "price".
_PLACES = {
    name: ["class"] if name == "action_class" else name.split("__")
    for _, section in SECTIONS
    for name in section["fields"]
    if name != "action_id"
}


class Words(forms.CharField):
    """A form field for a list of texts in one box."""

    def __init__(self, separator: str, **options: Any) -> None:
        super().__init__(required=False, **options)
        self.separator = separator

    def prepare_value(self, value: Any) -> Any:
        return self.separator.join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        return [word.strip() for word in super().clean(value).split(self.separator[0]) if word.strip()]


def _text(label: str, help_text: str) -> forms.CharField:
    return forms.CharField(label=label, required=False, help_text=help_text)


def _choice(label: str, values: Any, blank: str, help_text: str = "") -> forms.ChoiceField:
    choices = [("", blank), *((str(value), str(value)) for value in values)]
    return forms.ChoiceField(label=label, required=False, choices=choices, help_text=help_text)


class ActionForm(RowForm):
    summary = _text("Summary", "One sentence, shown in the catalog.")
    noun = Words(", ", label="What it counts", help_text="One and many, as approvers will read them: credit, credits")
    review = Words("\n", label="To review", widget=code_box(2), help_text="Open points, one a line.")
    method = _choice("Method", get_args(Definition.model_fields["method"].annotation), "Choose one")
    path = _text("Path", f"Under the connection's address, with arguments in braces: {EXAMPLE['path']}")
    arguments = JsonBox(8, "JSON Schema of the arguments.", EXAMPLE.get("arguments"))
    query = Words(", ", label="Arguments in the query", help_text="Their names, with commas between them.")
    joined = JsonBox(2, "Lists that are sent as one value, each with its separator.", {"ids": ","})
    encoding = _choice("Body", ["json", "form"], "The default: json")
    fixed = JsonBox(
        3, "Values sent with every call. Put no secret here: that belongs to the connection.", EXAMPLE.get("fixed")
    )
    paging = JsonBox(2, "For a read that comes in pages.", EXAMPLE.get("paging"))
    action_class = _choice("Class", ActionClass, "The default: read for a GET, else irreversible")
    count = _text("Counting argument", "If one call touches many records, the argument that lists or counts them.")
    recipient = _text("Recipient argument", "The argument that tells an approver whom a call is about.")
    success = JsonBox(
        3, "Which values in the answer mean success. If empty, its HTTP status decides.", EXAMPLE.get("success")
    )
    undo = JsonBox(3, "The action that compensates it.", EXAMPLE.get("undo"))
    price__argument = _text("Amount argument", "Leave it empty only if the call moves no money.")
    price__unit = _choice("Its unit", ["minor", "major"], "No price", "$19.99 is 1999 in minor units, 19.99 in major.")
    price__currency_argument = _text("Currency argument", "")
    price__currency = _text("Fixed currency", "If the service has only one, such as USD.")
    idempotency__header = _text("Idempotency header", "Only if the service never repeats a call with the same key.")
    idempotency__lifetime_s = forms.FloatField(label="Seconds that it remembers a key", required=False)
    lookup = JsonBox(3, "How to find out whether a call happened.", EXAMPLE.get("lookup"))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name, place in _PLACES.items():
            value = self.instance.definition
            for key in place:
                value = (value or {}).get(key)
            self.initial[name] = value

    def clean(self) -> None:
        super().clean()
        if self.errors:
            return
        definition: Json = {}
        for name, (*outer, key) in _PLACES.items():
            if (value := self.cleaned_data[name]) not in (None, "", []):
                (definition.setdefault(outer[0], {}) if outer else definition)[key] = value
        try:
            read_definition(self.cleaned_data.get("action_id", self.instance.action_id), definition)
        except Invalid as error:
            for problem in error.problems:
                name = self._field_at(problem.place)
                exact = name == "action_id" or _PLACES.get(name or "") == problem.place.split(".")
                self.add_error(name, problem.cause if exact else str(problem))
        else:
            self.instance.definition = definition

    def _field_at(self, place: str) -> str | None:
        if place == "id":
            return "action_id" if "action_id" in self.fields else None
        steps = place.split(".")
        return next((name for name, own in _PLACES.items() if own[: len(steps)] == steps[: len(own)]), None)
