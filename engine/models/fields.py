"""What the tables share: a field for JSON, and errors by field."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from django import forms
from django.core.exceptions import ValidationError
from django.db import models

from engine.core.data import dumps
from engine.core.errors import Invalid

Stored = TypeVar("Stored", contravariant=True)
Read = TypeVar("Read", covariant=True)

if TYPE_CHECKING:
    from django.db.models import Field
else:

    class Field(models.Field, Generic[Stored, Read]):
        """Django's `Field` made subscriptable: it is generic only to the type checker."""


class JsonText(Field[Stored, Read]):
    """JSON kept as ASCII text. PostgreSQL's jsonb would refuse NUL and reorder keys."""

    empty_strings_allowed = False
    # What django-stubs takes to be the types of its values.
    _pyi_private_set_type: Any
    _pyi_private_get_type: Any
    _pyi_lookup_exact_type: Any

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


@contextmanager
def as_field_errors() -> Iterator[None]:
    """Turn an `Invalid` whose places are a model's fields into the error that its `clean` must raise."""
    try:
        yield
    except Invalid as invalid:
        causes: dict[str, list[str]] = {}
        for problem in invalid.problems:
            causes.setdefault(problem.place, []).append(problem.cause)
        raise ValidationError(causes) from None
