import json
from typing import TYPE_CHECKING, Any

from django import forms
from django.db import models

from engine.data import dumps

_Field = models.Field[Any, Any] if TYPE_CHECKING else models.Field


class JsonText(_Field):  # type: ignore[misc,valid-type,unused-ignore]
    """JSON kept as ASCII text. PostgreSQL's jsonb would refuse NUL and reorder keys."""

    empty_strings_allowed = False

    def get_internal_type(self) -> str:
        return "TextField"

    def from_db_value(self, value: str | None, *_: object) -> Any:
        return None if value is None else json.loads(value)

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else dumps(value)

    def value_to_string(self, obj: models.Model) -> Any:
        return self.value_from_object(obj)

    def formfield(self, *args: Any, **kwargs: Any) -> Any:
        return super().formfield(*args, **{"form_class": forms.JSONField, **kwargs})
