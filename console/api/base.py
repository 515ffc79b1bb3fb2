"""What every endpoint shares: checks of role and scope, strict reading of its input, and its entry in the schema."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import IO, Any, TypeVar

from django.conf import settings
from django.db.models import Model, QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import exceptions, serializers
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request
from rest_framework.views import APIView

from console.api.scopes import check_scope
from console.api.shapes import Error, Shape
from console.errors import Forbidden
from console.models.accounts import User
from engine.core.data import Json
from engine.workflow.reader import read_json

M = TypeVar("M", bound=Model)
F = TypeVar("F", bound=Callable[..., Any])


class StrictJSONParser(BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> Any:
        limit = settings.PLANPIN_REQUEST_BYTES
        return read_json(stream.read(limit + 1), "The request's body", limit)


class AlwaysJSON(DefaultContentNegotiation):
    """Skips content negotiation: each address has one form of answer, so `Accept` has nothing to choose."""

    def select_renderer(
        self, request: Request, renderers: Iterable[BaseRenderer], format_suffix: str | None = None
    ) -> tuple[BaseRenderer, str]:
        renderer = next(iter(renderers))
        return renderer, renderer.media_type


class Endpoint(APIView):
    """The base view. Any role may read. A POST needs `posting_role`, and what it calls may ask for more."""

    posting_role = "viewer"
    parser_classes: Sequence[type[BaseParser]] = [StrictJSONParser]
    content_negotiation_class = AlwaysJSON
    metadata_class = None

    @classmethod
    def as_view(cls, **initkwargs: Any) -> Any:
        view = super().as_view(**initkwargs)
        view.required_role = "viewer" if hasattr(cls, "get") else cls.posting_role  # type: ignore[attr-defined]
        return view

    def check_permissions(self, request: Request) -> None:
        role = self.posting_role if request.method == "POST" else "viewer"
        if not self.user.has_role(role):
            raise Forbidden(f"This needs the {role} role. An admin can give it to you.")
        handler = getattr(self, str(request.method).lower(), None)
        check_scope(request, getattr(handler, "call_name", ""), self.kwargs)

    @property
    def user(self) -> User:
        if not isinstance(self.request.user, User):
            raise exceptions.NotAuthenticated('Send an API token in the header "Authorization: Bearer TOKEN".')
        return self.request.user

    def body(self, shape: type[Shape]) -> Json:
        return checked(shape, self.request.data)

    def query(self, shape: type[Shape]) -> Json:
        """Read the query. Clients' own parameters are ignored, but what looks like a mistyped filter is refused."""
        given, known = self.request.query_params.dict(), list(shape().fields)
        for name in sorted(given.keys() - known):
            if near := get_close_matches(name, known, n=1, cutoff=0.8):
                raise serializers.ValidationError({name: f'There is no such parameter. Did you mean "{near[0]}"?'})
        return checked(shape, {name: value for name, value in given.items() if name in known})


def checked(shape: type[Shape], data: Any) -> Json:
    """Validate data, refusing unknown keys: a mistyped `limit` that went unnoticed would grant the whole list."""
    if not isinstance(data, Mapping):
        raise serializers.ValidationError("The body must be a JSON object.")
    reader = shape(data={key: value for key, value in data.items() if value is not None})  # null is as if left out
    known = ", ".join(reader.fields)
    unknown = {key: f"There is no such key here. The keys are {known}." for key in data if key not in reader.fields}
    if not reader.is_valid() or unknown:
        raise serializers.ValidationError({**reader.errors, **unknown})
    return dict(reader.validated_data)


def found(rows: QuerySet[M], noun: str, **lookup: object) -> M:
    row = rows.filter(**lookup).first()
    if row is None:
        raise exceptions.NotFound(f"There is no such {noun}.")
    return row


def documented(name: str, answers: Any, *, status: Any = 200, takes: Any = None, **more: Any) -> Callable[[F], F]:
    """Add a method to the OpenAPI document. Its docstring is the description, and `SCOPES` knows it by `name`."""
    responses = {status: answers, "4XX": Error, "5XX": Error}

    def document(method: F) -> F:
        method.call_name = name  # type: ignore[attr-defined]
        return extend_schema(operation_id=name, request=takes, responses=responses, **more)(method)

    return document
