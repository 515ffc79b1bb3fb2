"""Convert between Django's validation errors and the engine's `Invalid`."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from django import forms
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db import models

from engine.core.errors import Invalid, Problem


def check_model(thing: models.Model, exclude: Collection[str] = ()) -> None:
    """Run a model's validation, and raise `Invalid` with every mistake."""
    try:
        thing.full_clean(exclude)
    except ValidationError as error:
        raise Invalid(
            Problem("" if field == NON_FIELD_ERRORS else field, cause)
            for field, causes in error.message_dict.items()
            for cause in causes
        ) from None


@contextmanager
def problems_shown(form: forms.BaseForm, field: str | None = None) -> Iterator[None]:
    """Put each problem of an `Invalid` at the field that it names, or else at `field`."""
    try:
        yield
    except Invalid as error:
        for problem in error.problems:
            if problem.place in form.fields:
                form.add_error(problem.place, problem.cause)
            else:
                form.add_error(field, str(problem))
