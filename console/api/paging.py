"""Lists by cursor: a page starts after the last row of the one before, so it costs the same at any depth."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

from django.core import signing
from django.db.models import Model, Q, QuerySet
from drf_spectacular.utils import inline_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from console.api.shapes import Shape
from engine.core.data import Json
from engine.core.errors import Invalid

M = TypeVar("M", bound=Model)
T = TypeVar("T")


class PageQuery(Shape):
    cursor = serializers.CharField(required=False, help_text="As it stands in `next`.")
    page_size = serializers.IntegerField(min_value=1, max_value=1000, default=100)


@cache
def page_of(shape: type[Shape]) -> Any:
    fields: Json = {"results": shape(many=True), "next": serializers.URLField(allow_null=True)}
    return inline_serializer(f"{shape.__name__}Page", fields)


class Pager:
    def __init__(self, request: Request, query: Json) -> None:
        self._request = request
        self._size: int = query["page_size"]
        self.filters = {name: value for name, value in query.items() if name not in ("cursor", "page_size")}
        self.wanted = self._size + 1  # one more row shows whether there is a next page
        try:
            self.after: list[Any] | None = (
                signing.loads(query["cursor"], salt=request.path) if "cursor" in query else None
            )
        except signing.BadSignature:
            raise Invalid("cursor: it is not one that this list gave out. Start again without it.") from None

    def answer(self, rows: Sequence[T], shape: type[Shape], place: Callable[[T], list[Any]]) -> Response:
        """Answer with a page. `rows` are up to `wanted` rows from `after` on; `place` gives the `after` of a row."""
        following = None
        if len(rows) > self._size:
            cursor = signing.dumps(place(rows[self._size - 1]), salt=self._request.path)
            following = replace_query_param(self._request.build_absolute_uri(), "cursor", cursor)
        return Response({"results": shape(rows[: self._size], many=True).data, "next": following})

    def through(self, rows: QuerySet[M], shape: type[Shape], order: str) -> Response:
        """Page by one column or annotation, with the primary key to break ties."""
        column, beyond, tie = (order[1:], "lt", "-pk") if order[0] == "-" else (order, "gt", "pk")
        if self.after:
            value, key = self.after
            later = Q(**{f"{column}__{beyond}": value}) | Q(**{f"pk__{beyond}": key})
            rows = rows.filter(later, **{f"{column}__{beyond}e": value})
        page = list(rows.order_by(order, tie)[: self.wanted])
        return self.answer(page, shape, lambda row: [str(getattr(row, column)), str(row.pk)])
