"""Parts of bodies that several endpoints share."""

from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from console.models.approvals import Signature
from engine.core import limits
from engine.core.data import Json

Shape = serializers.Serializer[Any]

WHOLE: Json = {"type": "integer", "minimum": 0, "maximum": limits.SIGNED_INTEGER}
OBJECT: Json = {"type": "object", "additionalProperties": {}}
SPEND: Json = {"type": "object", "additionalProperties": {"type": "integer"}, "description": "Minor units by currency."}


def one_of(*values: str) -> Json:
    return {"type": "string", "enum": list(values)}


def by_name(values: Json) -> Json:
    return {"type": "object", "additionalProperties": values}


def list_of(items: Json) -> Json:
    return {"type": "array", "items": items}


def record(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def some_of(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def estimate(value: Json) -> Json:
    return record(kind=one_of("exact", "at_most", "unknown"), value=value | {"nullable": True})


TEXT: Json = {"type": "string"}
SIZE = record(count={"type": "integer"}, spend=SPEND)
SIZE_GIVEN = some_of(count=WHOLE, spend=by_name(WHOLE))
PROBLEM = record(place=TEXT, cause=TEXT, node=TEXT | {"nullable": True}, line={"type": "integer", "nullable": True})
ESTIMATES: Json = {"count": estimate({"type": "integer"}), "spend": estimate(SPEND)}
PLAN = record(
    decision=one_of("auto_approve", "require_human", "block"),
    reasons=list_of(TEXT),
    warnings=list_of(TEXT),
    nodes=list_of(record(id=TEXT, action=TEXT, **{"class": TEXT}, **ESTIMATES)),
    **ESTIMATES,
)
_NAMES = list_of(TEXT)
_APPROVAL = record(
    quorum=WHOLE, groups=_NAMES, teams=_NAMES, proof=TEXT, deciders=_NAMES, warning=TEXT | {"nullable": True}
)
_BUDGET = record(
    name=TEXT,
    per=TEXT | {"nullable": True},
    period=TEXT,
    currency=TEXT | {"nullable": True},
    limit=WHOLE,
    left=WHOLE,
    wanted=WHOLE,
    problem=TEXT | {"nullable": True},
)
_REVIEW = record(approval=_APPROVAL | {"nullable": True}, budgets=list_of(_BUDGET))
REVIEWED_PLAN = PLAN | {"properties": PLAN["properties"] | {"review": _REVIEW}}


class _Passed(serializers.Field[Any, Any, Any, Any]):
    def to_internal_value(self, data: Any) -> Any:
        return data

    def to_representation(self, value: Any) -> Any:
        return value


def passed(schema: Json, **options: Any) -> Any:
    """Make a field for JSON that the engine writes, or checks itself. Here it is only described."""
    return extend_schema_field(schema)(type("Passed", (_Passed,), {}))(**options)


class Error(Shape):
    detail = serializers.CharField()
    problems = passed(list_of(PROBLEM), required=False)
    proof = serializers.CharField(required=False, help_text="How policy wants the approver to have signed in.")


class DecisionBody(Shape):
    decision = serializers.ChoiceField(Signature.Choice.values)
    digest = serializers.CharField(help_text="The digest of what you read.")
    comment = serializers.CharField(allow_blank=True, allow_null=True, default="")


class Decision(Shape):
    by = serializers.CharField(source="user.username")
    on_behalf_of = serializers.CharField(source="on_behalf_of.username", allow_null=True, help_text="For a deputy.")
    decision = serializers.ChoiceField(Signature.Choice.values)
    digest = serializers.CharField(help_text="The proposal that it counts for.")
    comment = serializers.CharField()
    via = serializers.CharField()
    at = serializers.DateTimeField()
