"""The OpenAPI document. `python manage.py spectacular` writes the same one."""

from functools import cache

from django.http import HttpRequest, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_safe
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.generators import SchemaGenerator

from console.accounts.access import public
from engine.core.data import Json


class BearerToken(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = "console.accounts.tokens.TokenAuthentication"
    name = "token"

    def get_security_definition(self, auto_schema: object) -> Json:
        return {"type": "http", "scheme": "bearer"}


@cache
def document() -> Json:
    schema: Json = SchemaGenerator().get_schema(public=True)  # type: ignore[no-untyped-call]
    return schema


@public
@csrf_exempt
@require_safe
def serve(request: HttpRequest) -> JsonResponse:
    return JsonResponse(document())
