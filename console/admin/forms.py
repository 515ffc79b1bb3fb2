"""Fields and helpers that the admin forms share."""

import json
from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib.auth.models import Group
from django.core.files.uploadedfile import UploadedFile
from django.db.models import QuerySet

from console.accounts.secret_field import SecretField
from engine.core.errors import Invalid
from engine.core.limits import WORKFLOW_BYTES
from engine.workflow.reader import read_json

if TYPE_CHECKING:  # Django's classes are generic only in their stubs
    RowForm = forms.ModelForm[Any]
    _RowChoices = forms.ModelMultipleChoiceField[Any]
else:
    RowForm, _RowChoices = forms.ModelForm, forms.ModelMultipleChoiceField


def uploaded(file: "UploadedFile[Any]") -> bytes:
    if (file.size or 0) > WORKFLOW_BYTES:
        raise Invalid(f"{file.name} is larger than {WORKFLOW_BYTES // 2**20} MB.")
    data: bytes = file.read()
    return data


def code_box(rows: int) -> forms.Textarea:
    return forms.Textarea({"rows": rows, "class": "code", "spellcheck": "false"})


class _Typed(str):
    """Text typed in a box, as against a stored value that is a text."""


class JsonBox(forms.Field):
    """A JSON field, read as strictly as a workflow, so that a key given twice is refused. An empty box is None."""

    def __init__(self, rows: int, help_text: str, example: Any = None) -> None:
        super().__init__(required=False, widget=code_box(rows), help_text=help_text)
        if example is not None:
            self.widget.attrs["placeholder"] = f"For example: {json.dumps(example)}"

    def to_python(self, value: Any) -> Any:
        if not (value or "").strip():
            return None
        try:
            return read_json(value.encode(), "Your text", WORKFLOW_BYTES)
        except Invalid as error:
            raise forms.ValidationError([str(problem) for problem in error.problems]) from None

    def bound_data(self, data: Any, initial: Any) -> _Typed:
        return _Typed(data or "")

    def prepare_value(self, value: Any) -> str:
        if isinstance(value, _Typed):
            return value
        return "" if value is None else json.dumps(value, indent=2, ensure_ascii=False)


class RowBoxes(_RowChoices):
    """A field with a box to tick for each row."""

    def __init__(self, rows: QuerySet[Any], help_text: str = "") -> None:
        super().__init__(rows, required=False, widget=forms.CheckboxSelectMultiple, help_text=help_text)

    def clean(self, value: Any) -> Any:
        try:
            return super().clean(value)
        except OverflowError:  # Django hands SQLite an id of any length
            raise forms.ValidationError("Select a valid choice. That id is too large to be one.") from None


def secret_field(label: str, help_text: str) -> forms.CharField:
    """Make a write-only field: a stored secret is never shown."""
    return SecretField(label=label, required=False, help_text=help_text)


class VersionField(forms.CharField):
    """Holds a fingerprint of the row as it was when its form was drawn."""

    widget = forms.HiddenInput

    def has_changed(self, initial: Any, data: Any) -> bool:
        return False


def refusing_when_stale(form: type[RowForm], version: str) -> type[RowForm]:
    """Extend `form` so that it saves nothing over a row that has changed since. `version` is the row's now."""

    class Versioned(form):  # type: ignore[valid-type, misc]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self.fields["row_version"] = VersionField(required=False, initial=version)

        def clean(self) -> Any:
            if self.cleaned_data.pop("row_version", "") != version:
                raise forms.ValidationError(
                    "This was changed after you opened it, and saving would undo that change. "
                    "Open it again, and make your change there. The audit trail says who changed what."
                )
            return super().clean()

    return Versioned


def group_choices(nobody: str) -> list[tuple[str, str]]:
    return [("", nobody), *Group.objects.order_by("name").values_list("name", "name")]
