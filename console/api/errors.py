"""Every refusal as JSON with a text `detail`, and `problems` where the input has mistakes at known places."""

import logging
from collections.abc import Iterator
from typing import Any

from django.core.exceptions import SuspiciousOperation
from django.db import InterfaceError, OperationalError
from rest_framework import exceptions
from rest_framework.response import Response
from rest_framework.views import exception_handler

from console.errors import Forbidden, NeedsProof
from engine.core.data import Json, printable
from engine.core.errors import Invalid, MissingKey, PlanpinError, Problem

log = logging.getLogger(__name__)

DETAIL_LENGTH = 20_000
_IN_DOUBT = "See whether the call took effect, or repeat it with the same key."


def answer(error: Exception, context: Json) -> Response:
    if isinstance(error, exceptions.ValidationError):
        error = Invalid(_problems(error.detail, ""))
    body: Json = {"detail": printable(str(error), DETAIL_LENGTH)}
    match error:
        case Invalid():
            problems = [
                {"place": problem.place, "cause": problem.cause, "node": problem.node, "line": problem.line}
                for problem in error.problems
            ]
            return Response(body | {"problems": problems}, 400)
        case SuspiciousOperation():  # Django's limits on the fields and files of a request
            return Response(body, 400)
        case NeedsProof():
            return Response(body | {"proof": error.proof}, 403)
        case Forbidden():
            return Response(body, 403)
        case MissingKey():
            return Response(body, 503)
        case PlanpinError():
            return Response(body, 409)
        case OperationalError() | InterfaceError():
            log.error("The database did not answer an API call", exc_info=error)
            detail = f"The database did not answer. {_IN_DOUBT}"
            return Response({"detail": detail}, 503, headers={"Retry-After": "2"})
    if known := exception_handler(error, context):
        return known
    log.error("An API call failed", exc_info=error)
    return Response({"detail": f"Planpin failed, and its log has the cause. {_IN_DOUBT}"}, 500)


def _problems(detail: Any, place: str) -> Iterator[Problem]:
    if isinstance(detail, dict):
        for key, inner in detail.items():
            name = "" if key == "non_field_errors" else printable(str(key), 200)
            yield from _problems(inner, ".".join(filter(None, (place, name))))
    elif isinstance(detail, list):
        for inner in detail:
            yield from _problems(inner, place)
    else:
        yield Problem(place, printable(str(detail)))
