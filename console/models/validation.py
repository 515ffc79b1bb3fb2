"""Django's model checks, for callers that have no form to show them in."""

from collections.abc import Collection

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
