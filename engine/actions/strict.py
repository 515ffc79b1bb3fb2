"""Read the JSON in which an admin describes an action."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from engine.core.errors import Invalid, Problem
from engine.core.values import join_place

_CAUSES = {
    "extra_forbidden": "there is no such key",
    "missing": "it is required",
    "model_type": "it must be an object",
    "dict_type": "it must be an object",
}


def cause_of(mistake: Any) -> str:
    """Word one of pydantic's errors as a sentence."""
    return _CAUSES.get(mistake["type"], str(mistake["msg"]).removeprefix("Value error, ").rstrip(".")) + "."


class Strict(BaseModel):
    """A model that refuses unknown keys, since a mistyped key may be the one that limits something."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    @classmethod
    def read(cls, given: Any, place: str) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise Invalid(
                Problem(join_place(place, ".".join(map(str, mistake["loc"]))), cause_of(mistake))
                for mistake in error.errors()
            ) from None
