"""The options and files that `plan` and `submit` share."""

import base64
import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from engine.core import limits
from engine.core.data import Json
from engine.core.errors import Invalid, Problem

Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="K=V", help="An input. K=@FILE reads JSON, YAML, CSV or a workbook."),
]
Decimal = Annotated[str, typer.Option(metavar="dot|comma", help="Tables: the decimal mark.")]
Sheet = Annotated[str, typer.Option(metavar="NAME", help="Tables: the workbook's sheet.")]
HeaderRow = Annotated[int | None, typer.Option(min=1, metavar="N", help="Tables: the row of column names.")]
Encoding = Annotated[str, typer.Option(metavar="NAME", help="Tables: the text's encoding.")]
HiddenRows = Annotated[str, typer.Option(metavar="include|skip", help="Tables: what to do with hidden rows.")]
SkipRows = Annotated[str, typer.Option(metavar="N,N", help="Tables: rows to leave out.")]
KeepRows = Annotated[str, typer.Option(metavar="N,N", help="Tables: rows that look like totals but are data.")]
TextColumns = Annotated[str, typer.Option(metavar="A,B", help="Tables: columns to take exactly as written.")]

TABLE_OPTIONS = ("decimal", "sheet", "header_row", "encoding", "hidden_rows", "skip_rows", "keep_rows", "text_columns")


def table_options(context: typer.Context) -> dict[str, Any]:
    return {name: context.params[name] for name in TABLE_OPTIONS if context.params[name]}


def read_file(path: Path, limit: int = limits.INPUT_BYTES) -> bytes:
    """Read a file up to one byte past the limit: enough for a reader to refuse it by name."""
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise Invalid([Problem(str(path), f"The file cannot be read: {error.strerror}.")]) from None


def read_document_at(path: Path) -> Any:
    """Read a workflow or a module's manifest."""
    from engine.workflow.reader import read_document

    return read_document(read_file(path, limits.WORKFLOW_BYTES), str(path))


def split_inputs(pairs: Iterable[str] | None) -> tuple[dict[str, str], dict[str, Path]]:
    """Split the inputs into those given as text and those given as files. `@@` starts a text with an at sign."""
    texts: dict[str, str] = {}
    files: dict[str, Path] = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise Invalid([Problem(f"--input {pair}", "Write it as KEY=VALUE or KEY=@FILE.")])
        if key in texts or key in files:
            raise Invalid([Problem(f"--input {key}", "It is given twice.")])
        if value.startswith("@") and not value.startswith("@@"):
            files[key] = Path(value[1:]).expanduser()
        else:
            texts[key] = value.removeprefix("@")
    return texts, files


def request_inputs(document: Json, pairs: Iterable[str] | None, table_options: Json) -> Json:
    """Build the inputs for the API. Files go unread, so that the server's errors can name a spreadsheet's rows."""
    texts, paths = split_inputs(pairs)
    files = {
        key: {"name": path.name, "base64": base64.b64encode(read_file(path)).decode(), "options": table_options}
        for key, path in paths.items()
    }
    return {"inputs": values_of(texts, document)} | ({"files": files} if files else {})


def values_of(texts: Mapping[str, str], document: Any = None) -> dict[str, Any]:
    return {key: _value_of(key, text, _declared_type(document, key)) for key, text in texts.items()}


def _declared_type(document: Any, key: str) -> Any:
    for spec in (_at(document, "engine_spec"), document):
        if declared := _at(spec, "context_schema", key, "type"):
            return declared
    return None


def _at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _value_of(key: str, text: str, declared: Any) -> Any:
    """Read an input as JSON if it is, else as text. Unless a number is wanted, `1e5` and `19.90` stay as spelt."""
    from engine.workflow.reader import read_json

    if declared == "string":
        return text
    if text.startswith(("[", "{")) and not text.startswith("{{"):
        return read_json(text.encode(errors="surrogateescape"), f"--input {key}", limits.INPUT_BYTES)
    try:
        value = json.loads(text)
    except ValueError:
        if declared == "table":
            raise Invalid([Problem(f"--input {key}", f"It is a table. To read a file, write {key}=@FILE.")]) from None
        return text
    if isinstance(value, int | float):
        as_written = json.dumps(value) == text or declared in ("number", "integer")
        return value if as_written and abs(value) < math.inf else text
    return value
