"""Read a workflow and its inputs from a JSON body, or from a form with files."""

from dataclasses import dataclass
from typing import Any, cast

from django.conf import settings
from django.core.files.uploadedfile import UploadedFile
from django.utils.datastructures import MultiValueDict
from rest_framework import serializers
from rest_framework.request import Request

from console.api.base import checked
from console.api.shapes import OBJECT, TEXT, Shape, by_name, passed
from engine.core import limits
from engine.core.data import Json, printable
from engine.core.errors import Invalid
from engine.tables.input_files import read_files, read_input
from engine.tables.table import TableOptions
from engine.workflow.reader import read_document, read_json

_FILE: Json = {"type": "object", "properties": {"name": TEXT, "base64": TEXT, "options": OBJECT}}


class SubmissionBody(Shape):
    workflow = passed({"oneOf": [OBJECT, TEXT]}, help_text="A document, or the name of a saved workflow.")
    inputs = passed(OBJECT, default=dict)
    files = passed(by_name(_FILE), default=dict, help_text="Inputs that are files: tables, JSON or YAML.")
    look_first = serializers.BooleanField(default=False, help_text="Run its reads before anyone is asked.")


class SubmissionForm(Shape):
    """Any other part that is a file is the input of that name."""

    workflow = passed(TEXT, help_text="A workflow file, or the name of a saved workflow.")
    inputs = passed(TEXT, default="{}", help_text="The other inputs, as a JSON object.")
    options = passed(TEXT, default="{}", help_text="How to read each table, as a JSON object by input.")
    look_first = serializers.BooleanField(default=False)


TAKES = {"application/json": SubmissionBody, "multipart/form-data": SubmissionForm}


@dataclass(frozen=True)
class Submission:
    workflow: Json | str
    inputs: Json
    look_first: bool


def read_submission(request: Request) -> Submission:
    body = _from_form(request) if request.content_type.startswith("multipart/") else _from_json(request)
    if not isinstance(body["workflow"], dict | str):
        raise Invalid("workflow: it must be a document, or the name of a saved workflow.")
    inputs, files = _object(body["inputs"], "inputs"), body["files"]
    if twice := sorted(inputs.keys() & files.keys()):
        raise Invalid(f'The input "{printable(twice[0], 200)}" is given both as a value and as a file.')
    return Submission(body["workflow"], inputs | files, body["look_first"])


def _from_json(request: Request) -> Json:
    body = checked(SubmissionBody, request.data)
    return body | {"files": read_files(body["files"])}


def _from_form(request: Request) -> Json:
    parts = {}
    for name, values in cast("MultiValueDict[str, Any]", request.data).lists():
        if len(values) > 1:
            raise Invalid(f'The form has {len(values)} parts named "{printable(name, 200)}", and may have one.')
        parts[name] = values[0]
    named = SubmissionForm().fields
    uploads = {name: parts.pop(name) for name in request.FILES if name not in named}
    body = checked(SubmissionForm, parts)
    if isinstance(workflow := body["workflow"], UploadedFile):
        body["workflow"] = read_document(workflow.read(limits.WORKFLOW_BYTES + 1), workflow.name or "workflow")
    options = _object(_json_part(body["options"], "options"), "options")
    if strays := sorted(options.keys() - uploads.keys()):
        raise Invalid(f'options: no file was sent for the input "{printable(strays[0], 200)}".')
    files = {name: _read_upload(upload, options.get(name, {})) for name, upload in uploads.items()}
    return body | {"inputs": _json_part(body["inputs"], "inputs"), "files": files}


def _read_upload(upload: "UploadedFile[bytes]", options: Json) -> object:
    return read_input(upload.read(limits.INPUT_BYTES + 1), upload.name or "", TableOptions.from_json(options))


def _json_part(part: "str | UploadedFile[bytes]", name: str) -> object:
    limit = settings.PLANPIN_REQUEST_BYTES
    return read_json(part.encode(errors="replace") if isinstance(part, str) else part.read(limit + 1), name, limit)


def _object(value: object, name: str) -> Json:
    if not isinstance(value, dict):
        raise Invalid(f"{name}: it must be an object.")
    return value
